#include "../polynomial.cu"

void evaluate(const float *coefficients, const float *x, float *y, int blocks) {
  polynomial<<<blocks, 128>>>(coefficients, x, y, 4);
}
