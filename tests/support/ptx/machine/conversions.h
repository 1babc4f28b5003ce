// The cvt instructions. A name gives the rounding, the result's type, and then the source's.
#pragma once
#include <algorithm>
#include <limits>

#include "floats.h"

template <class From, class To> void define_cast(Opcodes& table) {
  const string name = std::is_floating_point_v<To> ? "cvt.rn" : "cvt";
  define<From>(table, name + suffix<To>() + suffix<From>(), [](From v) { return To(v); });
}

template <class From, class... To> void define_casts_from(Opcodes& table) {
  (define_cast<From, To>(table), ...);
}

template <class... Integers> void define_integer_casts(Opcodes& table) {
  (define_casts_from<Integers, u8, s8, u16, s16, u32, s32, u64, s64, f32, f64>(table), ...);
}

enum class Rounding { kNearestEven, kTowardZero, kDown, kUp };

template <Rounding kRounding, class T> T round_to_whole(T v) {
  if constexpr (kRounding == Rounding::kNearestEven) return std::nearbyint(v);
  else if constexpr (kRounding == Rounding::kTowardZero) return std::trunc(v);
  else if constexpr (kRounding == Rounding::kDown) return std::floor(v);
  else return std::ceil(v);
}

// NaN becomes 0, or the top bit alone if either type has 64 bits.
template <class Integer, class T> Integer saturate(T whole) {
  using Limits = std::numeric_limits<Integer>;
  constexpr Integer kTopBit = Integer(1ull << (8 * sizeof(Integer) - 1));
  if (whole != whole) return sizeof(T) == 8 || sizeof(Integer) == 8 ? kTopBit : 0;
  if (whole <= T(Limits::min())) return Limits::min();
  return whole >= T(Limits::max()) ? Limits::max() : Integer(whole);
}

template <class T, bool kFlush, Rounding kRounding>
void define_rounding(Opcodes& table, const string& modifier) {
  const string name = "cvt" + modifier + (kFlush ? ".ftz" : "");
  define_float<kFlush, T>(table, name + suffix<T>() + suffix<T>(),
                          [](T v) { return round_to_whole<kRounding>(v); });
  const auto to_integer = [&]<class Integer>(Integer) {
    define_float<kFlush, T>(table, name + suffix<Integer>() + suffix<T>(),
                            [](T v) { return saturate<Integer>(round_to_whole<kRounding>(v)); });
  };
  to_integer(s16());
  to_integer(s32());
  to_integer(u32());
  to_integer(s64());
  to_integer(u64());
}

template <class T, bool kFlush> void define_roundings(Opcodes& table) {
  define_rounding<T, kFlush, Rounding::kNearestEven>(table, ".rni");
  define_rounding<T, kFlush, Rounding::kTowardZero>(table, ".rzi");
  define_rounding<T, kFlush, Rounding::kDown>(table, ".rmi");
  define_rounding<T, kFlush, Rounding::kUp>(table, ".rpi");
}

// Rounds to a small float format, ties to even, by counting the format's steps up to the value.
// Magnitudes beyond the format get kOverflowCode.
template <int kExponentBits, int kMantissaBits, u32 kOverflowCode> u32 narrow(f32 v) {
  constexpr int kLowestExponent = 2 - (1 << (kExponentBits - 1));
  constexpr int kSignBit = kExponentBits + kMantissaBits;
  if (v != v) return (1 << kSignBit) - 1;
  const f64 magnitude = std::min<f64>(std::fabs(v), 0x1p200);  // Gives infinity an exponent.
  const int exponent = std::max(std::ilogb(magnitude), kLowestExponent);
  const u32 steps = u32(std::nearbyint(std::ldexp(magnitude, kMantissaBits - exponent)));
  const u32 code = ((exponent - kLowestExponent) << kMantissaBits) + steps;
  return std::min(code, kOverflowCode) | std::signbit(v) << kSignBit;
}

inline f32 widen_float16(u16 bits) {
  constexpr int kMantissaBits = 10, kBias = 15, kTopExponent = 31, kLeadingOne = 1 << kMantissaBits;
  const int exponent = bits >> kMantissaBits & kTopExponent, mantissa = bits % kLeadingOne;
  const f32 sign = bits >> 15 ? -1 : 1;
  if (exponent == kTopExponent) return mantissa ? NAN : sign * INFINITY;
  const f32 steps = exponent ? kLeadingOne + mantissa : mantissa;
  return sign * std::ldexp(steps, std::max(exponent, 1) - kBias - kMantissaBits);
}

