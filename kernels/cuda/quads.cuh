// An antialiased pass on quads: four neighbouring bytes of one channel, which a GPU multiplies by
// four weights and adds up in two or three instructions.
#pragma once
#include "../samplers.cuh"
#include "packs.cuh"
#include "patches.cuh"

namespace gq {

// Loads a struct from global memory in one access. The compiler cannot tell by itself that an
// address kept in shared memory points to global memory.
template <class T> GQ_FN T from_global(const T* source) {
  return bit_cast<T>(__ldg(reinterpret_cast<const typename WordOf<sizeof(T)>::Type*>(source)));
}

// The four weights of a quad. Those wider than 16 bits are 256 * high + low.
template <bool kIsShort> struct alignas(16) QuadWeights {
  u32 high[2], low;
};
template <> struct alignas(8) QuadWeights<true> {
  u32 high[2];
};

// For `count` consecutive indices of the result, the quads that each needs, and their weights.
template <bool kIsShort> struct QuadTable {
  using Weights = QuadWeights<kIsShort>;
  struct Span {
    i32 first, end;
  };
  uint4* memory;
  i32 count;

  GQ_FN i32* precision() const { return reinterpret_cast<i32*>(memory); }
  GQ_FN Span* span(i32 entry) const { return reinterpret_cast<Span*>(memory + 1) + entry; }
  // The weights of an entry's first quad. Those of its further quads lie `count` apart.
  GQ_FN Weights* weights(i32 entry) const {
    return reinterpret_cast<Weights*>(memory + 1 + count) + entry;
  }

  GQ_FN void set(i32 entry, i32 quad, const i32 (&taps)[4]) const {
    Weights packed{};
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      packed.high[n / 2] |= u32(u16(kIsShort ? taps[n] : taps[n] >> 8)) << 16 * (n % 2);
      if constexpr (!kIsShort) packed.low |= u32(u8(taps[n])) << 8 * n;
    }
    weights(entry)[quad * count] = packed;
  }
};

// `sum` plus a quad's bytes times four 16-bit weights, or times four bytes. Only NVRTC reads PTX.
GQ_FN i32 add_products(i32 sum, u32 quad, const u32 (&weights)[2]) {
#ifdef __CUDACC_RTC__
  asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights[0]), "r"(quad));
  asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights[1]), "r"(quad));
#else
  for (int n = 0; n < 4; ++n) sum += i16(weights[n / 2] >> 16 * (n % 2)) * u8(quad >> 8 * n);
#endif
  return sum;
}

// One index of the result, on four neighbouring lines. Its four bytes are a quad of the next pass.
template <int kChannels, bool kIsShort> class QuadSums {
 public:
  GQ_FN explicit QuadSums(i32 precision) : precision_(precision) {
#pragma unroll
    for (int n = 0; n < 4 * kChannels; ++n) sums_[n / 4][n % 4] = 1 << (precision - 1);
  }

  // Adds those of the `count` quads from `first` on that lie in `span`. kHasAll promises that they
  // cover the whole span. lines_of(channel, n) gives the nth of them.
  template <bool kHasAll, class LinesOf>
  GQ_FN void add(const QuadTable<kIsShort>& table, i32 entry,
                 typename QuadTable<kIsShort>::Span span, i32 first, i32 count, LinesOf lines_of) {
    i32 quad = span.first - first, end = span.end - first;
    if constexpr (!kHasAll) {
      quad = maximum(quad, 0), end = minimum(end, count);
      if (quad >= end) return;
    }
    const auto* weights = table.weights(entry) + (first + quad - span.first) * table.count;
    i32 highs[kChannels][4] = {};
#pragma unroll 1
    do {
      const QuadWeights<kIsShort> taps = from_global(weights);
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
        const uint4 loaded = lines_of(channel, quad);
        const u32 lines[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
        for (int n = 0; n < 4; ++n) {
          i32& sum = sums_[channel][n];
          if constexpr (kIsShort) {
            sum = add_products(sum, lines[n], taps.high);
          } else {
            highs[channel][n] = add_products(highs[channel][n], lines[n], taps.high);
            sum = __dp4a(lines[n], taps.low, u32(sum));
          }
        }
      }
      weights += table.count;
    } while (++quad < end);
#pragma unroll
    for (int n = 0; !kIsShort && n < 4 * kChannels; ++n)
      sums_[n / 4][n % 4] += highs[n / 4][n % 4] * 256;
  }

  GQ_FN u32 quad(int channel) const {
    const i32(&sums)[4] = sums_[channel];
    return saturated_bytes({sums[0] >> precision_, sums[1] >> precision_, sums[2] >> precision_,
                            sums[3] >> precision_});
  }

 private:
  i32 sums_[kChannels][4], precision_;
};

}  // namespace gq
