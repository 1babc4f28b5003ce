// From codes in one range to codes in another.
#pragma once
#include "dequantize.cuh"
#include "min_max.cuh"
#include "quantize.cuh"

namespace gq {

// The qint32 code at the same place in the range: 65537 * 65535 is 2^32 - 1.
template <class Code> GQ_FN i32 to_qint32(i32 code) {
  if constexpr (sizeof(Code) == 4) return code;
  else return i32(u32(code - Codes<Code>::kLowest) * 65537u - 0x80000000u);
}

// The part of the input range that the codes occupy, extended down to zero.
template <class Code> struct RequantizationRange {
  using Accumulator = MinMax<i32>;
  Range input;

  RequantizationRange() = default;
  GQ_FN RequantizationRange(f32 low, f32 high) : input{low, high} {}

  GQ_FN void operator()(Accumulator& accumulator, i32 code) const { accumulator.add(code); }

  template <class Emit> GQ_FN void report(const Accumulator& accumulator, Emit emit) const {
    Range used{0, 0};
    if (!accumulator.is_empty())
      used = {at_most_zero(value_of(accumulator.low)), value_of(accumulator.high)};
    used = used.valid_if(input.has_finite_width());
    emit(used.low, used.high);
  }

  GQ_FN f32 value_of(i32 code) const {
    if (input.low == input.high) return input.low;
    const f64 step = f64(input.width()) * divide(0x1p32, 0x1p32 - 1) * 0x1p-32;
    const f64 steps = f64(f32(to_qint32<Code>(code))) + 0x1p31;
    return f32(f64(snap(input.low, f32(step))) + steps * step);
  }
};

GQ_FN bool can_be_requested(Range output) { return output.low <= 0 && output.low <= output.high; }

// TensorFlow's way to qint8: through a float, with MIN_FIRST on both sides.
template <class Code> struct RequantizeThroughFloat {
  DequantizeMinFirst<i32> decode;
  QuantizeMinFirst<i8> encode;

  RequantizeThroughFloat() = default;
  GQ_FN RequantizeThroughFloat(f32 input_low, f32 input_high, f32 low, f32 high)
      : decode(input_low, input_high),
        encode(Range{low, high}.valid_if(can_be_requested({low, high}) &&
                                         Range{input_low, input_high}.has_finite_width())) {}

  GQ_FN i32 operator()(i32 code) const { return encode(decode(to_qint32<Code>(code))); }

  template <class Emit> GQ_FN void report(Emit emit) const { encode.report(emit); }
};

// TensorFlow's way to quint8: (code * gain / 2^32 + offset) / 2^16 in integers. Its own product
// wraps; split in two words, ours cannot. A signed Output is the same code less 128.
template <class Code, class Output> struct RequantizeFixedPoint {
  Range range;
  i32 gain_high, gain_low;
  i32 offset_high;  // The offset is split in two, because a scheme's fields must be equally wide.
  u32 offset_low;
  i32 top_code;

  RequantizeFixedPoint() = default;
  GQ_FN RequantizeFixedPoint(f32 input_low, f32 input_high, f32 low, f32 high, i32 is_requested) {
    const Range input{input_low, input_high}, output{low, high};
    const f32 width = output.width();
    f64 gain = 0, centre = 0, origin = 0;
    if (width != 0) {
      gain = divide(255.0 * 65536 * f64(input.width()), f64(width));
      centre = (input.low + input.high) * 0.5f * divide(255.0f, width) * 65536.0f;
      origin = round_away(divide(65536 * (f64(output.low) * 255), f64(width)));
    }
    // Below 2^62 each, the terms cannot overflow their sum.
    const bool valid = input.has_finite_width() && output.has_finite_width() &&
                       absolute(gain) < 0x1p62 && absolute(centre) < 0x1p62 &&
                       (!is_requested || can_be_requested(output));
    range = output.valid_if(valid);
    const i64 whole_gain = valid ? i64(gain) : 0;
    const i64 offset = valid ? i64(centre) - i64(origin) + 32768 : -Codes<Output>::kLowest * 65536;
    gain_low = i32(whole_gain);
    gain_high = i32((whole_gain - gain_low) >> 32);
    offset_low = u32(offset);
    offset_high = i32(offset >> 32);
    top_code = finish(gain_high * (1LL << 31), gain_low >> 1);
  }

  GQ_FN i32 operator()(i32 code) const {
    // TensorFlow passes the code through a float32. The one result that no longer fits 32 bits is
    // handled apart, which keeps every multiplication 32 bits wide.
    const f32 rounded = f32(to_qint32<Code>(code));
    const i32 whole = i32(lesser_number(rounded, f32(Codes<i32>::kCap)));
    const i32 converted = finish(i64(whole) * gain_high, multiply_high(whole, gain_low));
    return rounded == 0x1p31f ? top_code : converted;
  }

  GQ_FN i32 finish(i64 high_product, i32 low_product) const {
    const i64 offset = i64(u64(u32(offset_high)) << 32 | offset_low);
    const i64 fixed = high_product + low_product + offset;
    const i32 overflow = i32(u64(fixed) >> 32), whole = i32(u32(fixed) >> 16);
    // Any high word outweighs the low one, and keeps its sign.
    return clamp(clamp(overflow, -1, 1) * 65536 + whole, 0, 255) + Codes<Output>::kLowest;
  }

  template <class Emit> GQ_FN void report(Emit emit) const { emit(range.low, range.high); }
};

}  // namespace gq
