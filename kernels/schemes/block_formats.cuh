// Block formats: each block finds a scale, rounds it to the type that stores it, and only then
// computes its codes.
#pragma once
#include "affine.cuh"

namespace gq {

// A scale as it is stored. `Bits` is what goes to memory.
template <class Float> struct StoredScale {
  using Bits = typename Unsigned<sizeof(Float)>::Type;
  static constexpr bool kIsHalf = kSame<Float, f16>;

  // A block of zeros gets the type's epsilon as its scale, as in compressed-tensors.
  static GQ_FN i32 encode(f32 scale, bool is_zero) {
    const f32 epsilon = kIsHalf ? 0x1p-10f : kSame<Float, bf16> ? 0x1p-7f : 0x1p-23f;
    scale = clamp(scale, kIsHalf ? 0x1p-24f : 0x1p-126f, kIsHalf ? 65504.0f : 0x1p126f);
    return bit_cast<Bits>(narrow<Float>(is_zero ? epsilon : scale));
  }

  static GQ_FN f32 decode(i32 bits) { return flush(widen(bit_cast<Float>(Bits(bits)))); }
};

template <> struct StoredScale<e4m3> : e4m3 {
  using Bits = u8;
};

// An exponent alone. The byte 0 means 2^-127, which counts as zero.
struct e8m0;
template <> struct StoredScale<e8m0> {
  using Bits = u8;

  static GQ_FN f32 decode(i32 bits) { return bit_cast<f32>(bits << 23); }
};

// What a rule chooses for one block. Each rule has choose<Code>(stats, global scale, candidate).
// Candidate 0 is the standard choice, and a search tries all kCandidates.
template <class Division> struct Scaling {
  i32 stored;
  f32 scale;  // This includes the global scale.
  Division by_scale;
  f32 zero_point;
};

// Caps a magnitude at 2^126, since above that the value of the outermost code could overflow.
GQ_FN f32 bounded(f32 magnitude) { return minimum(magnitude, 0x1p126f); }

// A search widens the range once, and then narrows it, clipping outliers for finer steps.
GQ_FN f32 share_of_range(i32 candidate) {
  return candidate == 0 ? 1 : candidate == 1 ? 1.035f : 1.03f - 0.03f * candidate;
}

// FP8 as in torchao, integers as in compressed-tensors, and NF4 as in bitsandbytes. With kRoundsUp
// the scale becomes a power of two, as DeepGEMM wants it.
template <class Float, bool kRoundsUp> struct ByAbsMax {
  using Stats = AbsMax;
  using Stored = StoredScale<Float>;
  static constexpr int kCandidates = 8;

  template <class Code> static GQ_FN auto choose(AbsMax stats, f32, i32 candidate) {
    const f32 reach = bounded(stats.high) * share_of_range(candidate);
    const f32 steps = Codes<Code>::kHighest + (kIsFloatCode<Code> ? 0.0f : 0.5f);
    f32 exact = kSame<Code, nf4> ? reach : divide(reach, steps);
    if constexpr (kRoundsUp) {
      exact = bit_cast<f32>((bit_cast<i32>(exact) + 0x7fffff) & 0x7f800000);
      if constexpr (Stored::kIsHalf) exact = minimum(exact, 0x1p15f);
    }
    const i32 stored = Stored::encode(exact, stats.high == 0);
    const f32 scale = Stored::decode(stored);
    if constexpr (kSame<Code, nf4>)
      return Scaling<TimesReciprocal>{stored, scale, TimesReciprocal(scale), 0};
    else return Scaling<DivideBy>{stored, scale, DivideBy{scale}, 0};
  }
};

// compressed-tensors' asymmetric int4. The zero point is in its signed terms.
template <class Float> struct ByRange {
  using Stats = MinMaxWithZero;
  using Stored = StoredScale<Float>;
  static constexpr int kCandidates = 8;

  template <class Code> static GQ_FN auto choose(MinMaxWithZero stats, f32, i32 candidate) {
    const f32 below = bounded(-stats.low) * share_of_range(candidate);
    const f32 width = below + bounded(stats.high) * share_of_range(candidate);
    const i32 stored = Stored::encode(divide(width, 15.0f), width == 0);
    const f32 scale = Stored::decode(stored);
    const f32 zero_point = round_even(minimum(divide(below, scale) - 8, 7.0f));
    return Scaling<DivideBy>{stored, scale, DivideBy{scale}, zero_point};
  }
};

enum class Exponent { kFloor, kEven, kRceil };

// The MX formats, with torchao's three ways to round the largest magnitude to a power of two.
template <Exponent kRounding> struct ByPowerOfTwo {
  using Stats = AbsMax;
  using Stored = StoredScale<e8m0>;
  static constexpr int kCandidates = 2;

  template <class Code> static GQ_FN auto choose(AbsMax stats, f32, i32 candidate) {
    const f32 peak = bounded(stats.high);
    const i32 headroom = (bit_cast<i32>(f32(Code::kHighest)) >> 23) - 127;
    const i32 half_step = kRounding == Exponent::kEven ? 1 << (22 - Code::kMantissaBits) : 0;
    i32 exponent = ((bit_cast<i32>(peak) + half_step) >> 23) - headroom;
    if constexpr (kRounding == Exponent::kRceil) {
      exponent = (bit_cast<i32>(divide(peak, f32(Code::kHighest))) + 0x7fffff) >> 23;
    }
    exponent = maximum(exponent, 1) + candidate;
    Scaling<TimesReciprocal> scaling{peak == 0 ? 0 : exponent, Stored::decode(exponent), {}, 0};
    scaling.by_scale.reciprocal = Stored::decode(254 - exponent);
    return scaling;
  }
};

// NVFP4, in torchao's order of operations. A search tries the scales next to the standard one.
struct ByTwoLevels {
  using Stats = AbsMax;
  using Stored = StoredScale<e4m3>;
  static constexpr int kCandidates = 8;

