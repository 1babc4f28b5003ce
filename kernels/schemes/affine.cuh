// Scale and zero-point quantization, as ONNX and LiteRT define it.
#pragma once
#include "../small_floats.cuh"
#include "min_max.cuh"
#include "nibbles.cuh"

namespace gq {

// A scale may be negative, as in ONNX Runtime's 4-bit weights. Those also give a block of zeros the
// scale 0, which can be multiplied by, but not divided by.
GQ_FN f32 nan_unless(bool valid, f32 scale) {
  return valid && is_finite(scale) ? scale : not_a_number();
}

// FP8 and 32-bit codes have no zero point but 0. Another makes the slice faulty.
template <class Code> GQ_FN bool holds_zero_point(i32 zero_point) {
  if constexpr (kIsFloatCode<Code> || kSame<Code, i32>) return zero_point == 0;
  else return Codes<Code>::kLowest <= zero_point && zero_point <= Codes<Code>::kHighest;
}

// A zero point, read from an array of any type. A float that is not whole becomes a value that no
// code type accepts.
struct ZeroPoint {
  i32 value;

  template <class Integer> GQ_FN ZeroPoint(Integer given) : value(given) {}
  GQ_FN ZeroPoint(f32 given)
      : value(absolute(given) < 0x1p24f && given == truncate(given) ? i32(given)
                                                                    : Codes<i32>::kLowest) {}

  GQ_FN operator i32() const { return value; }
};

struct TimesReciprocal {
  f32 reciprocal;

  TimesReciprocal() = default;
  GQ_FN explicit TimesReciprocal(f32 divisor) : reciprocal(divide(1.0f, divisor)) {}

  GQ_FN f32 operator()(f32 x) const { return x * reciprocal; }
};

// torch.quantize_per_tensor's way: the zero point joins the product in a fused multiply-add.
struct FusedReciprocal : TimesReciprocal {
  using TimesReciprocal::TimesReciprocal;
};

// NaN becomes the zero point, except in FP8, which keeps it.
template <class Code, class Division, Ties kTies> struct AffineQuantize {
  Division by_scale;
  i32 zero_point;

  AffineQuantize() = default;
  GQ_FN AffineQuantize(f32 scale, ZeroPoint zero)
      : by_scale{nan_unless(holds_zero_point<Code>(zero) && scale != 0, scale)},
        zero_point(holds_zero_point<Code>(zero) ? zero.value : 0) {}

  // What is rounded to give the code's distance from the zero point.
  GQ_FN f32 steps_of(f32 x) const {
    if constexpr (kSame<Division, FusedReciprocal>) {
      return round_even(GQ_MATH(fmaf)(x, by_scale.reciprocal, f32(zero_point))) - f32(zero_point);
    } else {
      return by_scale(x);
    }
  }

  GQ_FN auto operator()(f32 x) const {
    const f32 steps = steps_of(x);
    if constexpr (kIsFloatCode<Code>) return Unrounded<Code>{steps};
    else return Unrounded<Code, true>{kTies == Ties::kAway ? round_away(steps) : steps, zero_point};
  }
};

template <class Code> struct AffineDequantize {
  f32 scale;
  i32 zero_point;

  AffineDequantize() = default;
  GQ_FN AffineDequantize(f32 given, ZeroPoint zero)
      : scale(nan_unless(holds_zero_point<Code>(zero), given)),
        zero_point(holds_zero_point<Code>(zero) ? zero.value : 0) {}

  GQ_FN f32 operator()(i32 code) const {
    if constexpr (kIsFloatCode<Code>) return Code::decode(code) * scale;
    else if constexpr (kSame<Code, i4>) return f32(((code & 15) ^ 8) - 8 - zero_point) * scale;
    else return f32(code - zero_point) * scale;
  }
};

// Quantizes and dequantizes, with the code never leaving its register.
template <class Code, class Division, Ties kTies> struct AffineFakeQuantize {
  AffineQuantize<Code, Division, kTies> quantize;
  f32 scale;
  f32 zero;  // NaN for a faulty slice.

  AffineFakeQuantize() = default;
  GQ_FN AffineFakeQuantize(f32 given, ZeroPoint zero_point)
      : quantize(given, zero_point),
        scale(nan_unless(holds_zero_point<Code>(zero_point) && given != 0, given)),
        zero(absolute(scale) * 0.0f) {}

  // The result, in steps from zero. g++ skips the conversion to an integer and back, and so keeps
  // a -0, unless it has to add a zero whose value it cannot see.
  GQ_FN f32 rounded(f32 x) const {
    if constexpr (kIsFloatCode<Code>) return Code::decode(quantize(x));
    else return f32(quantize(x) - quantize.zero_point) + zero;
  }

  // An integer code cannot hold NaN, but hiding it would hide a model that has diverged.
  GQ_FN f32 operator()(f32 x) const { return x == x ? rounded(x) * scale : x; }
};

// Passes the gradient where the code does not saturate.
template <class Code, class Division, Ties kTies> struct AffineFakeQuantizeGradient {
  AffineFakeQuantize<Code, Division, kTies> forward;

  AffineFakeQuantizeGradient() = default;
  GQ_FN AffineFakeQuantizeGradient(f32 scale, ZeroPoint zero) : forward(scale, zero) {}

  GQ_FN bool is_inside(f32 x) const {
    const f32 steps = forward.quantize.steps_of(x);
    const f32 whole = kTies == Ties::kEven ? round_even(steps) : round_away(steps);
    if constexpr (kIsFloatCode<Code>) return absolute(steps) <= Code::kHighest;
    else return forward.rounded(x) == whole;
  }

  GQ_FN f32 operator()(f32 x, f32 gradient) const {
    return is_inside(x) ? flush(gradient) : forward.zero;
  }
};

// Also sums, in float64, the gradient of the scale. That is the rounding error in steps, or where
// the code saturates, the code itself: the estimator of Esser et al., "Learned Step Size
// Quantization" (2020).
template <class Code, class Division, Ties kTies> struct AffineScaleGradient {
  struct Accumulator {
    f64 sum = 0;

    GQ_FN void merge(const Accumulator& other) { sum += other.sum; }
  };
  AffineFakeQuantizeGradient<Code, Division, kTies> mask;

  AffineScaleGradient() = default;
  GQ_FN AffineScaleGradient(f32 scale, ZeroPoint zero) : mask(scale, zero) {}

  GQ_FN f32 operator()(Accumulator& accumulator, f32 x, f32 gradient) const {
    const f32 steps = mask.forward.quantize.by_scale(x);
    // DivideBy is inexact for the tiniest quotients, which are far too small to matter here.
    const bool counts = mask.is_inside(x) & (absolute(steps) >= 0x1p-64f);
    accumulator.sum += gradient * (mask.forward.rounded(x) - (counts ? steps : 0.0f));
    return mask(x, gradient);
  }

  template <class Emit> GQ_FN void report(const Accumulator& accumulator, Emit emit) const {
    emit(f32(accumulator.sum) + mask.forward.zero);
  }
};

// The finite values of a slice, and zero. A symmetric scheme needs only their largest magnitude.
struct AbsMax {
  f32 high = 0;

