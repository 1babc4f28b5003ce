// The two FP8 formats, as bytes. Encoding rounds to nearest even and saturates; NaN is 0x7f.
#pragma once
#include "arithmetic.cuh"

// Before sm_89, CUDA's conversion is a long routine in float64.
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 890
#define GQ_CONVERTS_FLOAT8
#include <cuda_fp8.h>
#endif

namespace gq {

template <int kMantissaBits> struct Float8 {
  static constexpr bool kIsE4m3 = kMantissaBits == 3;
  static constexpr f32 kHighest = kIsE4m3 ? 448 : 57344;

  static GQ_FN i32 encode(f32 v) {
#ifdef GQ_CONVERTS_FLOAT8
    const i32 code = __nv_cvt_float_to_fp8(v, __NV_SATFINITE, kIsE4m3 ? __NV_E4M3 : __NV_E5M2);
#else
    const i32 magnitude = minimum(bit_cast<i32>(v) & 0x7fffffff, bit_cast<i32>(f32(kHighest)));
    const i32 code = round_magnitude<kMantissaBits, kIsE4m3 ? 7 : 15>(magnitude) |
                     (bit_cast<u32>(v) >> 24 & 0x80);
#endif
    return v == v ? code : 0x7f;
  }

  // E5M2 is the upper half of a float16. E4M3 is one too, once its exponent has a fifth bit.
  static GQ_FN f32 decode(i32 code) {
    if constexpr (kIsE4m3) {
      const f32 value = widen(f16{u16((code & 0x80) << 8 | (code & 0x7f) << 7)}) * 256;
      return (code & 0x7f) == 0x7f ? not_a_number() : value;
    } else {
      return widen(f16{u16(code << 8)});
    }
  }
};

using e4m3 = Float8<3>;
using e5m2 = Float8<2>;

template <class Code> constexpr bool kIsFloat8 = kSame<Code, e4m3> || kSame<Code, e5m2>;

template <int kMantissaBits> struct Codes<Float8<kMantissaBits>> : Float8<kMantissaBits> {};

}  // namespace gq
