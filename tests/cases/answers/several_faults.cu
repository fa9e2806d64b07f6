// For sm_86, ptxas rejects `two_tiles` and `refused`, and then gives no figures for the module at all.
// Right answer: those two cannot be built, and the others have their figures. `allowed` has the same pragma and is fine.
// With a block of 416 threads, `heavy` cannot be launched. Its 13 warps would fit 65536 registers, but not four schedulers.
#include "series.cuh"
extern "C" __global__ void two_tiles(float *x) {
  __shared__ float first[7000], second[7000];
  first[threadIdx.x] = x[0];
  __syncthreads();
  float kept = first[threadIdx.x * 7 % 7000];
  __syncthreads();
  second[threadIdx.x] = kept;
  __syncthreads();
  x[threadIdx.x] = second[threadIdx.x * 3 % 7000];
}
extern "C" __global__ void __launch_bounds__(512) allowed(float *x) {
  asm volatile(".pragma \"enable_smem_spilling\";");
  x[threadIdx.x] += 1;
}
extern "C" __global__ void __launch_bounds__(512) refused(float *x) {
  asm volatile(".pragma \"enable_smem_spilling\";");
  extern __shared__ float row[];
  row[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = row[threadIdx.x ^ 1];
}
extern "C" __global__ void heavy(const double *from, double *y, int rounds) { series<62>(from, y, rounds); }