  template <class Code> static GQ_FN auto choose(AbsMax stats, f32 global, i32 candidate) {
    const i32 standard = e4m3::encode(divide(divide(bounded(stats.high), 6.0f), global));
    constexpr i32 kLeastNormal = 0x08, kLargest = 0x7e;
    const i32 stored = clamp(maximum(standard, kLeastNormal) + (candidate == 7 ? -1 : candidate),
                             kLeastNormal, kLargest);
    const f32 own = e4m3::decode(stored);
    Scaling<TimesReciprocal> scaling{stored, global * own, {}, 0};
    scaling.by_scale.reciprocal = divide(divide(1.0f, global), own);
    return scaling;
  }
};

// The first pass of NVFP4. Its floor keeps every block's scale, and the reciprocal, in range.
struct FindGlobalScale {
  using Accumulator = AbsMax;

  GQ_FN void operator()(AbsMax& accumulator, f32 x) const { accumulator.add(x); }

  template <class Emit> GQ_FN void report(const AbsMax& accumulator, Emit emit) const {
    emit(maximum(divide(bounded(accumulator.high), 448.0f * 6), 0x1p-120f));
  }
};

template <> constexpr Needs kNeeds<FindGlobalScale> = kNeeds<AbsMax>;

// The outermost code may stand for a little more than float16 holds, though its input did not.
template <class Float> GQ_FN f32 kept_finite(f32 value) {
  return kSame<Float, f16> ? clamp(value, -65504.0f, 65504.0f) : value;
}

// Gives codes, or if `Restored` is a float type, the values that they stand for.
template <class Code, class Rule, bool kSearches, class Restored> struct BlockQuantize {
  static constexpr bool kRestores = !kSame<Restored, Nothing>;
  using BlockStats = typename Rule::Stats;
  decltype(Rule::template choose<Code>({}, 0, 0)) scaling;
  f32 error_unit;
  i32 margin;

  BlockQuantize() = default;
  GQ_FN BlockQuantize(f32 low, f32 high) : BlockQuantize(BlockStats(low, high), 1, 1, 1) {}

  // Errors are counted in whole units, so that their sums do not depend on the order, and every
  // backend chooses alike. A candidate must win by more than that rounding could hide.
  GQ_FN BlockQuantize(BlockStats stats, f32 global, f32 units, i32 margin, i32 candidate = 0)
      : scaling(Rule::template choose<Code>(stats, global, candidate)),
        error_unit(divide(units, maximum(stats.magnitude(), 0x1p-100f))),
        margin(candidate ? margin : 0) {}

  GQ_FN i32 handicap() const { return margin; }

  GQ_FN auto encode(f32 x) const {
    const f32 steps = scaling.by_scale(x);
    if constexpr (kSame<Code, u4>) {
      // Unlike ONNX, compressed-tensors adds the zero point before it rounds.
      return round_between((steps == steps ? steps : 0) + scaling.zero_point, -8, 7) + 8;
    } else {
      return Unrounded<Code>{steps};
    }
  }

  GQ_FN f32 restore(f32 x) const {
    if constexpr (kIsFloatCode<Code>) {
      return Code::decode(encode(x)) * scaling.scale;
    } else {
      // The product is a zero that g++ cannot see, which keeps it from leaving a -0.
      const f32 offset = kSame<Code, u4> ? -8 - scaling.zero_point : scaling.scale * 0.0f;
      return (f32(i32(encode(x))) + offset) * scaling.scale;
    }
  }

  GQ_FN auto operator()(f32 x) const {
    if constexpr (kRestores) return x == x ? kept_finite<Restored>(restore(x)) : x;
    else return encode(x);
  }

  // NaN and infinities count for nothing.
  GQ_FN i32 squared_error(f32 x) const {
    const f32 error = (restore(x) - x) * error_unit, square = error * error;
    return i32(square < 0x1p31f ? square : 0.0f);
  }

  template <class Emit> GQ_FN void report([[maybe_unused]] Emit emit) const {
    [[maybe_unused]] const auto stored = typename Rule::Stored::Bits(scaling.stored);
    if constexpr (kRestores) return;
    else if constexpr (kSame<Code, u4>) emit(stored, u8(i32(scaling.zero_point) + 8));
    else emit(stored);
  }
};

template <class Code, class Rule, class Restored>
constexpr int kCandidates<BlockQuantize<Code, Rule, true, Restored>> = Rule::kCandidates;

template <class Code, class Scale, class Restored> struct BlockDequantize : AffineDequantize<Code> {
  BlockDequantize() = default;
  GQ_FN BlockDequantize(u32 stored, i32 zero_point, f32 global)
      : AffineDequantize<Code>(global * StoredScale<Scale>::decode(stored), zero_point) {}

  GQ_FN f32 operator()(i32 code) const {
    return kept_finite<Restored>(AffineDequantize<Code>::operator()(code));
  }
};

template <class Scale, class Restored>
constexpr bool kStartsHigh<BlockDequantize<nf4, Scale, Restored>> = true;
template <class Rule, bool kSearches>
constexpr bool kStartsHigh<BlockQuantize<nf4, Rule, kSearches, Nothing>> = true;

}  // namespace gq
