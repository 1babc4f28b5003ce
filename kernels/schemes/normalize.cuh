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

  GQ_FN auto quantized(f32 x) const { return Quantize::operator()(x); }

  GQ_FN auto operator()(f32 pixel) const {
    return quantized(divide(divide(pixel * factor, divisor) - mean, deviation));
  }
};

// The steps of transformers' processors, of which most use only some. NumPy's product is a double.
// That costs nothing, since this only fills the table of the 256 bytes.
template <class Quantize> struct RescaleAndNormalize : Quantize {
  f64 factor;
  f32 offset, mean, deviation, second_deviation;

  RescaleAndNormalize() = default;
  GQ_FN RescaleAndNormalize(f64 factor, f32 offset, f32 mean, f32 deviation, f32 second_deviation,
                            f32 scale, i32 zero_point)
      : Quantize(scale, zero_point),
        factor(factor),
        offset(offset),
        mean(mean),
        deviation(deviation),
        second_deviation(second_deviation) {}

  GQ_FN auto quantized(f32 x) const { return Quantize::operator()(x); }

  GQ_FN auto operator()(f32 pixel) const {
    return quantized(
        divide(divide(f32(pixel * factor) - offset - mean, deviation), second_deviation));
  }
};

}  // namespace gq
