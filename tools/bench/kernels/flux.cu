// The Rusanov flux of the Euler equations, summed over the four faces of each cell of an unstructured mesh.
#include "kernel.h"

struct State { float q[5], velocity[3], sound, flux[3][5]; };

INLINE State state(const float *__restrict__ cells, int cell, int count, float gamma) {
  State s;
  UNROLL for (int v = 0; v < 5; v++) s.q[v] = cells[v * count + cell];
  s.q[4] += 8;
  float speed2 = 0, volume = 1 / s.q[0];
  UNROLL for (int d = 0; d < 3; d++) s.velocity[d] = s.q[d + 1] * volume, speed2 += s.velocity[d] * s.velocity[d];
  float pressure = (gamma - 1) * (s.q[4] - 0.5f * s.q[0] * speed2);
  s.sound = __builtin_sqrtf(gamma * pressure * volume) + __builtin_sqrtf(speed2);
  UNROLL for (int d = 0; d < 3; d++) {
    UNROLL for (int v = 0; v < 5; v++) s.flux[d][v] = s.velocity[d] * s.q[v];
    s.flux[d][d + 1] += pressure;
    s.flux[d][4] += s.velocity[d] * pressure;
  }
  return s;
}

KERNEL flux(const float *__restrict__ cells, const int *__restrict__ neighbours, const float *__restrict__ normals,
            float *__restrict__ out, float gamma) {
  int cell = thread_id(), count = thread_count();
  State own = state(cells, cell, count, gamma);
  float sum[5] = {};
  UNROLL for (int face = 0; face < 4; face++) {
    State other = state(cells, neighbours[face * count + cell], count, gamma);
    float normal[3], area = 0;
    UNROLL for (int d = 0; d < 3; d++) normal[d] = normals[(face * 3 + d) * count + cell], area += normal[d] * normal[d];
    float damping = __builtin_sqrtf(area) * __builtin_fmaxf(own.sound, other.sound);
    UNROLL for (int v = 0; v < 5; v++) {
      sum[v] += 0.5f * damping * (own.q[v] - other.q[v]);
      UNROLL for (int d = 0; d < 3; d++) sum[v] += 0.5f * normal[d] * (own.flux[d][v] + other.flux[d][v]);
    }
  }
  UNROLL for (int v = 0; v < 5; v++) out[v * count + cell] = sum[v];
}
