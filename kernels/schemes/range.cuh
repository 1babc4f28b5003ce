// What the range-based schemes share. A faulty range turns into NaN, which the arithmetic then
// carries to the reported range, to float outputs and, as code 0, to codes.
#pragma once
#include "../arithmetic.cuh"

namespace gq {

struct Range {
  f32 low, high;

  GQ_FN f32 width() const { return high - low; }
  GQ_FN bool has_finite_ends() const { return is_finite(low) && is_finite(high); }
  GQ_FN bool has_finite_width() const { return is_finite(width()); }
  GQ_FN Range valid_if(bool valid) const {
    return valid ? *this : Range{not_a_number(), not_a_number()};
  }
};

// minimum(0, v), on the bits. NVRTC makes the float form one instruction, which gives -0 for -0,
// and version 12.9 then drops any arithmetic that would restore +0.
GQ_FN f32 at_most_zero(f32 v) {
  constexpr u32 kMinusZero = 0x80000000, kMinusInfinity = 0xff800000;
  const u32 bits = bit_cast<u32>(flush(v));
  return bit_cast<f32>(kMinusZero < bits && bits <= kMinusInfinity ? bits : 0u);
}

// The scale that takes `bound` to `code`, if both lie on the same side of zero.
template <class Real> GQ_FN Real fit(Real code, Real bound) {
  return code * bound > 0 ? divide(code, bound) : kLargest<Real>;
}

// TensorFlow divides by and into the step count in float64. While the count fits a float32, a
// float32 division gives the same bits, and spares GeForce cards their slow float64.
template <class Code> GQ_FN f32 steps_per_unit(f32 width) {
  if constexpr (sizeof(Code) < 4) return divide(f32(Codes<Code>::kSteps), width);
  else return f32(divide(f64(Codes<Code>::kSteps), f64(width)));
}

template <class Code> GQ_FN f32 step_size(f32 width) {
  if constexpr (sizeof(Code) < 4) return divide(width, f32(Codes<Code>::kSteps));
  else return f32(divide(f64(width), f64(Codes<Code>::kSteps)));
}

// The multiple of `step` nearest to `low`, so that zero gets a code of its own.
GQ_FN f32 snap(f32 low, f32 step) { return step == 0 ? low : round_away(divide(low, step)) * step; }

}  // namespace gq
