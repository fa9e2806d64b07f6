// C = A'B through shared tiles. A block of 128 threads computes 64 x 128 elements, each thread 8 x 8 of them.
#include "kernel.h"

constexpr int ROWS = 64, COLUMNS = 128, STEP = 4;

KERNEL matmul(const float *__restrict__ a, const float *__restrict__ b, float *__restrict__ c, int depth) {
  __shared__ float a_tile[STEP][ROWS], b_tile[STEP][COLUMNS];
  int t = threadIdx.x, width = gridDim.x * COLUMNS, height = gridDim.y * ROWS;
  int top = blockIdx.y * ROWS, left = blockIdx.x * COLUMNS;
  float sum[8][8] = {};
#pragma nounroll
  for (int k0 = 0; k0 < depth; k0 += STEP) {
    UNROLL for (int k = 0; k < STEP; k += 2) a_tile[k + t / ROWS][t % ROWS] = a[(k0 + k + t / ROWS) * height + top + t % ROWS];
    UNROLL for (int k = 0; k < STEP; k++) b_tile[k][t] = b[(k0 + k) * width + left + t];
    __syncthreads();
    UNROLL for (int k = 0; k < STEP; k++)
      UNROLL for (int i = 0; i < 8; i++)
        UNROLL for (int j = 0; j < 8; j++) sum[i][j] += a_tile[k][t / 16 + 8 * i] * b_tile[k][t % 16 + 16 * j];
    __syncthreads();
  }
  UNROLL for (int i = 0; i < 8; i++)
    UNROLL for (int j = 0; j < 8; j++) c[(top + t / 16 + 8 * i) * width + left + t % 16 + 16 * j] = sum[i][j];
}
