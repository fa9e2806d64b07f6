// The input may send an index out of range. The kernel also has shared memory of its own, which that must not reach.
#include "../../../tools/bench/arrays/array.h"
KERNEL beyond(const int *in, int *out) {
  __attribute__((shared)) int staged[128];
  int own = __nvvm_read_ptx_sreg_tid_x(), a[6];
  staged[own] = own;
#pragma nounroll
  for (int k = 0; k < 6; k++) a[k] = 100 * own + k;
  __syncthreads();
#pragma nounroll
  for (int round = 0; round < in[128]; round++) a[in[own] + (round & 1)] = -1;
  __syncthreads();
  int sum = staged[127 - own];
#pragma nounroll
  for (int k = 0; k < 6; k++) sum = 3 * sum + a[k];
  out[own] = sum;
}
