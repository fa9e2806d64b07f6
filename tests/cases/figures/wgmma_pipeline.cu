// Two matrix products are in flight together, with 32 accumulators each.
// Right answer: under a cap of 64 registers ptxas makes one wait for the other, and its warning is passed on.
#include "cuda_lite.h"

#define FOUR(d, k) "+f"(d[k]), "+f"(d[k + 1]), "+f"(d[k + 2]), "+f"(d[k + 3])
#define ALL(d) FOUR(d, 0), FOUR(d, 4), FOUR(d, 8), FOUR(d, 12), FOUR(d, 16), FOUR(d, 20), FOUR(d, 24), FOUR(d, 28)
#define MULTIPLY(d, a, b)                                                                                             \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,"   \
               "%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, %32, %33, 1, 1, 1, 0, 0;"   \
               : ALL(d) : "l"(a), "l"(b))

extern "C" __global__ void pipelined(float *p, unsigned long a, unsigned long b) {
  // A chain of loads makes more blocks look worthwhile.
  int at = threadIdx.x;
#pragma unroll 1
  for (int k = 0; k < 100; k++) at = ((int *)p)[at];
  p += at;
  float d[32], e[32];
#pragma unroll
  for (int k = 0; k < 32; k++) d[k] = p[threadIdx.x * 64 + k], e[k] = p[threadIdx.x * 64 + 32 + k];
  asm volatile("wgmma.fence.sync.aligned;" : ALL(d), ALL(e));
  MULTIPLY(d, a, b);
  MULTIPLY(e, b, a);
  asm volatile("wgmma.commit_group.sync.aligned;");
  asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL(d), ALL(e));
#pragma unroll
  for (int k = 0; k < 32; k++) p[threadIdx.x * 32 + k] = d[k] + e[k];
}

extern "C" __global__ void bystander(float *p) { p[threadIdx.x] = 0; }
