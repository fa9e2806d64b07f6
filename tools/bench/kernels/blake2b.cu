// BLAKE2b-512 of one 128-byte message per thread.
#include "kernel.h"

using Word = unsigned long long;

INLINE Word rotate(Word x, int by) { return x >> by | x << (64 - by); }

KERNEL blake2b(const Word *__restrict__ messages, Word *__restrict__ digests) {
  constexpr Word IV[8] = {0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
                          0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};
  // Each round's order of message words, one hexadecimal digit a word.
  constexpr Word SIGMA[10] = {0x0123456789abcdef, 0xea489fd61c02b753, 0xb8c052fdae367194, 0x7931dcbe265a40f8,
                              0x905724afe1bc683d, 0x2c6a0b834d75fe19, 0xc51fed4a0763928b, 0xdb7ec13950f4862a,
                              0x6fe9b308c2d714a5, 0xa2847615fb9e3cd0};
  constexpr Word PARAMETERS = 0x01010040;
  Word m[16], v[16];
  UNROLL for (int i = 0; i < 16; i++) m[i] = messages[i * thread_count() + thread_id()], v[i] = IV[i % 8];
  v[0] ^= PARAMETERS, v[12] ^= 128, v[14] = ~v[14];
  UNROLL for (int round = 0; round < 12; round++) {
    UNROLL for (int half = 0; half < 16; half++) {
      int lane = half / 2 % 4, skew = half / 8;
      Word &a = v[lane], &b = v[4 + (lane + skew) % 4], &c = v[8 + (lane + 2 * skew) % 4], &d = v[12 + (lane + 3 * skew) % 4];
      a += b + m[SIGMA[round % 10] >> (60 - 4 * half) & 15];
      d = rotate(d ^ a, half % 2 ? 16 : 32);
      c += d;
      b = rotate(b ^ c, half % 2 ? 63 : 24);
    }
  }
  UNROLL for (int i = 0; i < 8; i++) digests[i * thread_count() + thread_id()] = IV[i] ^ (i ? 0 : PARAMETERS) ^ v[i] ^ v[i + 8];
}
