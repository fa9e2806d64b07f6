// The bounds hold the kernel to 32 registers, and shared memory has no room for the rest of its 120 values.
// With -DWAITS its blocks wait for each other, so that all of them must stay resident.
extern "C" __attribute__((global, launch_bounds(256, 8))) void crowded(const float *from, float *to, int rounds, volatile int *arrived) {
  int i = __nvvm_read_ptx_sreg_ctaid_x() * 256 + __nvvm_read_ptx_sreg_tid_x();
  float c[120];
#pragma unroll
  for (int k = 0; k < 120; k++) c[k] = from[k * 65536 + i];
#ifdef WAITS
  while (*arrived < 0) {}
#endif
#pragma nounroll
  for (int r = 0; r < rounds; r++) {
    float at = from[r], sum = 0;
#pragma unroll
    for (int k = 0; k < 120; k++) sum = sum * at + c[k];
    to[r * 65536 + i] = sum;
  }
}
