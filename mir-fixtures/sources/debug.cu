// Debug instructions, among them uses of registers that are otherwise dead.
#include "cuda_lite.h"

extern "C" __global__ void traced(float *p, int n) {
  int thread = threadIdx.x;
  float sum = 0;
#pragma nounroll
  for (int i = 0; i < n; i++) {
    float term = p[thread + i];
    int both = thread + n;
    sum += term * term;
  }
  p[thread] = sum;
}
