// An exact division calls a subroutine of ptxas's on its slow path, and the 40 loaded values stay in their registers.
extern "C" __global__ void ratios(const float *from, const float *x, float *y, int rounds) {
  int i = blockIdx.x * 128 + threadIdx.x;
  float c[40];
#pragma unroll
  for (int k = 0; k < 40; k++) c[k] = from[k * 65536 + i]; // LOADS
#pragma unroll 1
  for (int r = 0; r < rounds; r++) {
    float at = x[r * 65536 + i], sum = 0;
#pragma unroll
    for (int k = 0; k < 40; k++) sum = sum * at + c[k];
    y[r * 65536 + i] = sum / at; // DIVIDES
  }
}
