// The host launches this with anything up to 96 KiB of dynamic shared memory, and opts in only for sizes above 48 KiB, as CUDA asks.
// Right answer: with `--block 128 --dynamic-shared 98304 --max-regs 48`, a launch of 47 KiB still needs no opt-in,
// unless the user states that the host opts in.
#include "kernel.h"
extern "C" __attribute__((global)) void sized(const float *from, const float *x, float *y, int rounds) {
  extern SHARED float row[];
  int t = __nvvm_read_ptx_sreg_tid_x();
  row[t] = polynomial(from, x, rounds);
  __nvvm_bar_sync(0);
  y[__nvvm_read_ptx_sreg_ctaid_x() * 128 + t] = row[127 - t];
}
