// Enough of CUDA for clang to compile a kernel without a CUDA installation. nvcc needs none of it.
#if !defined(CUDA_LITE_H) && !defined(__NVCC__)
#define CUDA_LITE_H
#include <__clang_cuda_builtin_vars.h>

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#endif
