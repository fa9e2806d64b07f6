// Each kernel has a stack frame and no spill. A comment names each cause, on the line that the verdict must give.
#include <cstdio>
struct Big { int rows[300]; };
struct Small { double a[3]; };
__device__ __noinline__ void bump(Big *big, int k) { big->rows[k] += big->rows[k + 1]; }
extern "C" __global__ void third(int *out, float s, Big big) { // copied-parameter
  bump(&big, out[0]);
  out[threadIdx.x] = big.rows[5];
}
extern "C" __global__ void written(double *out, int k, Small small) { // copied-parameter
  small.a[k] += 1;
  out[threadIdx.x] = small.a[threadIdx.x % 3];
}
__device__ __noinline__ void count(int *found, const int *keys) { while (keys[*found]) *found += 2; }
extern "C" __global__ void by_address(int *keys) {
  int found = threadIdx.x;
  count(&found, keys); // call
  keys[threadIdx.x] = found;
}
__device__ __noinline__ int sorted(const int *keys) {
  int bins[40];
  for (int k = 0; k < 40; k++) bins[k] = keys[k];
  return bins[keys[40]] + bins[keys[41]]; // indexed-array
}
extern "C" __global__ void in_callee(int *keys) { keys[threadIdx.x] = sorted(keys); }
extern "C" __global__ void mixed(const int *keys, double *x) {
  float seen[12] = {};
  seen[keys[0]] += seen[keys[1]] + 1; // indexed-array
  double turned = cos(x[threadIdx.x]); // slow-path
  if (turned > 0.5) printf("%f %f %d\n", turned, seen[3], keys[2]); // printf
}
// Up to CUDA 12, libdevice's `sinf` has this shape: a table of its own behind a comparison with 105615.
extern "C" __global__ void large_angle(float *x, const int *bits) {
  float angle = x[threadIdx.x];
  if (fabsf(angle) >= 105615.0f) { int words[7]; for (int k = 0; k < bits[0]; k++) words[k] = bits[k]; angle = words[bits[9]]; } // slow-path
  x[threadIdx.x] = __sinf(angle);
}
