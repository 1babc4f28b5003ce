// Rearranges the words of vectors.
#pragma once
#include <utility>

#include "vectors.h"

namespace gq {

template <int (*kSource)(int), class Vector, int... n>
GQ_FN Vector shuffle(Vector p, Vector q, std::integer_sequence<int, n...>) {
#ifdef __clang__
  return __builtin_shufflevector(p, q, kSource(n)...);
#else
  return __builtin_shuffle(p, q, Vector{kSource(n)...});
#endif
}

// Element n of the result is element kSource(n) of p followed by q.
template <int (*kSource)(int), class Vector> GQ_FN Vector shuffle(Vector p, Vector q) {
  return shuffle<kSource>(p, q, std::make_integer_sequence<int, sizeof p / sizeof p[0]>{});
}

template <int kSize> constexpr int lower_blocks(int n) {
  return n & kSize ? n - kSize + kLanes : n;
}
template <int kSize> constexpr int upper_blocks(int n) { return lower_blocks<kSize>(n) + kSize; }

// Swaps the blocks off the diagonal, for every size of block from kSize down.
template <int kSize> GQ_FN void swap_blocks(Words (&rows)[kLanes]) {
#pragma GCC unroll 16
  for (int n = 0; n < kLanes; ++n) {
    if (n & kSize) continue;
    const Words p = rows[n], q = rows[n + kSize];
    rows[n] = shuffle<lower_blocks<kSize>>(p, q);
    rows[n + kSize] = shuffle<upper_blocks<kSize>>(p, q);
  }
  if constexpr (kSize > 1) swap_blocks<kSize / 2>(rows);
}

// Transposes kLanes vectors. Each pitch is the distance from one of them to the next.
GQ_FN void transpose(const Words* from, i64 from_pitch, Words* to, i64 to_pitch) {
  Words rows[kLanes];
#pragma GCC unroll 16
  for (int n = 0; n < kLanes; ++n) rows[n] = from[n * from_pitch];
  swap_blocks<kLanes / 2>(rows);
#pragma GCC unroll 16
  for (int n = 0; n < kLanes; ++n) to[n * to_pitch] = rows[n];
}

}  // namespace gq
