// Right answer: three kernels whose names differ only deep in their arguments, as CUB's do. Each holds WIDTH values,
// which the line that calls `fetch` defines.
#include "cuda_lite.h"
#include "fetch.h"

namespace library {
struct TuningForEveryArchitectureSinceTheFirst;
template <typename Tuning, typename T, int WIDTH> struct PolicyChosenFromTheTypes;

template <typename Policy, typename T, int WIDTH> __global__ void sweep(const volatile T *in, T *out, int n) {
  __shared__ T tile[128];
  T kept[WIDTH];
#pragma unroll
  for (int i = 0; i < WIDTH; i++) kept[i] = fetch(in + i * 128 + threadIdx.x);
  tile[threadIdx.x] = in[n];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < WIDTH; i++) out[i] = kept[i] * tile[n];
}

#define SWEEP(T, WIDTH)                                                                                          \
  template __global__ void sweep<PolicyChosenFromTheTypes<TuningForEveryArchitectureSinceTheFirst, T, WIDTH>, T, \
                                 WIDTH>(const volatile T *, T *, int)
SWEEP(float, 8);
SWEEP(int, 24);
SWEEP(float, 40);
}
