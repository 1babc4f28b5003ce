// Histogram bins from a float's sign, exponent and seven leading mantissa bits. They need no range,
// so counts depend neither on the order of batches nor on an outlier.
#pragma once
#include "../arithmetic.cuh"

namespace gq {

// A scheme for a histogram gives each element a key, as cheaply as it can. A traversal counts the
// keys, and only then asks for their bins. Most data has keys in only a few groups.
struct LeadingBits {
  static constexpr i32 kKeys = 1 << 16, kGroupSize = 1 << 7;
  static constexpr i32 kSkipped = -1;

  GQ_FN i32 operator()(f32 x) const { return bit_cast<u32>(x) >> 16; }

  // The sign goes last. Subnormals count as zero.
  static GQ_FN i32 bin_of(i32 key) {
    const i32 bin = (key << 1 & 0xfffe) | key >> 15;
    return bin < 1 << 8 ? 0 : bin < 255 << 8 ? bin : kSkipped;
  }
};

}  // namespace gq
