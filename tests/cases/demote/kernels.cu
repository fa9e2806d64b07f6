// Kernels that run short of registers, each beside one thing that demotion must mind.
#include "cuda_lite.h"

// Holds N values of the thread's own across a loop.
template <int N, typename T> __device__ __attribute__((always_inline)) T crowd(const T *p, int n) {
  T held[N], total = 0;
#pragma unroll
  for (int k = 0; k < N; k++) held[k] = p[threadIdx.x * N + k];
#pragma nounroll
  for (int i = 0; i < n; i++) {
    T sum = total;
#pragma unroll
    for (int k = 0; k < N; k++) sum = sum * p[i] + held[k];
    total = sum;
  }
  return total;
}

extern __shared__ float dynamic[];
extern "C" __global__ void beside_dynamic(float *p, int n) {
  dynamic[threadIdx.x] = crowd<48>(p, n);
  __syncthreads();
  p[threadIdx.x] = dynamic[threadIdx.x ^ 1];
}

extern "C" __global__ void beside_static(double *p, int n) {
  __shared__ double tile[1000];
  tile[threadIdx.x] = crowd<24>(p, n);
  __syncthreads();
  p[threadIdx.x] = tile[threadIdx.x ^ 1];
}

namespace tools { __device__ int unused(int); using Index = int; }
struct Range { int first, last, table[4]; };
__device__ __noinline__ float shared_callee(const float *p, Range range) {
  using namespace tools;
  float local[8];
  for (Index k = 0; k < 8; k++) local[k] = p[k];
  return crowd<48>(p, range.last) + local[range.first & 7] + range.table[range.first & 3];
}
static __device__ __noinline__ float middle(const float *p, int n) { return p[n] * shared_callee(p, {n / 2, n}); }
static __device__ __noinline__ float own_callee(const float *p, int n) { return crowd<50>(p, n); }
extern "C" __global__ void calls(float *p, int n) { p[threadIdx.x] = middle(p, n) + own_callee(p, n + 1); }
extern "C" __global__ void also_calls(float *p, int n) { p[threadIdx.x] = middle(p + 1, n); }

__device__ __noinline__ int recursive(int n) { return n < 2 ? n : recursive(n - 1) * recursive(n - 2) + n; }
__device__ __noinline__ int pointed_to(int n) { return n * n; }
__device__ int (*pointer)(int) = pointed_to;
extern "C" __global__ void awkward_calls(float *p, int n) {
  p[threadIdx.x] = crowd<48>(p, recursive(n) + pointer(n) + pointed_to(n + 1));
}

extern "C" __global__ void __launch_bounds__(256) bounded(float *p, int n) { p[threadIdx.x] = crowd<48>(p, n); }

// As __hmul2, __hneg2 and __hadd2 are written: ptxas fuses them, though the products are live for long.
extern "C" __global__ void halves(volatile unsigned *p) {
  unsigned product[40], sum = 0;
#pragma unroll
  for (int k = 0; k < 40; k++) {
    asm volatile("mul.f16x2 %0, %1, %2;" : "=r"(product[k]) : "r"(p[threadIdx.x + k]), "r"(p[k]));
    if (k % 2) asm volatile("neg.f16x2 %0, %1;" : "=r"(product[k]) : "r"(product[k]));
  }
#pragma unroll
  for (int k = 40; k-- > 0;) asm volatile("add.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(sum ^ p[k]), "r"(product[k]));
  p[threadIdx.x] = sum;
}

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void trades_registers(float *p, int n) {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
  p[threadIdx.x] = crowd<48>(p, n);
}

#define FOUR(k) "+f"(d[k]), "+f"(d[k + 1]), "+f"(d[k + 2]), "+f"(d[k + 3])
extern "C" __global__ void tensor(float *p, int n, unsigned long a, unsigned long b) {
  float d[32] = {};
  asm volatile("wgmma.fence.sync.aligned;");
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
               "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, %32, %33, 1, 1, 1, 0, 0;"
               : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28) : "l"(a), "l"(b));
  asm volatile("wgmma.commit_group.sync.aligned;");
  float meanwhile = crowd<48>(p, n);
  asm volatile("wgmma.wait_group.sync.aligned 0;"
               : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28), "+f"(meanwhile));
  for (int k = 0; k < 32; k++) p[threadIdx.x * 32 + k] = d[k] + meanwhile;
}
#endif
