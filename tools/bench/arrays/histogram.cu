// Each thread counts its bytes into 16 bins, so a warp's threads touch different elements.
// Right answer: `compile --no-spills` leaves no local memory, and the outputs do not change.
#include "array.h"
KERNEL histogram(const unsigned *words, unsigned *out, int rounds) {
  ARRAY(unsigned, bins, 16);
  for (int k = 0; k < 16; k++) AT(bins, k) = 0;
  for (int r = 0; r < rounds; r++) {
    unsigned word = words[r * THREADS + THREAD];
    for (int k = 0; k < 7; k++) AT(bins, word >> 4 * k & 15)++;
  }
  for (int k = 0; k < 16; k++) out[k * THREADS + THREAD] = AT(bins, k);
}
