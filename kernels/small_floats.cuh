// Floats of 8 and 4 bits, as codes. Encoding rounds to the nearest and saturates. NaN becomes 0x7f
// in FP8, and zero in the others.
#pragma once
#include "arithmetic.cuh"

// Before sm_89, CUDA's conversion is a long routine in float64.
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 890
#define GQ_CONVERTS_FLOAT8
#include <cuda_fp8.h>
#endif

namespace gq {

template <int kMantissa> struct Float8 {
  static constexpr int kMantissaBits = kMantissa;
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
#if defined(GQ_CONVERTS_FLOAT8) && defined(__CUDACC_RTC__)
      return widen(f16{__nv_cvt_fp8_to_halfraw(code, __NV_E4M3).x});
#else
      const f32 value = widen(f16{u16((code & 0x80) << 8 | (code & 0x7f) << 7)}) * 256;
      return (code & 0x7f) == 0x7f ? not_a_number() : value;
#endif
    } else {
      return widen(f16{u16(code << 8)});
    }
  }
};

using e4m3 = Float8<3>;
using e5m2 = Float8<2>;

#ifdef __CUDACC__
// kEntry(0) and so on, in global memory. A table this small stays in the L1 cache, where a
// look-up is cheaper than the comparisons and selections that it replaces.
template <class T, int kCount, T (*kEntry)(int)> struct alignas(128) Table {
  T at[kCount] = {};

  constexpr __device__ Table() {
    for (int n = 0; n < kCount; ++n) at[n] = kEntry(n);
  }
};

template <class T, int kCount, T (*kEntry)(int)>
__device__ constexpr Table<T, kCount, kEntry> kTable;
#endif

struct e2m1 {
  static constexpr int kMantissaBits = 1;
  static constexpr f32 kHighest = 6;

  // The steps are 0.5, then 1, then 2. Each step size gives a candidate code, and the least of the
  // three is right.
  static GQ_FN i32 encode(f32 v) {
    const f32 magnitude = lesser_number(f32(kHighest), absolute(v));
    // Floats beside the anchor are one step apart, so the sum rounds for us.
    const auto steps = [=](f32 anchor) {
      return bit_cast<i32>(magnitude + anchor) - bit_cast<i32>(anchor);
    };
    const i32 code = minimum(steps(0x1p22f), minimum(steps(0x1p23f) + 2, steps(0x1p24f) + 4));
    return v == v ? code | (bit_cast<u32>(v) >> 28 & 8) : 0;
  }

#ifdef __CUDACC__
  static constexpr GQ_FN f32 level(int code) {
    const f32 magnitude =
        code & 6 ? ((2 + (code & 1)) << (code >> 1 & 3)) * 0.25f : (code & 1) * 0.5f;
    return code & 8 ? -magnitude : magnitude;
  }

  static GQ_FN f32 decode(u32 code) { return kTable<f32, 16, level>.at[code]; }
#else
  static GQ_FN f32 decode(i32 code) {
    const u32 level = code & 7, magnitude = level < 2 ? level * 0x3f000000 : (level + 252) << 22;
    return bit_cast<f32>(magnitude | u32(code & 8) << 28);
  }
#endif
};

// Quantiles of the normal distribution: Dettmers et al., "QLoRA" (2023).
struct nf4 {
  static constexpr f32 kHighest = 1;

  static constexpr GQ_FN f32 level(int code) {
    constexpr f32 kLevels[] = {-1.0f,          -0.6961928010f, -0.5250730515f, -0.3949174881f,
                               -0.2844413817f, -0.1847734302f, -0.0910500363f, 0.0f,
                               0.0795802996f,  0.1609302014f,  0.2461123019f,  0.3379152417f,
                               0.4407098293f,  0.5626170039f,  0.7229568362f,  1.0f};
    return kLevels[code];
  }

  // A value above this gets at least that code.
  static constexpr GQ_FN f32 midpoint(int code) { return (level(code - 1) + level(code)) * 0.5f; }

#ifdef __CUDACC__
  // Values are taken in fixed point, with 1 as 2^30, which holds each midpoint exactly. That range
  // is cut into cells so narrow that none has two midpoints. Adding a cell's entry to a value puts
  // its code into the top four bits: one is carried into them only past the midpoint.
  static constexpr int kCellBits = 26, kZeroCell = 48;  // -1 to 1 is then one cache line.

  static constexpr GQ_FN u32 entry(int cell) {
    const i64 start = (cell - kZeroCell) * (1LL << kCellBits);
    u32 code = 0;
    while (code < 15 && midpoint(code + 1) * 0x1p30 < start) ++code;
    const i64 next = code < 15 ? i64(midpoint(code + 1) * 0x1p30) : 1LL << 32;
    const i64 end = start + (1 << kCellBits);
    return ((code + 1) << 28) - 1 - u32(next < end ? next : end);
  }

  // The conversion saturates, and makes NaN zero.
  static GQ_FN i32 encode(f32 v) {
    const i32 fixed = __float2int_rz(v * 0x1p30f);
    return ((kTable<u32, kZeroCell + 32, entry>.at + kZeroCell)[fixed >> kCellBits] + fixed) >> 28;
  }

  static GQ_FN f32 decode(u32 code) { return kTable<f32, 16, level>.at[code]; }
#else
  // The host counts the midpoints below v, which vectorises.
  template <int kCode = 15> static GQ_FN i32 encode(f32 v) {
    constexpr f32 kMidpoint = midpoint(kCode);
    const i32 is_above = kMidpoint < 0 ? !(v <= kMidpoint) : v > kMidpoint;
    if constexpr (kCode == 1) return is_above;
    else return is_above + encode<kCode - 1>(v);
  }

  template <int kFirst = 0, int kBits = 4> static GQ_FN f32 decode(i32 code) {
    constexpr f32 kLevel = level(kFirst);
    if constexpr (kBits == 0) {
      return kLevel;
    } else {
      // A mask selects here, because g++ would turn a conditional into branches.
      const i32 low = bit_cast<i32>(decode<kFirst, kBits - 1>(code));
      const i32 high = bit_cast<i32>(decode<kFirst + (1 << (kBits - 1)), kBits - 1>(code));
      const i32 mask = i32(u32(code) << (32 - kBits)) >> 31;
      return bit_cast<f32>((low & ~mask) | (high & mask));
    }
  }
#endif
};

template <class Code>
constexpr bool kIsFloatCode =
    kSame<Code, e4m3> || kSame<Code, e5m2> || kSame<Code, e2m1> || kSame<Code, nf4>;

template <int kMantissaBits> struct Codes<Float8<kMantissaBits>> : Float8<kMantissaBits> {};
template <> struct Codes<e2m1> : e2m1 {};
template <> struct Codes<nf4> : nf4 {};

// A code that is yet to be rounded to nearest even, moved by its zero point if kIsShifted, and
// saturated. A scheme returns this where it can, because a GPU does all that for two codes at once.
template <class Code, bool kIsShifted = false> struct Unrounded {
  f32 steps;
  i32 zero_point = 0;

  // The zero point goes on after rounding: before it, an odd one would turn the ties.
  GQ_FN operator i32() const {
    if constexpr (kIsFloatCode<Code>) {
      return Code::encode(steps);
    } else if constexpr (kSame<Code, i32>) {
      return steps >= 0x1p31f ? Codes<i32>::kHighest : to_code<i32, Ties::kEven>(steps);
    } else {
      const i32 lowest = Codes<Code>::kLowest - zero_point;
      return round_between(steps, lowest, lowest + i32(Codes<Code>::kSteps)) + zero_point;
    }
  }
};

}  // namespace gq
