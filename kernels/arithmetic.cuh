// Comparison, rounding and saturation. Every build flushes float32 subnormals and fuses nothing,
// so each operator in a scheme rounds exactly once.
#pragma once
#include "types.cuh"

#ifdef __CUDACC__
#define GQ_MATH(name) name
#else
#define GQ_MATH(name) __builtin_##name
#endif

namespace gq {

GQ_FN f32 infinity() { return bit_cast<f32>(0x7f800000); }
GQ_FN f32 not_a_number() { return bit_cast<f32>(0x7fc00000); }

template <class Real> constexpr Real kLargest = 0x1.fffffep127f;
template <> constexpr f64 kLargest<f64> = 0x1.fffffffffffffp1023;

// The first operand wins a tie or a NaN, so NaN and -0 survive a clamp, unlike with fminf.
template <class T> GQ_FN T minimum(T p, T q) { return q < p ? q : p; }
template <class T> GQ_FN T maximum(T p, T q) { return p < q ? q : p; }
template <class T> GQ_FN T clamp(T x, T low, T high) { return maximum(minimum(x, high), low); }

GQ_FN f32 absolute(f32 v) { return GQ_MATH(fabsf)(v); }
GQ_FN f64 absolute(f64 v) { return GQ_MATH(fabs)(v); }
template <class Real> GQ_FN bool is_finite(Real v) { return absolute(v) <= kLargest<Real>; }

GQ_FN f32 truncate(f32 v) { return GQ_MATH(truncf)(v); }
GQ_FN f64 truncate(f64 v) { return GQ_MATH(trunc)(v); }

// Adding the float just below one half makes truncation round ties away from zero, exactly.
// One half itself would carry 0.49999997 to 1.
GQ_FN f32 nudge_away(f32 v) { return v + GQ_MATH(copysignf)(0x1.fffffep-2f, v); }
GQ_FN f64 nudge_away(f64 v) { return v + GQ_MATH(copysign)(0x1.fffffffffffffp-2, v); }

template <class Real> GQ_FN Real round_away(Real v) { return truncate(nudge_away(v)); }
GQ_FN f32 round_even(f32 v) { return GQ_MATH(rintf)(v); }
GQ_FN f64 round_even(f64 v) { return GQ_MATH(rint)(v); }
// The addition rounds, as it does in TensorFlow: round_up(0.49999997f) is 1.
GQ_FN f32 round_up(f32 v) { return GQ_MATH(floorf)(v + 0.5f); }
GQ_FN f64 round_up(f64 v) { return GQ_MATH(floor)(v + 0.5); }

enum class Ties { kAway, kEven, kUp };

template <class Code>
struct Codes {
  static constexpr bool kSigned = Code(-1) < 0;
  static constexpr i64 kSteps = (1LL << 8 * sizeof(Code)) - 1;
  static constexpr i32 kLowest = kSigned ? -(kSteps + 1) / 2 : 0;
  static constexpr i32 kHighest = kLowest + kSteps;
  // The highest code that a float32 holds.
  static constexpr i32 kCap = sizeof(Code) < 4 ? kHighest : 2147483520;
};

// Truncates and saturates. NaN becomes 0.
template <class Code>
GQ_FN i32 saturate(f32 v) {
  constexpr i32 kLowest = Codes<Code>::kLowest, kCap = Codes<Code>::kCap;
#ifdef __CUDACC__
  return clamp(__float2int_rz(v), kLowest, kCap);
#else
  return i32(clamp(v == v ? v : 0.0f, f32(kLowest), f32(kCap)));
#endif
}

}  // namespace gq
