// Loops go a chunk at a time. A chunk is widened first and narrowed last, so that the formula in
// between sees only whole words, and fills every vector whatever the types in memory.
#pragma once
#include "vectors.h"

namespace gq {

constexpr int kChunk = 64;  // In elements: a cache line of bytes.

template <class T, bool kIsNarrow = (sizeof(T) < 4)> struct WideOf {
  using Type = T;
};
template <class T> struct WideOf<T, true> {
  using Type = i32;
};
template <> struct WideOf<f16> : WideOf<f32> {};
template <> struct WideOf<bf16> : WideOf<f32> {};

template <class T> typename WideOf<T>::Type wide_of(T);
template <class T> Pair<typename WideOf<T>::Type> wide_of(Pair<T>);
template <class T> using Wide = decltype(wide_of(T{}));

template <class T, class Half> constexpr bool kHolds = kSame<T, Half> || kSame<T, Pair<Half>>;

// Calls convert(to, from) on each vector of a chunk. It serves conversion instructions that
// compilers do not choose by themselves.
template <class ToVector, class FromVector, class To, class From, class Convert>
GQ_FN void convert_vectors(To* to, const From* from, Convert convert) {
#pragma GCC unroll 16
  for (u64 n = 0; n < kChunk * sizeof(From) / sizeof(FromVector); ++n) {
    FromVector source;
    ToVector target;
    memcpy(&source, reinterpret_cast<const u8*>(from) + n * sizeof source, sizeof source);
    convert(target, source);
    memcpy(reinterpret_cast<u8*>(to) + n * sizeof target, &target, sizeof target);
  }
}

using Halves = u16 __attribute__((vector_size(2 * kLanes)));

// Returns the chunk as words, which is the chunk itself if it has them already.
template <class T> GQ_FN const auto* widen_chunk(const T* x, [[maybe_unused]] Wide<T>* buffer) {
  if constexpr (kSame<T, Wide<T>> || kSame<T, Pair<bf16>>) {
    return x;
  } else {
#if defined(__F16C__) && defined(__AVX2__)
    if constexpr (kHolds<T, f16>) {
      convert_vectors<Floats, Halves>(buffer, x, [](Floats& to, Halves from) {
        asm("vcvtph2ps %1, %0" : "=v"(to) : "v"(from));
      });
      return buffer;
    }
    if constexpr (kSame<T, bf16>) {
      convert_vectors<Floats, Halves>(buffer, x, [](Floats& to, const Halves& from) {
        asm("vpmovzxwd %1, %0\n vpslld $16, %0, %0" : "=v"(to) : "vm"(from));
      });
      return buffer;
    }
#endif
    for (int n = 0; n < kChunk; ++n) buffer[n] = narrow<Wide<T>>(widen(x[n]));
    return buffer;
  }
}

template <class T> GQ_FN void narrow_chunk(const Wide<T>* results, T* output) {
#if defined(__F16C__) && defined(__AVX2__)
  if constexpr (kHolds<T, f16>) {
    return convert_vectors<Halves, Floats>(output, results, [](Halves& to, Floats from) {
      asm("vcvtps2ph $0, %1, %0" : "=v"(to) : "v"(from));
    });
  }
#endif
#if defined(__AVX512BF16__) && defined(__AVX512BW__)
  if constexpr (kHolds<T, bf16>) {
    return convert_vectors<Words, Pair<Floats>>(output, results, [](Words& to, Pair<Floats> from) {
      asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(to) : "v"(from.first), "v"(from.second));
    });
  }
#endif
  for (int n = 0; n < kChunk; ++n) output[n] = narrow<T>(results[n]);
}

}  // namespace gq
