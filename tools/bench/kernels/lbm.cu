// One stream-and-collide step of a D3Q27 lattice Boltzmann method in double precision, on a periodic 32 x 16 x N box.
#include "kernel.h"

KERNEL lbm(const double *__restrict__ from, double *__restrict__ to, double omega) {
  int cell = thread_id(), count = thread_count();
  double f[27], density = 0, momentum[3] = {};
  UNROLL for (int q = 0; q < 27; q++) {
    int c[3] = {q % 3 - 1, q / 3 % 3 - 1, q / 9 - 1};
    f[q] = from[q * count + ((cell - c[0] - 32 * c[1] - 512 * c[2]) & (count - 1))];
    density += f[q];
    UNROLL for (int d = 0; d < 3; d++) if (c[d]) momentum[d] += c[d] > 0 ? f[q] : -f[q];
  }
  double volume = 1 / density, u[3] = {momentum[0] * volume, momentum[1] * volume, momentum[2] * volume};
  double rest = 1 - 1.5 * (u[0] * u[0] + u[1] * u[1] + u[2] * u[2]);
  UNROLL for (int q = 0; q < 27; q++) {
    int c[3] = {q % 3 - 1, q / 3 % 3 - 1, q / 9 - 1};
    double weight = 1, along = 0;
    UNROLL for (int d = 0; d < 3; d++) {
      weight *= c[d] ? 1.0 / 6 : 2.0 / 3;
      if (c[d]) along += c[d] > 0 ? u[d] : -u[d];
    }
    to[q * count + cell] = f[q] + omega * (weight * density * (rest + along * (3 + 4.5 * along)) - f[q]);
  }
}
