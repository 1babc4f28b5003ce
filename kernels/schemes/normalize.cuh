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

// True divisions: multiplying by reciprocals changes 55 of the 256 codes of a typical model.
template <class Quantize> struct Normalize : Quantize {
  f32 divisor, mean, deviation;

  Normalize() = default;
  GQ_FN Normalize(f32 divisor, f32 mean, f32 deviation, f32 scale, i32 zero_point)
      : Quantize(scale, zero_point), divisor(divisor), mean(mean), deviation(deviation) {}

  GQ_FN auto operator()(f32 pixel) const {
    return Quantize::operator()(divide(divide(pixel, divisor) - mean, deviation));
  }
};

}  // namespace gq
