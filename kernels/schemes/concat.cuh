// tf.quantization.quantized_concat.
#pragma once
#include "dequantize.cuh"
#include "quantize.cuh"

namespace gq {

// The range that covers two others. It only reports, and serves ranges that are on the GPU.
struct RangeUnion {
  Range range;

  RangeUnion() = default;
  GQ_FN RangeUnion(f32 low, f32 high, f32 other_low, f32 other_high) {
    const bool valid = Range{low, high}.has_finite_width() && is_finite(other_high - other_low);
    range = Range{minimum(low, other_low), maximum(high, other_high)}.valid_if(valid);
  }

  GQ_FN i32 operator()(i32 code) const { return code; }

  template <class Emit> GQ_FN void report(Emit emit) const { emit(range.low, range.high); }
};

// Moves one input's codes to the output's range, given the union of all the inputs' ranges.
template <class Code> struct Concat {
  DequantizeMinFirst<Code> decode;
  QuantizeMinFirst<Code> encode;
  f32 copies;

  static GQ_FN Range output_range(f32 low, f32 high) {
    low = at_most_zero(low);
    const f32 bound = maximum(absolute(high), absolute(low));
    return Codes<Code>::kSigned ? Range{-bound, bound} : Range{low, high};
  }

  Concat() = default;
  GQ_FN Concat(f32 low, f32 high, f32 union_low, f32 union_high)
      : decode(low, high),
        encode(output_range(union_low, union_high)),
        copies(low == encode.range.low && high == encode.range.high) {}

  GQ_FN i32 operator()(i32 code) const {
    const i32 moved = encode(decode(code));
    return copies != 0 ? code : moved;
  }

  template <class Emit> GQ_FN void report(Emit emit) const { encode.report(emit); }
};

}  // namespace gq
