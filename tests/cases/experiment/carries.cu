// One use of each construct that GPGPU-Sim lacks and nvcc's libraries write. The test works out the same on the host.
using u64 = unsigned long long;

extern "C" __global__ void carries(const u64 *in, u64 *results) {
  unsigned t = threadIdx.x;
  // Every fourth thread has operands whose carries run all the way through.
  u64 a = t % 4 ? in[t] : ~0ull, b = t % 4 ? in[t + 64] : t / 4 % 2, *out = results + 16 * t;
  unsigned x = a, y = b, z = b >> 32, low, high, top;
  asm("add.cc.u32 %0, %3, %4; addc.cc.u32 %1, %5, %6; addc.u32 %2, 0, 0;"
      : "=r"(low), "=r"(high), "=r"(top) : "r"(x), "r"(y), "r"(unsigned(a >> 32)), "r"(z));
  *out++ = u64(high) << 32 | low, *out++ = top;
  asm("sub.cc.u64 %0, %2, %3; subc.u64 %1, 0, 0;" : "=l"(out[0]), "=l"(out[1]) : "l"(b), "l"(a));
  out += 2;
  asm("mad.lo.cc.u32 %0, %2, %3, %4; madc.hi.u32 %1, %2, %3, 0;" : "=r"(low), "=r"(high) : "r"(x), "r"(z), "r"(y));
  *out++ = u64(high) << 32 | low;
  asm("mad.lo.cc.u64 %0, %2, %3, %2; madc.hi.u64 %1, %2, %3, 0;" : "=l"(out[0]), "=l"(out[1]) : "l"(a), "l"(b));
  out += 2;
  asm("lop3.b32 %0, %1, %2, %3, 0xca;" : "=r"(low) : "r"(x), "r"(y), "r"(z));
  *out++ = low;
  asm("bfind.u32 %0, %1;" : "=r"(low) : "r"(y >> t % 32));
  *out++ = low;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(low) : "r"(x), "r"(z), "r"(y));
  *out++ = low;
  asm("mov.u32 %0, %%lanemask_lt; mov.u32 %1, %%lanemask_gt;" : "=r"(low), "=r"(high));
  *out++ = u64(high) << 32 | low;
  *out = 5;
  asm volatile("red.global.add.u64 [%0], %1;" ::"l"(out), "l"(a) : "memory");
  asm("ld.global.nc.L1::no_allocate.L2::128B.u64 %0, [%1];" : "=l"(out[1]) : "l"(in + t));
  asm("bfe.u32 %0, %1, %2, %3;" : "=r"(low) : "r"(x), "r"(t), "r"(t % 7 * 6));
  out[2] = low;
  asm volatile("nanosleep.u32 1; bmsk.clamp.b32 %0, %1, %2;" : "=r"(low) : "r"(t), "r"(t % 7 * 6));
  out[3] = low;
  // Each of these adds 1 unless the lane to read from lies outside the thread's segment of 8.
  asm volatile("{ .reg .pred p; shfl.sync.up.b32 %0|p, %2, 2, 0x1800, -1; @p add.u32 %0, %0, 1;"
               "  shfl.sync.down.b32 %1|p, %2, 3, 0x181f, -1; @p add.u32 %1, %1, 1; }"
               : "=r"(low), "=r"(high) : "r"(t));
  out[4] = u64(high) << 32 | low;
}
