// A two-stage Rosenbrock step of a stiff Lotka-Volterra system, with its own coefficients in every cell.
#include "kernel.h"

constexpr int N = 6;

INLINE void solve(const float (&lu)[N][N], float (&x)[N]) {
  UNROLL for (int i = 1; i < N; i++)
    UNROLL for (int j = 0; j < i; j++) x[i] -= lu[i][j] * x[j];
  UNROLL for (int i = N - 1; i >= 0; i--) {
    UNROLL for (int j = i + 1; j < N; j++) x[i] -= lu[i][j] * x[j];
    x[i] *= lu[i][i];
  }
}

KERNEL ode(const float *__restrict__ rates, const float *__restrict__ from, float *__restrict__ to, float h) {
  constexpr float GAMMA = 1.7071068f;
  int cell = thread_id(), count = thread_count();
  float a[N][N], lu[N][N], y[N], k1[N], k2[N], stage[N];
  UNROLL for (int i = 0; i < N; i++) y[i] = from[i * count + cell];
  UNROLL for (int i = 0; i < N; i++) {
    float growth = 1;
    UNROLL for (int j = 0; j < N; j++) a[i][j] = rates[(i * N + j) * count + cell], growth -= a[i][j] * y[j];
    k1[i] = y[i] * growth;
    UNROLL for (int j = 0; j < N; j++) lu[i][j] = GAMMA * h * y[i] * a[i][j];
    lu[i][i] += 1 - GAMMA * h * growth;
  }
  UNROLL for (int p = 0; p < N; p++) {
    lu[p][p] = 1 / lu[p][p];
    UNROLL for (int i = p + 1; i < N; i++) {
      lu[i][p] *= lu[p][p];
      UNROLL for (int j = p + 1; j < N; j++) lu[i][j] -= lu[i][p] * lu[p][j];
    }
  }
  solve(lu, k1);
  UNROLL for (int i = 0; i < N; i++) stage[i] = y[i] + h * k1[i];
  UNROLL for (int i = 0; i < N; i++) {
    float growth = 1;
    UNROLL for (int j = 0; j < N; j++) growth -= a[i][j] * stage[j];
    k2[i] = stage[i] * growth - 2 * k1[i];
  }
  solve(lu, k2);
  UNROLL for (int i = 0; i < N; i++) to[i * count + cell] = y[i] + h * (1.5f * k1[i] + 0.5f * k2[i]);
}
