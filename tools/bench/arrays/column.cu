// Each thread solves a tridiagonal system. All threads of a warp use the same index, and the array takes 24 KiB for a block.
// Right answer: moving it costs blocks per SM, so `--no-spills` leaves it, and `--auto` weighs the two.
#include "array.h"
KERNEL column(const float *diagonal, const float *right, float *out, int levels) {
  ARRAY(float, carried, 48);
  float last = 0;
#pragma nounroll
  for (int k = 0; k < levels; k++) AT(carried, k) = last = right[k * THREADS + THREAD] - last * diagonal[k * THREADS + THREAD];
#pragma nounroll
  for (int k = levels - 1; k >= 0; k--) out[k * THREADS + THREAD] = last = AT(carried, k) - 0.25f * last;
}
