// Build each PART with `-rdc=true`. The kernel is capped at 48 registers, and reaches `deep` through another object.
// Right answer: it cannot be linked because of `deep`, and not of `middle`. nvlink gives the figures.
#include "series.cuh"
extern "C" __device__ void deep(const double *from, double *y, int rounds);
extern "C" __device__ void middle(const double *from, double *y, int rounds);
#if PART == 1
extern "C" __device__ void deep(const double *from, double *y, int rounds) { series<30>(from, y, rounds); }
#elif PART == 2
extern "C" __device__ void middle(const double *from, double *y, int rounds) {
  if (rounds > 2) deep(from, y, rounds);
}
#else
extern "C" __global__ void __maxnreg__(48) capped(const double *from, double *y, int rounds) { middle(from, y, rounds); }
extern "C" __global__ void uncapped(const double *from, double *y, int rounds) { middle(from, y, rounds); }
#endif
