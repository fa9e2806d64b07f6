// Right answer: line 11 defines the WIDTH values that pass through the loop of line 13.
#include "cuda_lite.h"
#ifndef WIDTH
#define WIDTH 24
#endif
static __device__ inline float fetch(const volatile float *from) { return *from; }

extern "C" __global__ void held(const volatile float *in, float *out, int n) {
  float kept[WIDTH], sum = 0;
#pragma unroll
  for (int i = 0; i < WIDTH; i++) kept[i] = in[i * 128 + threadIdx.x];
#pragma nounroll
  for (long j = 0; j < n; j += 3) sum = sum * fetch(in + j * j) + fetch(in + j);
#pragma unroll
  for (int i = 0; i < WIDTH; i++) out[i] = kept[i] * sum; // </script><!-- <b>| `tick`
}
