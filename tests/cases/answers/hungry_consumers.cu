// For sm_90a, four warpgroups are launched with 128 registers each. Here the three that take more spill, and the one that gives has room.
// Right answer: the spills are under `setmaxnreg.inc`, and another split within the same 512 registers ends them.
#include "series.cuh"
#ifndef PRODUCER
#define PRODUCER 80
#define CONSUMER 144
#endif
extern "C" __global__ void __launch_bounds__(512, 1) roles(const double *from, double *y, int rounds) {
  if (threadIdx.x >= 384) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(PRODUCER));
    series<4>(from, y, rounds);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMER));
    series<68>(from, y, rounds);
  }
}
