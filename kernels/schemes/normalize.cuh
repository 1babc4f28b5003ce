// Image normalisation, then any scheme of a scale and a zero point.
#pragma once
#include "affine.cuh"

namespace gq {

// For a model that takes floats.
struct Unquantized {
  Unquantized() = default;
  GQ_FN Unquantized(f32, i32) {}

  GQ_FN f32 operator()(f32 x) const { return x; }
};

// Libraries either divide a pixel or multiply it by a reciprocal, and the two differ in 55 of the
// 256 codes of a typical model. So there is a factor and a divisor, of which one is 1.
template <class Quantize> struct Normalize : Quantize {
  f32 factor, divisor, mean, deviation;

  Normalize() = default;
  GQ_FN Normalize(f32 factor, f32 divisor, f32 mean, f32 deviation, f32 scale, i32 zero_point)
      : Quantize(scale, zero_point),
        factor(factor),
        divisor(divisor),
        mean(mean),
        deviation(deviation) {}

  GQ_FN auto operator()(f32 pixel) const {
    return Quantize::operator()(divide(divide(pixel * factor, divisor) - mean, deviation));
  }
};

}  // namespace gq
