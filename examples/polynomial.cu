// Each thread holds its own 48 coefficients while it evaluates a polynomial at many points.
#include "cuda_lite.h"

constexpr int TERMS = 48;

extern "C" __global__ void polynomial(const float *coefficients, const float *x, float *y, int points) {
  int threads = gridDim.x * blockDim.x;
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  float c[TERMS];
#pragma unroll
  for (int k = 0; k < TERMS; k++) c[k] = coefficients[thread * TERMS + k];
  for (int p = 0; p < points; p++) {
    float at = x[p * threads + thread];
    float sum = 0;
#pragma unroll
    for (int k = 0; k < TERMS; k++) sum = sum * at + c[k];
    y[p * threads + thread] = sum;
  }
}
