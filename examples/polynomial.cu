// Each thread holds its own 48 coefficients while it evaluates a polynomial at many points, 8 at a time.
#include "cuda_lite.h"

constexpr int TERMS = 48, BATCH = 8;

extern "C" __global__ void polynomial(const float *coefficients, const float *x, float *y, int batches) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  float c[TERMS];
#pragma unroll
  for (int k = 0; k < TERMS; k++) c[k] = coefficients[thread * TERMS + k];
  for (int b = 0; b < batches; b++) {
    int first = (thread * batches + b) * BATCH;
    float sum[BATCH] = {};
#pragma unroll
    for (int k = 0; k < TERMS; k++)
      for (int p = 0; p < BATCH; p++) sum[p] = sum[p] * x[first + p] + c[k];
    for (int p = 0; p < BATCH; p++) y[first + p] = sum[p];
  }
}
