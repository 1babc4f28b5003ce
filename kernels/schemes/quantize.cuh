// The three modes of tf.quantization.quantize.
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

template <class Code>
struct QuantizeMinCombined {
  Range range;
  f32 scale;

  QuantizeMinCombined() = default;
  GQ_FN QuantizeMinCombined(f32 low, f32 high, f32 minimum_width) {
    range = stretch({low, high}, minimum_width);
    range = range.valid_if(range.has_finite_width());
    scale = steps_per_unit<Code>(range.width());
  }

  GQ_FN i32 operator()(f32 x) const {
    const f32 steps = (clamp(x, range.low, range.high) - range.low) * scale;
    if constexpr (Codes<Code>::kSigned) {
      return to_code<Code, Ties::kAway>(steps + f32(Codes<Code>::kLowest));
    } else {
      return to_code<Code, Ties::kUp>(steps);
    }
  }

  template <class Emit> GQ_FN void report(Emit emit) const { emit(range.low, range.high); }
};

template <class Code>
struct QuantizeMinFirst {
  Range range;
  f32 scale, offset;

  QuantizeMinFirst() = default;
  GQ_FN QuantizeMinFirst(f32 low, f32 high, f32 minimum_width)
      : QuantizeMinFirst(stretch({low, high}, minimum_width)) {}

  // Requantization takes its range as it comes.
  GQ_FN explicit QuantizeMinFirst(Range exact) : range(exact.valid_if(exact.has_finite_width())) {
    scale = range.low == range.high ? 0.0f : steps_per_unit<Code>(range.width());
    // A scale that overflowed must saturate the codes, not make the offset 0 * inf.
    const f32 first_step = range.low == 0 ? 0.0f : round_away(range.low * scale);
    offset = first_step - f32(Codes<Code>::kLowest);
  }

  GQ_FN i32 operator()(f32 x) const {
    // The difference is whole already, so any rounding will do, and this one is free.
    return to_code<Code, Ties::kEven>(round_away(x * scale) - offset);
  }

  template <class Emit> GQ_FN void report(Emit emit) const { emit(range.low, range.high); }
};

template <class Code, Ties kTies>
struct QuantizeScaled {
  Range range;
  f32 scale;

  QuantizeScaled() = default;
  GQ_FN QuantizeScaled(f32 low, f32 high, f32 minimum_width, i32 narrow_range) {
    const Range wanted = stretch({low, high}, minimum_width);
    const f32 lowest = f32(Codes<Code>::kLowest + narrow_range);
    const f32 highest = f32(Codes<Code>::kHighest);
    scale = minimum(fit(lowest, wanted.low), fit(highest, wanted.high));
    if (!wanted.has_finite_ends()) scale = not_a_number();
    range = {lowest / scale, highest / scale};
  }

  GQ_FN i32 operator()(f32 x) const {
    return to_code<Code, kTies>(clamp(x, range.low, range.high) * scale);
  }

  template <class Emit> GQ_FN void report(Emit emit) const { emit(range.low, range.high); }
};

}  // namespace gq
