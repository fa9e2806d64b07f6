// Soft-core Lennard-Jones and Coulomb forces on a cluster of six atoms, from the atoms in its neighbour list.
#include "kernel.h"

constexpr int CLUSTER = 6;
struct Potential { float sigma2, epsilon, softness; };

KERNEL md(const float *__restrict__ atoms, const int *__restrict__ lists, float *__restrict__ out, int length, Potential p) {
  int cluster = thread_id(), count = thread_count();
  float own[CLUSTER][4], force[CLUSTER][4] = {};
  UNROLL for (int a = 0; a < CLUSTER; a++)
    UNROLL for (int d = 0; d < 4; d++) own[a][d] = atoms[d * CLUSTER * count + a * count + cluster];
#pragma nounroll
  for (int n = 0; n < length; n++) {
    int neighbour = lists[n * count + cluster];
    float other[4];
    UNROLL for (int d = 0; d < 4; d++) other[d] = atoms[d * CLUSTER * count + neighbour];
    UNROLL for (int a = 0; a < CLUSTER; a++) {
      float apart[3], distance2 = p.softness;
      UNROLL for (int d = 0; d < 3; d++) apart[d] = own[a][d] - other[d], distance2 += apart[d] * apart[d];
      float inverse2 = 1 / distance2, s2 = p.sigma2 * inverse2, s6 = s2 * s2 * s2;
      float coulomb = own[a][3] * other[3] * __builtin_sqrtf(inverse2);
      UNROLL for (int d = 0; d < 3; d++) force[a][d] += (24 * p.epsilon * s6 * (2 * s6 - 1) + coulomb) * inverse2 * apart[d];
      force[a][3] += 4 * p.epsilon * s6 * (s6 - 1) + coulomb;
    }
  }
  UNROLL for (int a = 0; a < CLUSTER; a++)
    UNROLL for (int d = 0; d < 4; d++) out[(d * CLUSTER + a) * count + cluster] = force[a][d];
}
