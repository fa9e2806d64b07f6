// Three kernels over the same buffers, with constant data and a global. Two are named as opcodes of PTX are.
constexpr int HELD = 48;

__constant__ unsigned weights[HELD];
__device__ unsigned total;

extern "C" __global__ void add(unsigned *data) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  data[i] += weights[i % HELD];
}

extern "C" __global__ void mix(unsigned *out, const unsigned *data, unsigned count, int rounds) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x, held[HELD], sum = 0;
#pragma unroll
  for (int k = 0; k < HELD; k++) held[k] = data[(i + 7 * k) & (count - 1)];
#pragma unroll 1
  for (int round = 0; round < rounds; round++)
#pragma unroll
    for (int k = 0; k < HELD; k++) sum = (sum ^ held[k]) * weights[k] + round;
  out[i] = sum;
}

extern "C" __global__ void vote(const unsigned *out) { atomicAdd(&total, out[blockIdx.x * blockDim.x + threadIdx.x]); }
