// Stands in for libcuda under the static launcher of torch, as an A100. It runs nothing, but it refuses a launch whose
// shared memory the driver would refuse. The cuobjdump that $CUOBJDUMP names gives it a kernel's figures.
#include <stdio.h>
#include <stdlib.h>

enum { INVALID_VALUE = 1, WITHOUT_OPT_IN = 48 * 1024, WITH_OPT_IN = 163 * 1024 };
enum { SHARED_SIZE_BYTES = 1, LOCAL_SIZE_BYTES = 3, NUM_REGS = 4, MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };

typedef struct { int attributes[16]; } Kernel;

// The tests read these after a launch.
int launched_static, launched_dynamic;

#define SUCCEEDS(name) int name() { return 0; }
SUCCEEDS(cuFuncSetCacheConfig) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuPointerGetAttribute)

int cuCtxGetCurrent(void **context) { return *context = &launched_static, 0; }
int cuDeviceGetAttribute(int *value) { return *value = WITH_OPT_IN, 0; }
int cuGetErrorString(int error, const char **text) { return *text = "invalid argument", 0; }
int cuModuleGetFunction(Kernel **kernel, Kernel *module) { return *kernel = module, 0; }
int cuFuncGetAttribute(int *value, int which, Kernel *kernel) { return *value = kernel->attributes[which], 0; }

int cuModuleLoad(Kernel **module, const char *path) {
  setenv("CUBIN", path, 1);
  FILE *usage = popen("\"$CUOBJDUMP\" -res-usage \"$CUBIN\"", "r");
  int *attributes = (*module = calloc(1, sizeof(Kernel)))->attributes, found = 0;
  for (char line[4096]; fgets(line, sizeof line, usage);)
    found |= sscanf(line, " REG:%d STACK:%d SHARED:%d", &attributes[NUM_REGS], &attributes[LOCAL_SIZE_BYTES],
                    &attributes[SHARED_SIZE_BYTES]) == 3;
  attributes[MAX_DYNAMIC_SHARED_SIZE_BYTES] = WITHOUT_OPT_IN - attributes[SHARED_SIZE_BYTES];
  return pclose(usage) == 0 && found ? 0 : INVALID_VALUE;
}

int cuFuncSetAttribute(Kernel *kernel, int which, int value) {
  if (which != MAX_DYNAMIC_SHARED_SIZE_BYTES || kernel->attributes[SHARED_SIZE_BYTES] + value > WITH_OPT_IN)
    return INVALID_VALUE;
  return kernel->attributes[which] = value, 0;
}

int cuLaunchKernel(Kernel *kernel, int grid_x, int grid_y, int grid_z, int x, int y, int z, int dynamic) {
  launched_static = kernel->attributes[SHARED_SIZE_BYTES];
  launched_dynamic = dynamic;
  return dynamic <= kernel->attributes[MAX_DYNAMIC_SHARED_SIZE_BYTES] ? 0 : INVALID_VALUE;
}
