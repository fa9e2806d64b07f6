// The tile takes all the static shared memory that there can be, and is dead while the kernel needs its most registers.
extern "C" __attribute__((global, launch_bounds(256))) void crowded(const unsigned *in, unsigned *out) {
  __attribute__((shared)) unsigned tile[48][256];
  unsigned t = __nvvm_read_ptx_sreg_tid_x(), sum = in[t], kept[40];
  for (int row = 0; row < 48; row++) tile[row][t] = sum + row;
  __nvvm_bar_sync(0);
  sum = tile[sum % 48][255 - t];
  __nvvm_bar_sync(0);
#pragma unroll
  for (int i = 0; i < 40; i++) kept[i] = sum = sum * ((volatile const unsigned *)in)[t ^ i] + i;
#pragma unroll
  for (int i = 39; i >= 0; i--) sum = (sum ^ sum >> 3) * kept[i] + 1;
  out[t] = sum;
}
