// Tests find a line by the capitals in its comment. TERMS and CAP let them build a better or a worse `spilling`.
#ifndef TERMS
#define TERMS 40
#endif
#ifndef CAP
#define CAP 32
#endif

__device__ __forceinline__ float neighbour(float value) {
  return __shfl_xor_sync(~0u, value, 1); // SHUFFLES
}

extern "C" __global__ void __maxnreg__(CAP) spilling(const float *in, float *out, int rounds) {
  float held[TERMS];
#pragma unroll
  for (int k = 0; k < TERMS; k++) held[k] = in[threadIdx.x * TERMS + k]; // LOADS
  float sum = 0;
#pragma unroll 1
  for (int outer = 0; outer < rounds; outer++) {
#pragma unroll 1
    for (int inner = 0; inner < outer; inner++) {
#pragma unroll
      for (int k = 0; k < TERMS; k++) sum = sum * sum + held[k]; // READS
    }
    sum += neighbour(sum);
  }
  out[threadIdx.x] = sum;
}

extern "C" __global__ void indexed(const int *in, int *out) {
  int table[32];
#pragma unroll 1
  for (int k = 0; k < 32; k++) table[k] = in[k] * threadIdx.x; // FILLS
  out[threadIdx.x] = table[in[threadIdx.x] & 31];
}

extern "C" __global__ void __launch_bounds__(128) tiled(float *data) {
  __shared__ float tile[3000];
  tile[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = tile[int(data[0]) % 3000];
}

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

extern "C" __global__ void recursive(int *data) { data[threadIdx.x] = fibonacci(data[threadIdx.x]); }
