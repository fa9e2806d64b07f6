// Stands in for libcuda. Its one kernel is `scale(in, out, n)` of scale.toml, which it runs on the host.
// The nth launch "takes" n milliseconds. MOCK_FAULT makes it misbehave on any module with a slab.
// MOCK_NO_GPU is the error that cuInit returns. With MOCK_SLOW, every launch takes as long, and those of a module that
// has none of that text in it take twice as long. A job that has the host's output beside it gets that for its own.
// MOCK_NAME is the GPU's name, MOCK_LOAD the error of loading a module, and MOCK_FILL what every output becomes.
// MOCK_DRIFT is a file that counts the launches of all processes. Each takes 0.5% less time than the one before, or
// more with MOCK_HEATS, and the slow modules take only a tenth longer. With MOCK_JITTER, every other slow launch takes
// half as long again.
// Any other kernel adds the first word of the first variable to each word of its first argument.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct { int slowdown; const char *fault; } Module;
typedef struct { Module *module; char *name; } Function;

static int launches, slowdown, slow_launches, modules;
static unsigned variables[8][64], *unused_variable = variables[0];

#define SUCCEEDS(name) int name() { return 0; }
SUCCEEDS(cuDeviceGet) SUCCEEDS(cuDevicePrimaryCtxRetain) SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuFuncSetAttribute) SUCCEEDS(cuEventCreate) SUCCEEDS(cuEventRecord) SUCCEEDS(cuEventSynchronize)

int cuInit() { return getenv("MOCK_NO_GPU") ? atoi(getenv("MOCK_NO_GPU")) : 0; }
int cuDeviceGetName(char *name) { return !strcpy(name, getenv("MOCK_NAME") ? getenv("MOCK_NAME") : "Mock GPU"); }
int cuDeviceGetAttribute(int *value) { return *value = 1000, 0; }
int cuMemsetD8_v2(void *to, int value, size_t bytes) { return printf("clears %zu\n", bytes), fflush(stdout); }
int cuModuleGetGlobal_v2(void **address, size_t *bytes) { return *address = unused_variable, unused_variable += 64, *bytes = 256, 0; }
int cuFuncGetAttribute(int *value) { return *value = 42, 0; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks) { return *blocks = 3, 0; }
int cuMemAlloc_v2(void **address, size_t bytes) { return !(*address = malloc(bytes)); }
int cuMemcpyHtoD_v2(void *to, void *from, size_t bytes) { return !memcpy(to, from, bytes); }
int cuMemcpyDtoD_v2(void *to, void *from, size_t bytes) { return !memcpy(to, from, bytes); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t bytes) { return !memcpy(to, from, bytes); }

int cuEventElapsedTime(float *milliseconds) {
  *milliseconds = slowdown ? slowdown : launches;
  if (!getenv("MOCK_DRIFT")) return 0;
  FILE *clock = fopen(getenv("MOCK_DRIFT"), "a");
  fputc('.', clock);
  *milliseconds = slowdown == 2 ? 1.1 : 1;
  if (getenv("MOCK_JITTER") && slowdown == 2 && slow_launches++ % 2) *milliseconds *= 1.5;
  for (long tick = ftell(clock); tick > 0; tick--) *milliseconds *= getenv("MOCK_HEATS") ? 1.005 : 0.995;
  return fclose(clock);
}

// A job's second module is the untouched one. The image must be the very binary that lies beside that module's PTX.
int cuModuleLoadData(Module **loaded, char *image) {
  if (getenv("MOCK_LOAD")) return atoi(getenv("MOCK_LOAD"));
  setenv("PTX", modules ? "untouched.ptx" : "kernel.ptx", 1);
  FILE *cubin = fopen(modules++ ? "untouched.cubin" : "kernel.cubin", "rb");
  for (int byte; cubin && (byte = fgetc(cubin)) != EOF; image++) if (*image != (char)byte) abort();

  Module *module = *loaded = calloc(1, sizeof(Module));
  module->fault = "";
  if (getenv("MOCK_SLOW")) module->slowdown = system("grep -q \"$MOCK_SLOW\" $PTX") == 0 ? 1 : 2;
  if (getenv("MOCK_FAULT") && system("grep -q 'shared.*regroom_slab' $PTX") == 0) module->fault = getenv("MOCK_FAULT");
  return 0;
}

int cuModuleGetFunction(Function **function, Module *module, char *name) {
  *function = malloc(sizeof(Function));
  **function = (Function){module, strdup(name)};
  return 0;
}

int cuLaunchKernel(Function *function, int gx, int gy, int gz, int bx, int by, int bz, int shared, void *stream, void **args) {
  const char *fault = function->module->fault;
  slowdown = function->module->slowdown;
  printf("launches %s with %d blocks of %d\n", function->name, gx, bx), fflush(stdout);
  if (!strstr(function->name, "scale") && access("1.host", F_OK)) {
    for (int i = 0; i < gx * bx; i++) (*(unsigned **)args[0])[i] += variables[0][0];
    return slowdown = 1, 0;
  }
  struct { char flag; float *in; float factor; } *source = args[0];
  float *out = *(float **)args[1];
  launches++;
  if (!strcmp(fault, "crash")) abort();
  if (!strcmp(fault, "hang")) sleep(600);
  if (getenv("MOCK_IDLE")) return 0;
  FILE *host = fopen("1.host", "rb");
  if (host) return fread(out, 1, 1 << 20, host), fclose(host);
  for (int i = 0; i < gx * bx; i++) out[i] = source->in[i] * source->factor;
  for (int i = 0; getenv("MOCK_FILL") && i < gx * bx; i++) out[i] = atof(getenv("MOCK_FILL"));
  if (!strcmp(fault, "rounding")) out[5] *= 1.000001f;
  return 0;
}
