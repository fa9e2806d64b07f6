// For each line of figures on its input, prints NVIDIA's blocks per SM and whether each of our limiters is one.
#include <cstdio>
#include <initializer_list>
#include <cuda_occupancy.h>
int main() {
  cudaOccDeviceProp gpu; cudaOccFuncAttributes kernel; cudaOccDeviceState state;
  int threads, opts_in, caching, cache; size_t dynamic;
  gpu.maxThreadsPerBlock = 1024; gpu.warpSize = 32; gpu.numSms = 1;
  gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536; gpu.sharedMemPerBlock = 49152;
  while (scanf("%d %d %d %zu %d %d %d %zu %zu %d %d %d %d %d %d", &gpu.computeMajor, &gpu.computeMinor,
               &gpu.maxThreadsPerMultiprocessor, &gpu.sharedMemPerMultiprocessor, &threads,
               &kernel.maxThreadsPerBlock, &kernel.numRegs, &kernel.sharedSizeBytes, &dynamic,
               &kernel.numBlockBarriers, &kernel.virtualResourceCount, &opts_in, &caching, &cache,
               &state.carveoutConfig) == 15) {
    gpu.reservedSharedMemPerBlock = gpu.computeMajor >= 8 ? 1024 : 0;
    gpu.sharedMemPerBlockOptin = gpu.sharedMemPerMultiprocessor - gpu.reservedSharedMemPerBlock;
    kernel.maxDynamicSharedSizeBytes = dynamic;
    kernel.shmemLimitConfig = cudaOccFuncShmemConfig(opts_in);
    kernel.partitionedGCConfig = cudaOccPartitionedGCConfig(caching);
    state.cacheConfig = cudaOccCacheConfig(cache);
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, dynamic)) return 1;
    printf("%d", result.activeBlocksPerMultiprocessor);
    for (int limit : {OCC_LIMIT_WARPS, OCC_LIMIT_BLOCKS, OCC_LIMIT_SHARED_MEMORY, OCC_LIMIT_BARRIERS,
                      OCC_LIMIT_VIRTUAL_RESOURCES, OCC_LIMIT_REGISTERS})
      printf(" %d", (result.limitingFactors & limit) != 0);
    puts("");
  }
}
