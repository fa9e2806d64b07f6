// Right answer: each function's comment gives its own. `?` must not be reported as a constant.
#include "launch_runtime.h"
__global__ void fill(int *p, int v) {}
namespace v2 { template <class T> __global__ void typed(T value) {} }
void allocate(int **), change(int *);
int pick();

// Block 64; (buffer, 3): a callee wrote the pointer, and cannot have changed the rest.
void allocated() { int *buffer, threads = 64; allocate(&buffer); fill<<<1, threads>>>(buffer, 3); }
// Block ?: the callee may have changed it.
void escaped(int *p) { int threads = 64; change(&threads); fill<<<1, threads>>>(p, 0); }
// Block ?: the callee may have kept the address.
void kept(int *p) { int threads; change(&threads); threads = 64; pick(); fill<<<1, threads>>>(p, 0); }
// Block ?, 1, 1: it differs from one round to the next.
void looped(int *p, int n) { for (int threads = 32; threads < n; threads *= 2) fill<<<1, threads>>>(p, 5); }
// Block ?: either of two.
void aliased(int *p, bool c) { int a = 32, b = 64; *(c ? &a : &b) = 128; fill<<<1, a>>>(p, 0); }
// Grid (x, y, 1), block (16, 16, 1); (p, pick()).
void packed(int *p, unsigned x, unsigned y) { dim3 grid(x, y), block(16, 16); fill<<<grid, block>>>(p, pick()); }
// v2::typed<double>, block 8; (0.5).
void scoped() { v2::typed<<<1, 8>>>(0.5); }
// fill, block 96; (p, 2), through a wrapper like the runtime's own.
template <class T> static int wrapper(T *kernel, int threads, void **args) {
  return launchKernel((const void *)kernel, 1, threads, args, 0, 0);
}
void wrapped(int *p) { int v = 2; void *args[] = {&p, &v}; wrapper(fill, 96, args); }

// No launch of block 32 alone: the helper launches in a loop.
static void sweep(const void *kernel, void **args) {
  for (int threads = 32; threads < pick(); threads *= 2) launchKernel(kernel, 1, threads, args, 0, 0);
}
void swept(int *p) { int v = 0; void *args[] = {&p, &v}; sweep((const void *)fill, args); }
// Block 16, (p, ...), and inside it block 48, (0, 1).
static int inner() { fill<<<1, 48>>>(0, 1); return pick(); }
void nested(int *p) { fill<<<1, 16>>>(p, inner()); }
// v2::typed<unsigned>, (3000000000): the kernel takes one field, and one argument.
template __global__ void v2::typed(unsigned);
void fields() {
  struct { unsigned a, b; } pair = {3000000000u, 2};
  void *args[] = {&pair.a, &pair.b};
  launchKernel((const void *)v2::typed<unsigned>, 1, 1, args, 0, 0);
}
