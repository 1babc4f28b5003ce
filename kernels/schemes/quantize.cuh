// The three modes of tf.quantization.quantize.
//
// TensorFlow clamps x to the range. Every step after that is monotonic, so we clamp the code to the
// codes of the range's ends instead, which saturates it at no further cost.
#pragma once
#include "range.cuh"

namespace gq {

// The requested range, stretched to hold zero and to be `minimum_width` wide relative to its ends.
GQ_FN Range stretch(Range requested, f32 minimum_width) {
  const f32 magnitude = maximum(1.0f, maximum(absolute(requested.low), absolute(requested.high)));
  const f32 low = at_most_zero(requested.low);
  const f32 high = maximum(0.0f, maximum(requested.high, low + magnitude * minimum_width));
  const Range range{low, high};
  return range.valid_if(requested.low <= requested.high && range.has_finite_ends());
}

template <class Code> struct QuantizeMinCombined {
  static constexpr Ties kTies = Codes<Code>::kSigned ? Ties::kAway : Ties::kUp;
  Range range;
  f32 scale;
  Saturation codes;

  QuantizeMinCombined() = default;
  GQ_FN QuantizeMinCombined(f32 low, f32 high, f32 minimum_width) {
    range = stretch({low, high}, minimum_width);
    range = range.valid_if(range.has_finite_width());
    scale = steps_per_unit<Code>(range.width());
    codes = {to_code<Code, kTies>(steps(range.low)), to_code<Code, kTies>(steps(range.high))};
  }

  GQ_FN f32 steps(f32 x) const { return (x - range.low) * scale - f32(-i64(Codes<Code>::kLowest)); }
  GQ_FN i32 operator()(f32 x) const { return codes.round<kTies>(steps(x)); }

  template <class Emit> GQ_FN void report(Emit emit) const { emit(range.low, range.high); }
};

template <class Code> struct QuantizeMinFirst {
  Range range;
  f32 scale, offset;
  Saturation codes;

  QuantizeMinFirst() = default;
  GQ_FN QuantizeMinFirst(f32 low, f32 high, f32 minimum_width)
      : QuantizeMinFirst(stretch({low, high}, minimum_width)) {}

  // Requantization takes its range as it comes.
  GQ_FN explicit QuantizeMinFirst(Range exact) : range(exact.valid_if(exact.has_finite_width())) {
    scale = range.low == range.high ? 0.0f : steps_per_unit<Code>(range.width());
    // A scale that overflowed must saturate the codes, not make the offset 0 * inf.
    const f32 first_step = range.low == 0 ? 0.0f : round_away(range.low * scale);
    offset = first_step - f32(Codes<Code>::kLowest);
    codes = {Codes<Code>::kLowest, Codes<Code>::kCap};
  }

  GQ_FN i32 operator()(f32 x) const {
    return codes.round<Ties::kNone>(round_away(x * scale) - offset);
  }

  template <class Emit> GQ_FN void report(Emit emit) const { emit(range.low, range.high); }
};

template <class Code, Ties kTies> struct QuantizeScaled {
  Range range;
  f32 scale;
  Saturation codes;

  QuantizeScaled() = default;
  GQ_FN QuantizeScaled(f32 low, f32 high, f32 minimum_width, i32 narrow_range) {
    const Range wanted = stretch({low, high}, minimum_width);
    const f32 lowest = f32(Codes<Code>::kLowest + narrow_range);
    const f32 highest = f32(Codes<Code>::kHighest);
    scale = minimum(fit(lowest, wanted.low), fit(highest, wanted.high));
    if (!wanted.has_finite_ends()) scale = not_a_number();
    range = {divide(lowest, scale), divide(highest, scale)};
    codes = {to_code<Code, kTies>(range.low * scale), to_code<Code, kTies>(range.high * scale)};
  }

  GQ_FN i32 operator()(f32 x) const {
    const i32 code = codes.round<kTies>(x * scale);
    // A narrow unsigned range starts at code 1, but NaN is still 0.
    return Codes<Code>::kSigned || x == x ? code : 0;
  }

  template <class Emit> GQ_FN void report(Emit emit) const { emit(range.low, range.high); }
};

}  // namespace gq
