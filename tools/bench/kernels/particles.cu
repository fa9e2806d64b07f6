// Carries eight particles per thread through a field, which a device function looks up with linear interpolation.
// GPGPU-Sim 4.2 aborts on calls with arguments, so the call's data goes through shared memory.
#include "kernel.h"

constexpr int EACH = 8, CELLS = 1 << 16, THREADS = 128;
__shared__ const float *grid;
__shared__ float probe[THREADS];

static __device__ __noinline__ void look_up() {
  float at = probe[threadIdx.x] * CELLS;
  int cell = at;
  float left = grid[cell & (CELLS - 1)], right = grid[(cell + 1) & (CELLS - 1)];
  probe[threadIdx.x] = left + (right - left) * (at - cell);
}

KERNEL particles(const float *field, const float *__restrict__ from, float *__restrict__ to, int steps, float dt) {
  if (threadIdx.x == 0) grid = field;
  __syncthreads();
  float state[EACH][7];
  UNROLL for (int p = 0; p < EACH; p++)
    UNROLL for (int v = 0; v < 7; v++) state[p][v] = from[(p * 7 + v) * thread_count() + thread_id()];
#pragma nounroll
  for (int step = 0; step < steps; step++) {
    UNROLL for (int p = 0; p < EACH; p++) {
      probe[threadIdx.x] = state[p][0];
      look_up();
      state[p][3] += dt * state[p][6] * probe[threadIdx.x];
      UNROLL for (int d = 0; d < 3; d++) state[p][d] += dt * state[p][3 + d];
    }
  }
  UNROLL for (int p = 0; p < EACH; p++)
    UNROLL for (int v = 0; v < 7; v++) to[(p * 7 + v) * thread_count() + thread_id()] = state[p][v];
}
