// Each thread keeps its 12 smallest distances in order, by insertion.
// Right answer: `compile --no-spills` leaves no local memory, and the outputs do not change.
#include "array.h"
KERNEL nearest(const float *points, const float *queries, float *out, int count) {
  ARRAY(float, best, 12);
  for (int k = 0; k < 12; k++) AT(best, k) = 1e30f;
  float query = queries[THREAD];
  for (int p = 0; p < count; p++) {
    float distance = (points[p] - query) * (points[p] - query);
    if (distance >= AT(best, 11)) continue;
    int k = 11;
#pragma nounroll
    for (; k > 0 && AT(best, k - 1) > distance; k--) AT(best, k) = AT(best, k - 1);
    AT(best, k) = distance;
  }
  for (int k = 0; k < 12; k++) out[k * THREADS + THREAD] = AT(best, k);
}
