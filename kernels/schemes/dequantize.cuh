// The three modes of tf.quantization.dequantize. The range is used as given, even if inverted.
#pragma once
#include "range.cuh"

namespace gq {

template <class Code> struct DequantizeMinCombined {
  f32 low, step;

  DequantizeMinCombined() = default;
  GQ_FN DequantizeMinCombined(f32 low, f32 high) : low(low) {
    const Range range{low, high};
    step = divide(range.valid_if(range.has_finite_width()).width(), f32(Codes<Code>::kSteps));
  }

  GQ_FN f32 operator()(i32 code) const {
    return (f32(code) - f32(Codes<Code>::kLowest)) * step + low;
  }
};

template <class Code> struct DequantizeMinFirst {
  f32 origin, step;

  DequantizeMinFirst() = default;
  GQ_FN DequantizeMinFirst(f32 low, f32 high) {
    const Range range{low, high};
    step = step_size<Code>(range.valid_if(range.has_finite_width()).width());
    origin = snap(low, step) - f32(Codes<Code>::kLowest) * step;
  }

  GQ_FN f32 operator()(i32 code) const { return origin + f32(code) * step; }
};

template <class Code> struct DequantizeScaled {
  f32 step;

  DequantizeScaled() = default;
  GQ_FN DequantizeScaled(f32 low, f32 high, i32 narrow_range) {
    step = divide(high, f32(Codes<Code>::kHighest));
    if constexpr (Codes<Code>::kSigned) {
      step = maximum(divide(low, f32(Codes<Code>::kLowest + narrow_range)), step);
    }
    if (!Range{low, high}.has_finite_ends()) step = not_a_number();
  }

  GQ_FN f32 operator()(i32 code) const { return f32(code) * step; }
};

}  // namespace gq
