// Runs a CUDA kernel's source on the host: blocks one after another, and a block's threads as coroutines.
#include <fstream>
#include <iterator>
#include <ucontext.h>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __noinline__
#define __shared__ thread_local

struct Index { unsigned x, y, z; };
static Index threadIdx, blockIdx, blockDim, gridDim;
thread_local float dynamic_shared[16384];

using Bytes = std::vector<char>;
static ucontext_t scheduler, *running;
static bool finished;
static std::vector<Bytes> arguments;
static void (*entry)();

static void __syncthreads() { swapcontext(running, &scheduler); }

template <class... A, size_t... I> void call(void (*kernel)(A...), std::index_sequence<I...>) { kernel(*(A *)arguments[I].data()...); }
template <class... A> void call(void (*kernel)(A...)) { call(kernel, std::index_sequence_for<A...>{}); }

static Index position(unsigned number, Index size) { return {number % size.x, number / size.x % size.y, number / size.x / size.y}; }

static void run_grid() {
  unsigned threads = blockDim.x * blockDim.y * blockDim.z;
  static std::vector<ucontext_t> contexts(1024);
  static std::vector<Bytes> stacks(1024, Bytes(1 << 16));
  for (unsigned block = 0; block < gridDim.x * gridDim.y * gridDim.z; block++) {
    blockIdx = position(block, gridDim);
    for (unsigned t = 0; t < threads; t++) {
      getcontext(&contexts[t]);
      contexts[t].uc_stack = {stacks[t].data(), 0, stacks[t].size()};
      contexts[t].uc_link = &scheduler;
      makecontext(&contexts[t], [] { entry(), finished = true; }, 0);
    }
    // All threads meet the same barriers, so they finish in the same round.
    for (finished = false; !finished;)
      for (unsigned t = 0; t < threads; t++) threadIdx = position(t, blockDim), swapcontext(&scheduler, running = &contexts[t]);
  }
}

static Bytes read_file(const std::string &path) {
  std::ifstream file(path, std::ios::binary);
  return Bytes(std::istreambuf_iterator<char>(file), {});
}
static void write_file(const std::string &path, const Bytes &bytes) { std::ofstream(path, std::ios::binary).write(bytes.data(), bytes.size()); }
