// The launch bounds cap it at 48 registers, so ptxas spills to local memory while shared memory stands idle.
// Right answer: `compile --no-spills` and `--auto` leave no local spill, and at least 5 blocks fit on an sm_80.
extern "C" __attribute__((global, launch_bounds(256, 5))) void bounded(const float *from, const float *x, float *y, int rounds) {
  int i = __nvvm_read_ptx_sreg_ctaid_x() * 256 + __nvvm_read_ptx_sreg_tid_x();
  float c[56];
#pragma unroll
  for (int k = 0; k < 56; k++) c[k] = from[k * 65536 + i];
#pragma nounroll
  for (int r = 0; r < rounds; r++) {
    float at = x[r * 65536 + i], sum = 0;
#pragma unroll
    for (int k = 0; k < 56; k++) sum = sum * at + c[k];
    y[r * 65536 + i] = sum;
  }
}
