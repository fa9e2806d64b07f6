// Variables in every address space, and parameters whose address is taken.
// Right answer at -O0 -g: PTX equal to the straight run's, each DW_AT_address_class included.
#include "cuda_lite.h"

struct Quad { float at[4]; };
__device__ int in_global[4];
__attribute__((constant)) int in_constant[4];

__device__ Quad changed(Quad quad, int i) {
  quad.at[i] = 2;
  return quad;
}

extern "C" __global__ void spaces(float *out, int i, Quad quad, const __attribute__((grid_constant)) Quad fixed) {
  __shared__ float in_shared[4];
  const Quad *alias = &fixed;
  in_shared[i] = in_global[i] + in_constant[i];
  Quad in_local = changed(quad, i);
  out[0] = in_local.at[i] + in_shared[1] + alias->at[i];
}
