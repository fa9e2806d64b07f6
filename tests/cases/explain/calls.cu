// Right answer: `space::outer<8>` holds 8 values across its call to `inner`, which needs 16 more.
#include "cuda_lite.h"

template <int N> __device__ void fill(float (&values)[N], const volatile float *in) {
#pragma unroll
  for (int i = 0; i < N; i++) values[i] = in[i];
}
template <int N> __device__ void drain(float (&values)[N], volatile float *out) {
#pragma unroll
  for (int i = 0; i < N; i++) out[i] = values[i];
}
__device__ __noinline__ void inner(float *p) { float v[16]; fill(v, p); drain(v, p); }
__device__ __noinline__ int endless(int *p) { return *p ? endless(p + 1) * endless(p + 2) + *p : 1; }

namespace space {
template <int N> __global__ void outer(float *p) { float v[N]; fill(v, p); inner(p); drain(v, p); }
template __global__ void outer<8>(float *);
template __global__ void outer<2>(float *);
}
__global__ void recursive(int *p) { *p = endless(p); }
