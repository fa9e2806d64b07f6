// Built for sm_86 with `-maxrregcount=40` and launched with 128 threads, each kernel has too few registers for its own reason.
// Right answer: `loose` and `missing` lose their spills with bounds for 128 threads, and `capped` with a higher cap.
// Neither of the last two spills. `squeezed` would take more registers than its bounds leave, and `content` would not.
#include "series.cuh"
#ifndef loose_LIMIT
#define loose_LIMIT __launch_bounds__(1024)
#endif
#ifndef missing_LIMIT
#define missing_LIMIT
#endif
#ifndef capped_LIMIT
#define capped_LIMIT __maxnreg__(56)
#endif
extern "C" __global__ void loose_LIMIT loose(const double *from, double *y, int n) { series<40>(from, y, n); }
extern "C" __global__ void missing_LIMIT missing(const double *from, double *y, int n) { series<24>(from, y, n); }
extern "C" __global__ void capped_LIMIT capped(const double *from, double *y, int n) { series<30>(from, y, n); }
extern "C" __global__ void __launch_bounds__(1024, 1) squeezed(const double *__restrict__ from, double *y) {
  double sum = 0;
#pragma unroll
  for (int k = 0; k < 96; k++) sum = sum * 0.5 + from[k * 1024 + threadIdx.x];
  y[threadIdx.x] = sum;
}
extern "C" __global__ void __launch_bounds__(1024) content(const double *from, double *y, int n) { series<25>(from, y, n); }
