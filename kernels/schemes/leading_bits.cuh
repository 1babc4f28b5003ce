// Histogram bins from a float's sign, exponent and seven leading mantissa bits. They need no range,
// so counts depend neither on the order of batches nor on an outlier.
#pragma once
#include "../arithmetic.cuh"

namespace gq {

// A scheme for a histogram gives each element a bin, or kSkipped. It tells the traversal which bin
// is likely to be crowded, and which window of bins is worth keeping close at hand.
struct LeadingBits {
  static constexpr i32 kSkipped = -1;
  static constexpr i32 kCrowded = 0;
  // 2^-24 to 2^16, which holds every float16.
  static constexpr i32 kWindowStart = (127 - 24) << 8, kWindowSize = 40 << 8;

  // The sign goes last, so that one window holds both signs.
  GQ_FN i32 operator()(f32 x) const {
    const u32 bits = bit_cast<u32>(x);
    const i32 bin = (bits >> 15 & 0xfffe) | bits >> 31;
    return bin < 1 << 8 ? kCrowded : bin < 255 << 8 ? bin : kSkipped;
  }
};

}  // namespace gq