inline void define_small_floats(Opcodes& table) {
  define<u16>(table, "cvt.f32.f16", [](u16 bits) { return widen_float16(bits); });
  // These overflow to infinity...
  define<f32>(table, "cvt.rn.f16.f32", [](f32 v) { return narrow<5, 10, 0x7c00>(v); });
  define<f32>(table, "cvt.rn.bf16.f32", [](f32 v) { return narrow<8, 7, 0x7f80>(v); });
  define<f32, f32>(table, "cvt.rn.f16x2.f32", [](f32 high, f32 low) {
    return narrow<5, 10, 0x7c00>(high) << 16 | narrow<5, 10, 0x7c00>(low);
  });
  define<f32, f32>(table, "cvt.rn.bf16x2.f32", [](f32 high, f32 low) {
    return narrow<8, 7, 0x7f80>(high) << 16 | narrow<8, 7, 0x7f80>(low);
  });
  // ...and these to the largest finite value.
  define<f32, f32>(table, "cvt.rn.satfinite.e4m3x2.f32", [](f32 high, f32 low) {
    return narrow<4, 3, 0x7e>(high) << 8 | narrow<4, 3, 0x7e>(low);
  });
  define<f32, f32>(table, "cvt.rn.satfinite.e5m2x2.f32", [](f32 high, f32 low) {
    return narrow<5, 2, 0x7b>(high) << 8 | narrow<5, 2, 0x7b>(low);
  });
}

// Arithmetic on each half of a word. It keeps subnormals.
template <bool kIsBrain> void define_pair_arithmetic(Opcodes& table) {
  static constexpr auto on_halves = [](auto formula, auto... words) {
    const auto half = [&](int shift) {
      const auto widen = [](u16 bits) {
        return kIsBrain ? std::bit_cast<f32>(u32(bits) << 16) : widen_float16(bits);
      };
      const f32 result = formula(widen(words >> shift)...);
      return kIsBrain ? narrow<8, 7, 0x7f80>(result) : narrow<5, 10, 0x7c00>(result);
    };
    return half(16) << 16 | half(0);
  };
  const string type = kIsBrain ? ".bf16x2" : ".f16x2";
  define<u32, u32>(table, "min" + type, [](u32 a, u32 b) { return on_halves(minimum<f32>, a, b); });
  define<u32, u32>(table, "max" + type, [](u32 a, u32 b) { return on_halves(maximum<f32>, a, b); });
  define<u32, u32>(table, "max.xorsign.abs" + type, [](u32 a, u32 b) {
    constexpr u32 kSigns = 0x80008000;
    return on_halves(maximum<f32>, a & ~kSigns, b & ~kSigns) | ((a ^ b) & kSigns);
  });
  // Rounding twice could differ from the hardware, but not in the kernels' one use, x * 0 + x.
  define<u32, u32, u32>(table, "fma.rn" + type, [](u32 a, u32 b, u32 c) {
    return on_halves([](f32 x, f32 y, f32 z) { return std::fma(x, y, z); }, a, b, c);
  });
}

inline u32 widen_e4m3(u8 code) {
  const int exponent = code >> 3 & 15, steps = (exponent ? 8 : 0) + code % 8;
  const f32 magnitude =
      code % 128 == 127 ? NAN : std::ldexp(f32(steps), std::max(exponent, 1) - 10);
  return narrow<5, 10, 0x7c00>(code >> 7 ? -magnitude : magnitude);
}

// Saturates two integers into the lowest bits, and moves `rest` up to make room.
template <bool kSigned, int kBits> void define_saturating_pack(Opcodes& table) {
  const string type = (kSigned ? ".s" : ".u") + std::to_string(kBits);
  define<s32, s32, u32>(table, "cvt.pack.sat" + type + ".s32.b32", [](s32 high, s32 low, u32 rest) {
    constexpr s32 kMask = (1 << kBits) - 1, kLowest = kSigned ? -(1 << (kBits - 1)) : 0;
    const auto field = [](s32 v) { return std::clamp(v, +kLowest, kLowest + kMask) & kMask; };
    return rest << 2 * kBits | field(high) << kBits | field(low);
  });
}

inline void define_conversions(Opcodes& table) {
  define_saturating_pack<true, 4>(table);
  define_saturating_pack<true, 8>(table);
  define_saturating_pack<false, 4>(table);
  define_saturating_pack<false, 8>(table);
  define_integer_casts<u8, s8, u16, s16, u32, s32, u64, s64>(table);
  define_roundings<f32, false>(table);
  define_roundings<f32, true>(table);
  define_roundings<f64, false>(table);
  define_float<false, f32>(table, "cvt.f64.f32", [](f32 v) { return f64(v); });
  define_float<true, f32>(table, "cvt.ftz.f64.f32", [](f32 v) { return f64(v); });
  define_float<false, f64>(table, "cvt.rn.f32.f64", [](f64 v) { return f32(v); });
  define_float<true, f64>(table, "cvt.rn.ftz.f32.f64", [](f64 v) { return f32(v); });
  define_small_floats(table);
  define_pair_arithmetic<false>(table);
  define_pair_arithmetic<true>(table);
  define<u16>(table, "cvt.rn.f16x2.e4m3x2",
              [](u16 codes) { return widen_e4m3(codes >> 8) << 16 | widen_e4m3(codes); });
  define_float<true, f32>(table, "cvt.ftz.sat.f32.f32",
                          [](f32 v) { return v > 0 ? std::min(v, 1.0f) : 0.0f; });
}
