// Under a cap of 80 registers, this kernel needs a slab of more than 48 KiB, beside dynamic shared memory of its own.
#include "cuda_lite.h"

extern __shared__ unsigned own[];

extern "C" __global__ void large(const unsigned *from, unsigned *to, int rounds) {
  unsigned t = threadIdx.x, kept[120], sum = 0;
#pragma unroll
  for (int k = 0; k < 120; k++) kept[k] = from[k * 256 + t];
#pragma nounroll
  for (int r = 0; r < rounds; r++) {
    own[t] = sum + t;
    __syncthreads();
    unsigned at = own[255 - t] | 1;
#pragma unroll
    for (int k = 0; k < 120; k++) sum = sum * at + kept[k];
    __syncthreads();
  }
  to[t] = sum;
}

// This one would take a slab for a part of its own memory.
extern "C" __global__ void asks(const unsigned *from, unsigned *to, int rounds) {
  unsigned t = threadIdx.x, kept[80], sum;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(sum));
#pragma unroll
  for (int k = 0; k < 80; k++) kept[k] = from[k * 256 + t];
#pragma nounroll
  for (int r = 0; r < rounds; r++)
#pragma unroll
    for (int k = 0; k < 80; k++) sum = sum * (sum | 1) + kept[k];
  to[t] = sum;
}
