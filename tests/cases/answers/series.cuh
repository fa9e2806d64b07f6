// Keeps TERMS values in registers through a loop.
template <int TERMS> __device__ __forceinline__ void series(const double *from, double *y, int rounds) {
  double c[TERMS];
#pragma unroll
  for (int k = 0; k < TERMS; k++) c[k] = from[k * 1024 + threadIdx.x];
#pragma unroll 1
  for (int r = 0; r < rounds; r++) {
    double at = y[r * 1024 + threadIdx.x], sum = 0;
#pragma unroll
    for (int k = 0; k < TERMS; k++) sum = sum * at + c[k];
    y[r * 1024 + threadIdx.x] = sum;
  }
}
