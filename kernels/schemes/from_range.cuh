// The scale and zero point that the LiteRT converter gives a range. Its mix of precisions matters.
#pragma once
#include "../small_floats.cuh"

namespace gq {

struct Affine {
  f32 scale;
  f32 signed_zero_point;
};

template <class Code> struct FromCalibration {
  static GQ_FN Affine convert(f64 low, f64 high) {
    low = minimum(low, 0.0), high = maximum(high, 0.0);
    if constexpr (sizeof(Code) == 2) {
      const f32 scale = divide(f32(maximum(-low, high)), 32767.0f);
      return {scale == 0 ? divide(1e-6f, 32767.0f) : scale, 0};
    } else {
      if (high - low < 1e-6) low -= 1e-6, high += 1e-6;
      const f32 scale = divide(f32(high) - f32(low), 255.0f);
      return {scale, round_away(f32(-128 - divide(low, f64(scale))))};
    }
  }
};

template <class Code> struct FromFakeQuant {
  static GQ_FN Affine convert(f64 low, f64 high) {
    if (high - low < 1e-6) low = minimum(low, -5e-7), high = maximum(high, 5e-7);
    const f64 scale = divide(high - low, 255.0);
    return {f32(scale), f32(clamp(round_up(divide(-low, scale)), 0.0, 255.0) - 128)};
  }
};

// The scale that DynamicQuantize chooses for a symmetric code.
template <class Code> struct FromMagnitude {
  static GQ_FN Affine convert(f32 low, f32 high) {
    const f32 scale = divide(maximum(-low, high), f32(Codes<Code>::kHighest));
    return {scale == 0 ? 1 : scale, 0};
  }
};

// An elementwise map from the two bounds to one of the two results.
template <class Code, template <class> class Source, bool kGivesScale> struct FromRange {
  GQ_FN auto operator()(f32 low, f32 high) const {
    const Affine affine = Source<Code>::convert(flush(low), flush(high));
    const bool valid = flush(low) <= flush(high) && is_finite(high - low);
    if constexpr (kGivesScale) {
      return valid ? affine.scale : not_a_number();
    } else if constexpr (kIsFloatCode<Code>) {
      return 0;
    } else {
      const f32 zero_point = affine.signed_zero_point + (Codes<Code>::kSigned ? 0 : 128);
      return to_code<Code, Ties::kEven>(valid ? zero_point : 0.0f);
    }
  }
};

}  // namespace gq
