// Each thread holds its coefficients while it evaluates a polynomial at many points. No kernel has launch bounds.
template <int TERMS> __device__ void evaluate(const float *coefficients, const float *x, float *y, int points) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  float c[TERMS];
#pragma unroll
  for (int k = 0; k < TERMS; k++) c[k] = coefficients[thread * TERMS + k];
#pragma unroll 1
  for (int p = thread * points; p < (thread + 1) * points; p++) {
    float sum = 0;
#pragma unroll
    for (int k = 0; k < TERMS; k++) sum = fmaf(sum, x[p], c[k]);
    y[p] = sum;
  }
}

#define KERNEL(name)                                                                                                   \
  __global__ void name(const float *c, const float *x, float *y, int points) { evaluate<TERMS>(c, x, y, points); }

template <int TERMS> KERNEL(gains)
template __global__ void gains<44>(const float *, const float *, float *, int);

constexpr int TERMS = 44;
KERNEL(fragile)
KERNEL(level)
