// Descends a binary search tree over 64-bit keys to a bucket, then scores the bucket's entry against a 64-word query.
#include "kernel.h"

constexpr int WORDS = 64;

KERNEL tree(const unsigned *__restrict__ queries, const unsigned long long *__restrict__ splits,
            const unsigned *__restrict__ entries, unsigned *__restrict__ out, int depth) {
  unsigned query[WORDS];
  unsigned long long key = 0;
  UNROLL for (int w = 0; w < WORDS; w++) query[w] = queries[w * thread_count() + thread_id()], key = key * 0x100000001b3 ^ query[w];
  unsigned node = 1;
#pragma nounroll
  for (int level = 0; level < depth; level++) node = 2 * node + (key > splits[node]), key = key << 7 | key >> 57;
  unsigned entry = entries[node - (1u << depth)], distance = 0;
  UNROLL for (int w = 0; w < WORDS; w++) distance += __builtin_popcount(query[w] ^ entry);
  out[thread_id()] = distance;
}
