// A kernel with a struct argument that is short of registers. The mock driver only mimics its signature.
#include "../../../examples/cuda_lite.h"

struct Source { char flag; const float *in; float factor; };

__global__ void scale(Source source, float *out, int n) {
  float held[48], total = 0;
#pragma unroll
  for (int k = 0; k < 48; k++) held[k] = source.in[threadIdx.x + k];
#pragma nounroll
  for (int i = 0; i < n; i++)
#pragma unroll
    for (int k = 0; k < 48; k++) total = total * source.factor + held[k];
  out[blockIdx.x * blockDim.x + threadIdx.x] = total + source.flag;
}
