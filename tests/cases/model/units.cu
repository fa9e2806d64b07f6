// Each kernel holds 48 values, so that a cap gains blocks. Build them with nvcc for sm_80.
#define HOLD(body)                                                   \
  float k[48];                                                       \
  _Pragma("unroll") for (int i = 0; i < 48; i++) k[i] = ((volatile float *)p)[threadIdx.x + 128 * i]; \
  body;                                                              \
  _Pragma("unroll") for (int i = 0; i < 48; i++) ((volatile float *)p)[threadIdx.x + 128 * i] = k[47 - i];

// It has no loop, and uses many kinds of unit.
extern "C" __global__ void mixed(float *p, double *d) {
  __shared__ float tile[128];
  HOLD(tile[threadIdx.x] = __expf(k[0]); __syncthreads(); k[1] = tile[threadIdx.x ^ 1];
       d[threadIdx.x] = d[threadIdx.x] * d[threadIdx.x + 128] + 3)
}

// Each of its 20 further loads needs the one before it.
extern "C" __global__ void chase(float *p, const int *next) {
  HOLD(int at = k[0]; _Pragma("unroll 1") for (int round = 0; round < 4; round++) {
    _Pragma("unroll 1") for (int i = 0; i < 5; i++) at = next[at];
    at ^= round;
  } k[0] = at)
}
