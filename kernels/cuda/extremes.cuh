// Reductions that depend only on the extremes of 16-bit floats. One instruction finds those of two
// elements, with no widening, and the reduction's own formula then sees only what is left.
#pragma once
#include "packs.cuh"

namespace gq {

// Only NVRTC reads PTX, and the instruction for magnitudes came with sm_86.
#if defined(__CUDACC_RTC__) && __CUDA_ARCH__ >= 860
// The extremes of the low halves of some words, and those of their high halves. NaN is skipped, and
// is also what an empty set has.
template <class Half, Needs kNeeded> class WordExtremes {
 public:
#define GQ_ON_HALVES(result, instruction, operands, ...)              \
  if constexpr (kSame<Half, f16>)                                     \
    asm(instruction ".f16x2 " operands : "=r"(result) : __VA_ARGS__); \
  else asm(instruction ".bf16x2 " operands : "=r"(result) : __VA_ARGS__)

  GQ_FN void add(u32 word) {
    if constexpr (kNeeded != Needs::kExtremes) {  // x * 0 + x makes an infinity NaN.
      GQ_ON_HALVES(word, "fma.rn", "%0, %1, %2, %1;", "r"(word), "r"(0));
    }
    // This leaves an arbitrary sign, which a magnitude ignores.
    if constexpr (kNeeded == Needs::kFiniteMagnitude) {
      GQ_ON_HALVES(high_, "max.xorsign.abs", "%0, %1, %2;", "r"(high_), "r"(word));
    } else {
      GQ_ON_HALVES(low_, "min", "%0, %1, %2;", "r"(low_), "r"(word));
      GQ_ON_HALVES(high_, "max", "%0, %1, %2;", "r"(high_), "r"(word));
    }
  }

  template <class Visit> GQ_FN void for_each(Visit visit) const {
    if constexpr (kNeeded != Needs::kFiniteMagnitude) visit(widen(bit_cast<Pair<Half>>(low_)));
    visit(widen(bit_cast<Pair<Half>>(high_)));
  }

 private:
  u32 low_ = 0x7fff7fff, high_ = 0x7fff7fff;
};

template <class Half> constexpr bool kHasWordExtremes = kSame<Half, f16> || kSame<Half, bf16>;
#else
template <class Half, Needs kNeeded> class WordExtremes;
template <class Half> constexpr bool kHasWordExtremes = false;
#endif

// A converter that keeps the extremes of whole packs, and passes single elements on.
template <class Extremes, int kWords, int kKept, class Add> struct KeepExtremes {
  Extremes (&kept)[kKept];
  Add& add_element;

  template <class Operands> GQ_FN void add(const Operands& operands) const {
#pragma unroll
    for (int n = 0; n < kWords; ++n) kept[n % kKept].add(operands.packs[0].word(n));
  }

  template <class Input> GQ_FN void operator()(i64, int lane, Input x) const {
    add_element(lane, x);
  }
};

template <class Extremes, int kWords, int kKept, class Add>
constexpr bool kTakesPacks<KeepExtremes<Extremes, kWords, kKept, Add>> = true;

// Calls add(lane, inputs...) on the elements that walk(converter) goes through, or only on their
// extremes if the Reduction needs no more. Extremes are kept apart for each lane only if kByLane.
template <class Job, class Tile, class Reduction, bool kByLane = false, class Add, class Walk>
GQ_FN void reduce_with(Add add, Walk walk) {
  using Input = typename Job::Input;
  using Half = typename HalfOf<Input>::Type;
  constexpr int kWords = Tile::kLanes * sizeof(Input) / 4, kKept = kByLane ? kWords : 1;
  if constexpr (kNeeds<Reduction> != Needs::kAll && kHasWordExtremes<Half> && kWords > 0) {
    using Extremes = WordExtremes<Half, kNeeds<Reduction>>;
    Extremes kept[kKept];
    walk(KeepExtremes<Extremes, kWords, kKept, Add>{kept, add});
#pragma unroll
    for (int n = 0; n < kKept; ++n) {
      kept[n].for_each([&](Pair<f32> x) {
        if constexpr (kSame<Input, Half>) add(2 * n, x.first), add(2 * n + 1, x.second);
        else add(n, x);
      });
    }
  } else {
    walk([&](auto, int lane, auto... x) { return add(lane, x...); });
  }
}

}  // namespace gq
