// Right answer: llc's own. Half-precision lanes, a callee that is printed after its caller, scratch, and pressure.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
float elsewhere(float);

kernel void halves(global half4 *p, global short2 *q, int n) {
  int t = __builtin_amdgcn_workitem_id_x();
  half4 sum = p[t];
  for (int i = 0; i < n; i++) {
    half4 v = p[i * 64 + t];
    sum.x += v.w * (half)q[i].y;
    if (v.y > 0) sum.zw = sum.wx * v.yz;
  }
  p[t] = sum;
}

kernel void indexed(global float *p, int n) {
  float kept[96];
  for (int i = 0; i < n; i++) kept[i] = p[i];
  p[0] = elsewhere(kept[n / 2]);
}

__attribute__((reqd_work_group_size(256, 1, 1))) kernel void held(global volatile double *p, int n) {
  int t = __builtin_amdgcn_workitem_id_x();
  double kept[40];
#pragma unroll
  for (int i = 0; i < 40; i++) kept[i] = p[i * 256 + t];
  for (int i = 0; i < n; i++) p[t] += i;
#pragma unroll
  for (int i = 0; i < 40; i++) p[i * 256 + t] = kept[i] / n;
}
