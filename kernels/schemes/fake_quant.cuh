// tf.quantization.fake_quant_with_min_max_*, and their gradients.
#pragma once
#include "range.cuh"

namespace gq {

// The range, shifted so that zero falls on a code. A step of 0 switches quantization off.
struct NudgedRange {
  f32 low, high, step, scale;

  NudgedRange() = default;
  GQ_FN NudgedRange(Range range, i32 bits, i32 narrow_range) {
    const f32 lowest = f32(narrow_range), highest = f32((1 << bits) - 1);
    const f32 width = range.valid_if(range.low <= range.high && range.has_finite_width()).width();
    step = divide(width, highest - lowest);
    scale = divide(highest - lowest, width);
    const f32 zero = round_away(clamp(lowest - divide(range.low, step), lowest, highest));
    low = (lowest - zero) * step;
    high = (highest - zero) * step;
  }
};

// TensorFlow's fake_quant_with_min_max_vars divides by the step. Its `args` and per-channel forms
// multiply by the scale.
template <bool kDivides> struct FakeQuant {
  NudgedRange range;
  f32 zero;
  DivideBy by_step;

  FakeQuant() = default;
  GQ_FN FakeQuant(f32 low, f32 high, i32 bits, i32 narrow_range)
      : range({low, high}, bits, narrow_range),
        zero(round_up(-range.low * range.scale)),
        by_step{range.step} {}

  GQ_FN f32 operator()(f32 x) const {
    const f32 above_low = clamp(x, range.low, range.high) - range.low;
    const f32 steps = kDivides ? by_step(above_low) : above_low * range.scale;
    const f32 y = round_up(steps - zero) * range.step;
    return range.step == 0 ? 0.0f : y;
  }
};

// Masks are factors, not selections, as in TensorFlow: a masked infinite gradient gives NaN.
struct FakeQuantGradient {
  f32 low, high, masked;

  FakeQuantGradient() = default;
  GQ_FN FakeQuantGradient(f32 given_low, f32 given_high, i32 bits, i32 narrow_range) {
    const NudgedRange range({given_low, given_high}, bits, narrow_range);
    low = range.low, high = range.high;
    masked = range.step == 0 ? 1.0f : range.step * 0.0f;  // NaN for a faulty range.
  }

  GQ_FN f32 keep_if(bool kept, f32 gradient) const {
    return flush(gradient) * (kept ? 1.0f : masked);
  }

  GQ_FN f32 operator()(f32 x, f32 gradient) const {
    return keep_if((low <= x) & (x <= high), gradient);
  }
};

// Also sums, in float64, the gradient that falls on each bound.
struct FakeQuantRangeGradient {
  struct Accumulator {
    f64 below = 0, above = 0;

    GQ_FN void merge(const Accumulator& other) { below += other.below, above += other.above; }
  };
  FakeQuantGradient mask;

  FakeQuantRangeGradient() = default;
  GQ_FN FakeQuantRangeGradient(f32 low, f32 high, i32 bits, i32 narrow_range)
      : mask(low, high, bits, narrow_range) {}

  GQ_FN f32 operator()(Accumulator& accumulator, f32 x, f32 gradient) const {
    accumulator.below += mask.keep_if(x < mask.low, gradient);
    accumulator.above += mask.keep_if(x > mask.high, gradient);
    return mask(x, gradient);
  }

  template <class Emit> GQ_FN void report(const Accumulator& accumulator, Emit emit) const {
    const auto finish = [&](f64 sum) { return mask.masked == 1 ? 0.0f : f32(sum) + mask.masked; };
    emit(finish(accumulator.below), finish(accumulator.above));
  }
};

}  // namespace gq
