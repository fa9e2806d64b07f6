// One use of each construct that GPGPU-Sim misreads or rejects as llc prints it.
#include "../../../examples/cuda_lite.h"

using u64 = unsigned long long;
extern __shared__ float dynamic_shared[];
__device__ u64 wide_constant = 0x123456789abcdef0;
__device__ unsigned table[4] = {5, 6, 7, 8};
struct alignas(8) Pair { unsigned low, high; };

extern "C" __global__ void quirks(const u64 *in, u64 *results) {
  static __shared__ float fixed[64];
  unsigned t = threadIdx.x;
  u64 a = in[t], b = in[t + 64];
  unsigned x = a, y = b;
  volatile u64 *out = results + t * 32;
  dynamic_shared[t] = t, fixed[t] = 100 + t;
  __syncthreads();
  *out++ = int(dynamic_shared[t ^ 1] + fixed[t ^ 2]);
  *out++ = (a + 0x7654321012345678) ^ 0xffffffff;
  *out++ = *(volatile u64 *)&wide_constant + ((volatile unsigned *)table)[2];
  *out++ = ((const volatile signed char *)in)[t];
  *out++ = __builtin_bswap32(x | 0x80000000);
  *out++ = (unsigned __int128)a * b >> 64;
  *out++ = (__int128)(long long)a * (long long)b >> 64;
  *out++ = (long long)(int)x * (int)y + a;
  *out++ = (long long)a >> ((x - y) & 63);
  *out++ = __builtin_bit_cast(u64, double(a));
  *out++ = __builtin_bit_cast(u64, double((long long)b));
  *out++ = __builtin_bit_cast(unsigned, -dynamic_shared[0]);
  *out++ = __builtin_bit_cast(unsigned, __builtin_copysignf(fixed[t], int(y)));
  *out++ = __builtin_rotateleft32(x, y) + __builtin_rotateright32(x, 7);
  *out++ = __builtin_rotateleft64(a, 13);
  *out++ = (unsigned short)x % (unsigned short)(y | 1);
  *(Pair *)out++ = {x, 7};
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  if (x & 1) *out = (long long)(int)x * (int)y + b;
  else *out = 0;
  out++;
  switch (t % 6) {
    case 0: *out = a + b; break;
    case 1: *out = 1, *out = a - b; break;
    case 2: *out = 2, *out = 3, *out = a ^ b; break;
    case 3: out[1] = 1, *out = a & b; break;
    case 4: out[2] = 1, *out = a | b; break;
    default: out[3] = 1, *out = a * b;
  }
  unsigned sum = 0;
#pragma nounroll
  for (int left = t % 5 + 1; left != 0; left--) out[4] = sum += x;
  if (t == 1000) __builtin_trap();
}
