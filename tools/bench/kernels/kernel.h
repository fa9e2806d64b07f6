// What the suite's kernels have in common.
#pragma once
#include "../../../examples/cuda_lite.h"

#define KERNEL extern "C" __global__ void
#define INLINE static __device__ inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")

INLINE int thread_id() { return blockIdx.x * blockDim.x + threadIdx.x; }
INLINE int thread_count() { return gridDim.x * blockDim.x; }
