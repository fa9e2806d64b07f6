// Launches the polynomial kernel. With a CUDA installation, include its headers instead of these declarations.
struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
extern "C" {
int __cudaPushCallConfiguration(dim3 grid, dim3 block, unsigned long shared = 0, void *stream = nullptr);
int cudaConfigureCall(dim3 grid, dim3 block, unsigned long shared = 0, void *stream = nullptr);
int cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, unsigned long shared, void *stream);
}

#include "../polynomial.cu"

void evaluate(const float *coefficients, const float *x, float *y, int blocks) {
  polynomial<<<blocks, 128>>>(coefficients, x, y, 4);
}
