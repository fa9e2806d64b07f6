// Layer normalisation. A block holds one row in registers, and reduces through dynamic shared memory.
#include "kernel.h"

constexpr int EACH = 64;
extern __shared__ float dynamic_shared[];

INLINE float block_mean(float value) {
  dynamic_shared[threadIdx.x] = value;
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) dynamic_shared[threadIdx.x] += dynamic_shared[threadIdx.x + half];
  }
  __syncthreads();
  float sum = dynamic_shared[0];
  __syncthreads();
  return sum / (EACH * blockDim.x);
}

KERNEL layernorm(const float *__restrict__ x, const float *__restrict__ scale, float *__restrict__ y, float epsilon) {
  constexpr int THREADS = 128;
  int first = blockIdx.x * EACH * THREADS + threadIdx.x;
  float value[EACH], sum = 0, squares = 0;
  UNROLL for (int i = 0; i < EACH; i++) sum += value[i] = x[first + i * THREADS];
  float mean = block_mean(sum);
  UNROLL for (int i = 0; i < EACH; i++) value[i] -= mean, squares += value[i] * value[i];
  float norm = 1 / __builtin_sqrtf(block_mean(squares) + epsilon);
  UNROLL for (int i = 0; i < EACH; i++) y[first + i * THREADS] = value[i] * norm * scale[threadIdx.x + i * THREADS];
}
