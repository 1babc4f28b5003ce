// tf.quantization.quantize_and_dequantize, in float32 or float64, and its gradient.
#pragma once
#include "range.cuh"

namespace gq {

template <class Real, Ties kTies> struct QuantizeAndDequantize {
  Real floor, ceiling, scale, step;
  Real bias;  // -0 leaves every result as it is; +0 clears the sign of a zero.

  QuantizeAndDequantize() = default;
  GQ_FN QuantizeAndDequantize(Real low, Real high, i32 bits, i32 is_signed, i32 narrow_range,
                              i32 range_given) {
    const Real lowest = Real(is_signed ? -(1LL << (bits - 1)) + narrow_range : 0);
    const Real highest = Real((1LL << (bits - is_signed)) - 1);
    const Real low_scale = fit(lowest, low), high_scale = fit(highest, high);
    const bool low_decides = low_scale < high_scale;
    const Real code = low_decides ? lowest : highest;
    scale = minimum(low_decides ? low_scale : high_scale, kLargest<Real>);
    step = divide(low_decides ? low : high, code);
    floor = range_given ? (low_decides ? low : lowest * step) : -Real(infinity());
    ceiling = range_given ? (low_decides ? highest * step : high) : Real(infinity());
    bias = -Real(0);

    const bool either_fits = lowest * low > 0 || highest * high > 0;
    if (code == 0 || !(range_given || either_fits)) floor = ceiling = scale = step = bias = 0;
    if (range_given && !(low <= high && is_finite(low) && is_finite(high))) bias = not_a_number();
  }

  GQ_FN Real operator()(Real x) const {
    const Real steps = clamp(x, floor, ceiling) * scale;
    return (kTies == Ties::kEven ? round_even(steps) : round_up(steps)) * step + bias;
  }
};

// A product, not a selection, as in TensorFlow: a masked infinite gradient gives NaN.
template <class Real> struct QuantizeAndDequantizeGradient {
  Real low, high, masked;

  QuantizeAndDequantizeGradient() = default;
  GQ_FN QuantizeAndDequantizeGradient(Real low, Real high) : low(low), high(high), masked(0) {
    if (!is_finite(low) || !is_finite(high)) this->low = masked = not_a_number();
  }

  GQ_FN Real operator()(Real x, Real gradient) const {
    return flush(gradient) * ((low <= x) & (x <= high) ? Real(1) : masked);
  }

  // The bounds get no gradient.
  template <class Emit> GQ_FN void report(Emit emit) const { emit(masked, masked); }
};

}  // namespace gq
