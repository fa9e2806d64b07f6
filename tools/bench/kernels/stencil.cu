// A step of the wave equation with a 16th-order Laplacian. Each thread marches along z with its column in registers.
#include "kernel.h"

constexpr int RADIUS = 8, ROW = 128;

KERNEL stencil(const float *__restrict__ now, const float *__restrict__ before, const float *__restrict__ weights,
               float *__restrict__ next, int planes) {
  int plane = thread_count(), at = RADIUS * plane + thread_id();
  float w[RADIUS + 1], column[2 * RADIUS + 1];
  UNROLL for (int r = 0; r <= RADIUS; r++) w[r] = weights[r];
  UNROLL for (int r = 0; r < 2 * RADIUS; r++) column[r + 1] = now[at + (r - RADIUS) * plane];
#pragma nounroll
  for (int z = 0; z < planes; z++, at += plane) {
    UNROLL for (int r = 0; r < 2 * RADIUS; r++) column[r] = column[r + 1];
    column[2 * RADIUS] = now[at + RADIUS * plane];
    const float *centre = now + at;
    float laplacian = 3 * w[0] * column[RADIUS];
    UNROLL for (int r = 1; r <= RADIUS; r++)
      laplacian += w[r] * (column[RADIUS - r] + column[RADIUS + r] + centre[-r] + centre[r] + centre[-r * ROW] + centre[r * ROW]);
    next[at - RADIUS * plane] = 2 * column[RADIUS] - before[at - RADIUS * plane] + laplacian;
  }
}
