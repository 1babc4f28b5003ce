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

// These need a first operand that is not NaN, and may give either sign of zero. In return the GPU
// needs one instruction, not a comparison and a selection.
#ifdef __CUDACC__
template <class T> GQ_FN T lesser_number(T p, T q) { return min(p, q); }
template <class T> GQ_FN T greater_number(T p, T q) { return max(p, q); }
#else
template <class T> GQ_FN T lesser_number(T p, T q) { return minimum(p, q); }
template <class T> GQ_FN T greater_number(T p, T q) { return maximum(p, q); }
#endif

GQ_FN i32 multiply_high(i32 p, i32 q) {
#ifdef __CUDACC__
  return __mulhi(p, q);
#else
  return i32(i64(p) * q >> 32);
#endif
}

// Every float division goes through these, and a test rejects a bare `/` in the shared headers.
// From sm_100 on, NVRTC turns x / 255.0f into a product with the rounded reciprocal, whatever its
// options say. It leaves the intrinsics alone. Both operands must have the same type.
#ifdef __CUDACC__
GQ_FN f32 divide(f32 p, f32 q) { return __fdiv_rn(p, q); }
GQ_FN f64 divide(f64 p, f64 q) { return __ddiv_rn(p, q); }
#else
template <class Real> GQ_FN Real divide(Real p, Real q) { return p / q; }
#endif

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

// kNone is for values that are whole already.
enum class Ties { kAway, kEven, kUp, kNone };

// These name a kind of code. The codes themselves travel in bytes.
struct i4;
struct u4;

template <int kBits, bool kHasSign> struct IntegerCodes {
  static constexpr bool kSigned = kHasSign;
  static constexpr i64 kSteps = (1LL << kBits) - 1;
  static constexpr i32 kLowest = kSigned ? -(1LL << (kBits - 1)) : 0;
  static constexpr i32 kHighest = kLowest + kSteps;
  // The highest code that a float32 holds.
  static constexpr i32 kCap = kBits < 32 ? kHighest : 2147483520;
};

template <class Code> struct Codes : IntegerCodes<8 * sizeof(Code), (Code(-1) < 0)> {};
template <> struct Codes<i4> : IntegerCodes<4, true> {};
template <> struct Codes<u4> : IntegerCodes<4, false> {};

// Rounds to a code between two bounds, which a float32 must hold. NaN counts as 0.
class Saturation {
 public:
  Saturation() = default;
  GQ_FN Saturation(i32 lowest, i32 highest) : lowest_(Bound(lowest)), highest_(Bound(highest)) {}

  template <Ties kTies> GQ_FN i32 round(f32 v) const {
    if constexpr (kTies == Ties::kAway) v = nudge_away(v);
    if constexpr (kTies == Ties::kUp) v += 0.5f;  // This serves only codes that are never negative.
#ifdef __CUDACC__
    return clamp(kTies == Ties::kEven ? __float2int_rn(v) : __float2int_rz(v), lowest_, highest_);
#else
    v = clamp(v == v ? v : 0.0f, lowest_, highest_);
    return i32(kTies == Ties::kEven ? round_even(v) : v);
#endif
  }

 private:
  // The GPU's conversion saturates, so there the clamp can follow it.
#ifdef __CUDACC__
  using Bound = i32;
#else
  using Bound = f32;
#endif
  Bound lowest_, highest_;
};

// Rounds like Saturation, with ties to even. The bounds must be below 2^22.
GQ_FN i32 round_between(f32 v, i32 lowest, i32 highest) {
#ifdef __CUDACC__
  return Saturation(lowest, highest).round<Ties::kEven>(v);
#else
  // The floats around the anchor, 1.5 * 2^23, are consecutive integers with consecutive bits, so
  // adding the anchor rounds v.
  constexpr i32 kAnchor = 0x4b400000;
  const i32 bits = v == v ? bit_cast<i32>(v + 0x1.8p23f) : kAnchor;
  return clamp(bits, kAnchor + lowest, kAnchor + highest) - kAnchor;
#endif
}

// This is meant for constructors. In a loop, g++ turns its constant bounds into masks, which take
// twice the instructions.
template <class Code, Ties kTies> GQ_FN i32 to_code(f32 v) {
  return Saturation(Codes<Code>::kLowest, Codes<Code>::kCap).round<kTies>(v);
}

// Correctly rounded division by one normal number. A quotient below 2^-100 may be inexact.
#ifdef __CUDACC__
// The GPU's own division takes twice the instructions, and far more for some operands. Markstein's
// correction of x * (1 / d) is exact once a power of two has moved d away from the exponent limits.
// That power takes d's sign too, because with a negative divisor the correction would lose a -0.
struct DivideBy {
  f32 shift, divisor, reciprocal;

  DivideBy() = default;
  GQ_FN explicit DivideBy(f32 d)
      : shift(copysignf(bit_cast<f32>(0x7f800000 - (bit_cast<i32>(d) & 0x7f800000)), d)),
        divisor(d * shift),
        reciprocal(divide(1.0f, divisor)) {}

  GQ_FN f32 operator()(f32 x) const {
    const f32 shifted = x * shift, estimate = shifted * reciprocal;
    // An infinity's residual is NaN. Any finite number in its place leaves the infinity as it is.
    const f32 residual = lesser_number(kLargest<f32>, fmaf(divisor, estimate, -shifted));
    return fmaf(-residual, reciprocal, estimate);
  }
};
#else
struct DivideBy {
  f32 divisor;

  GQ_FN f32 operator()(f32 x) const { return divide(x, divisor); }
};
#endif

}  // namespace gq
