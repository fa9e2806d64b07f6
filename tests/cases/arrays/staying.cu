// Each kernel has an array that cannot move, for the reason that its name gives.
#include "../../../tools/bench/arrays/array.h"
#define DEVICE __attribute__((device, noinline))
#define FILL(a) _Pragma("nounroll") for (int k = 0; k < 8; k++) a[k] = in[k] + THREAD
extern "C" __attribute__((device)) int vprintf(const char *, const char *);

KERNEL stored(const int *in, int *out, int **where) {
  int a[8];
  FILL(a);
  *where = a;
  out[THREAD] = a[in[THREAD] & 7];
}

KERNEL compared(const int *in, int *out, const int *other) {
  int a[8];
  FILL(a);
  int *chosen = &a[in[THREAD] & 7];
  asm("" : "+l"(chosen));
  out[THREAD] = chosen < other ? *chosen : 0;
}

DEVICE int pick(const int *from, int k) { return from[k & 7]; }
KERNEL mixed(const int *in, int *out) {
  int a[8];
  FILL(a);
  out[THREAD] = pick(a, in[THREAD]) + pick(in, THREAD);
}

KERNEL as_number(const int *in, int *out) {
  int a[8];
  FILL(a);
  out[THREAD] = a[in[THREAD] & 7] + (int)((unsigned long)a >> 4);
}

// Here the array moves, and the arguments of `printf` stay beside it.
KERNEL beside_printf(const int *in, int *out) {
  int a[8];
  FILL(a);
  int found = out[THREAD] = a[in[THREAD] & 7];
  if (found == 12345) vprintf("%d\n", (const char *)&found);
}
