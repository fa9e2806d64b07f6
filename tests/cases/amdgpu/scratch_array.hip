// A table in scratch that is no spill, read through an inlined function inside a loop, and a callee that has one too.
// Right answer: `table` stores 256 bytes outside loops, and loads from line 3, inlined at line 14, in a loop.
static inline __attribute__((device, always_inline)) float pick(float *table, int at) { return table[at & 63]; }

__attribute__((device, noinline)) float far(float *y, int at) {
  float table[64];
  for (int k = 0; k < 64; k++) table[k] = y[k];
  return pick(table, at);
}

extern "C" __attribute__((global)) void table(float *y, int rounds) {
  float table[64];
  for (int k = 0; k < 64; k++) table[k] = y[k];
  for (int r = 0; r < rounds; r++) y[r] = pick(table, (int)y[r]);
}

extern "C" __attribute__((global)) void caller(float *y, int at) { y[0] = far(y, at); }
