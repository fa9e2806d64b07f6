// Each kernel holds 24 loaded values across one kind of call. Tests find a line by the capitals in its comment.
#include <cstdio>

template <class Work> __device__ __forceinline__ void hold(const float *from, float *to, int rounds, Work work) {
  float held[24];
#pragma unroll
  for (int k = 0; k < 24; k++) held[k] = from[k * 4096 + threadIdx.x]; // LOADS
#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
    float sum = to[threadIdx.x];
#pragma unroll
    for (int k = 0; k < 24; k++) sum = sum * sum + held[k];
    to[threadIdx.x] = work(sum, round);
  }
}

#define KERNEL(name) extern "C" __global__ void name(const float *from, float *to, int rounds)

KERNEL(root) { hold(from, to, rounds, [](float x, int) { return sqrtf(x); }); }
KERNEL(doubles) { hold(from, to, rounds, [](float x, int n) { return float(sqrt(double(x)) / double(n)); }); }
KERNEL(remainder64) { hold(from, to, rounds, [](float x, int n) { return float((long long)x % (n * 77777777777)); }); }
KERNEL(prints) { hold(from, to, rounds, [](float x, int n) { return x + printf("%d\n", n); }); }

__device__ __noinline__ float mixed(float x, int n) { return x * n + 1 / x; }
KERNEL(direct) { hold(from, to, rounds, [](float x, int n) { return mixed(x, n) * mixed(n, x); }); }

__device__ __noinline__ float tree(float x, int n) { return n < 2 ? x : tree(x, n - 1) * tree(x + 1, n - 2); }
KERNEL(recursive) { hold(from, to, rounds, [](float x, int n) { return tree(x, n); }); }

__device__ float twice(float x, int n) { return 2 * x + n; }
__device__ float square(float x, int n) { return x * x - n; }
__device__ float (*table[])(float, int) = {twice, square};
KERNEL(indirect) { hold(from, to, rounds, [](float x, int n) { return table[n & 1](x, n); }); }

KERNEL(indexed) {
  hold(from, to, rounds, [](float x, int n) {
    asm volatile("{ t: .branchtargets a, b, c; brx.idx %1, t; a: add.f32 %0, %0, %0; b: sin.approx.f32 %0, %0; bra d;"
                 "c: mov.f32 %0, 1.0; d: }" : "+f"(x) : "r"(n));
    return x;
  });
}