  AbsMax() = default;
  GQ_FN AbsMax(f32 low, f32 high) : high(maximum(-low, high)) {}

  GQ_FN void add(f32 x) { high = greater_number(high, absolute(nan_if_infinite(x))); }
  GQ_FN void merge(const AbsMax& other) { high = greater_number(high, other.high); }
  GQ_FN f32 magnitude() const { return high; }
};

struct MinMaxWithZero : MinMax<f32> {
  GQ_FN MinMaxWithZero() { low = high = 0; }
  GQ_FN MinMaxWithZero(f32 least, f32 greatest) : MinMaxWithZero() { include(least, greatest); }

  GQ_FN void add(f32 x) { MinMax::add(nan_if_infinite(x)); }
  GQ_FN f32 magnitude() const { return maximum(-low, high); }
};

template <> constexpr Needs kNeeds<AbsMax> = Needs::kFiniteMagnitude;
template <> constexpr Needs kNeeds<MinMaxWithZero> = Needs::kFiniteExtremes;

// Chooses the scale and zero point that suit the slice's own values, and reports them.
template <class Code, class StoredZero, class Values> struct DynamicQuantize {
  using BlockStats = Values;
  f32 scale;
  AffineQuantize<Code, DivideBy, Ties::kEven> quantize;

  DynamicQuantize() = default;
  GQ_FN DynamicQuantize(f32 low, f32 high) : DynamicQuantize(BlockStats(low, high)) {}

  GQ_FN explicit DynamicQuantize(AbsMax abs_max)
      : scale(one_if_zero(divide(abs_max.high, f32(Codes<Code>::kHighest)))), quantize(scale, 0) {}

  GQ_FN explicit DynamicQuantize(MinMaxWithZero range) {
    constexpr f32 kSteps = Codes<Code>::kSteps;
    const f32 width = range.high - range.low;
    scale = one_if_zero(is_finite(width) ? divide(width, kSteps)
                                         : divide(range.high, kSteps) - divide(range.low, kSteps));
    quantize = {scale,
                to_code<Code, Ties::kEven>(f32(Codes<Code>::kLowest) - divide(range.low, scale))};
  }

  static GQ_FN f32 one_if_zero(f32 scale) { return scale == 0 ? 1 : scale; }

  GQ_FN auto operator()(f32 x) const {
    if constexpr (kSame<Values, AbsMax>) return Unrounded<Code>{quantize.steps_of(x)};
    else return quantize(x);
  }

  template <class Emit> GQ_FN void report(Emit emit) const {
    emit(scale, StoredZero(quantize.zero_point));
  }
};

}  // namespace gq
