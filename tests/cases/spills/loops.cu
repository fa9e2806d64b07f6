// This kernel has one loop, which stays rolled. TRIPS is a number, or its argument `unknown`.
#include "cuda_lite.h"

extern "C" __global__ void counted(const float *from, float *to, int unknown) {
  float kept[56], sum = 0;
#pragma unroll
  for (int k = 0; k < 56; k++) kept[k] = from[k * 256 + threadIdx.x];
#pragma nounroll
  for (int r = 0; r < TRIPS; r++)
#pragma unroll
    for (int k = 0; k < 56; k++) sum = sum * sum + kept[k];
  to[threadIdx.x] = sum;
}
