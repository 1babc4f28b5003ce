// Integer arithmetic and comparisons.
#pragma once
#include <algorithm>
#include <functional>

#include "opcodes.h"

// Formulas take u64 where they may overflow: it wraps as the GPU does, and a signed type may not.
template <class T> void define_integer_arithmetic(Opcodes& table) {
  using Word = std::conditional_t<std::is_signed_v<T>, s64, u64>;
  using Exact = std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;
  constexpr u32 kBits = 8 * sizeof(T);
  const string type = suffix<T>();

  define<T, T>(table, "add" + type, [](u64 a, u64 b) { return T(a + b); });
  define<T, T>(table, "sub" + type, [](u64 a, u64 b) { return T(a - b); });
  define<T, T>(table, "mul.lo" + type, [](u64 a, u64 b) { return T(a * b); });
  define<T, T>(table, "mul.hi" + type, [](T a, T b) { return T(Exact(a) * b >> kBits); });
  define<T, T, T>(table, "mad.lo" + type, [](u64 a, u64 b, u64 c) { return T(a * b + c); });
  if constexpr (kBits < 64) {
    define<T, T>(table, "mul.wide" + type, [](u64 a, u64 b) { return a * b; });
  }
  if constexpr (std::is_signed_v<T>) {
    define<T>(table, "neg" + type, [](u64 a) { return T(-a); });
    define<T>(table, "abs" + type, [](T a) { return T(a < 0 ? -u64(a) : u64(a)); });
  }
  // The ISA leaves a quotient by zero unspecified.
  define<T, T>(table, "div" + type, [](T a, T b) { return b ? T(Exact(a) / b) : T(-1); });
  define<T, T>(table, "rem" + type, [](T a, T b) { return b ? T(Exact(a) % b) : T(-1); });
  define<T, T>(table, "min" + type, [](T a, T b) { return a < b ? a : b; });
  define<T, T>(table, "max" + type, [](T a, T b) { return a > b ? a : b; });

  // A shift past the width leaves only the sign.
  define<T, u32>(table, "shr" + type,
                 [](Word a, u32 shift) { return T(shift < 64 ? a >> shift : a >> 63 >> 1); });
  // Extracts a bit field. Moving it to the top and back extends its sign, if the type has one.
  define<T, u8, u8>(table, "bfe" + type, [](T a, u32 start, u32 length) {
    if (!length) return T(0);
    const u32 spare_bits = 64 - std::min(length, 64u);
    return T(Word(u64(Exact(a) >> std::min(start, 64u)) << spare_bits) >> spare_bits);
  });

  define<T, T>(table, "setp.eq" + type, std::equal_to<T>{});
  define<T, T>(table, "setp.ne" + type, std::not_equal_to<T>{});
  define<T, T>(table, "setp.lt" + type, std::less<T>{});
  define<T, T>(table, "setp.le" + type, std::less_equal<T>{});
  define<T, T>(table, "setp.gt" + type, std::greater<T>{});
  define<T, T>(table, "setp.ge" + type, std::greater_equal<T>{});
}

// Two signed 16-bit weights times the unsigned bytes from kFirst on.
template <int kFirst> u32 two_products(u32 weights, u32 bytes, u32 sum) {
  return sum + s16(weights) * u8(bytes >> 8 * kFirst) +
         s16(weights >> 16) * u8(bytes >> 8 * (kFirst + 1));
}

inline void define_dot_products(Opcodes& table) {
  define<u32, u32, u32>(table, "dp2a.lo.s32.u32",
                        [](u32 a, u32 b, u32 sum) { return two_products<0>(a, b, sum); });
  define<u32, u32, u32>(table, "dp2a.hi.s32.u32",
                        [](u32 a, u32 b, u32 sum) { return two_products<2>(a, b, sum); });
  define<u32, u32, u32>(table, "dp4a.u32.u32", [](u32 a, u32 b, u32 sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += u8(a >> shift) * u8(b >> shift);
    return sum;
  });
}

inline void define_integers(Opcodes& table) {
  define_dot_products(table);
  define_integer_arithmetic<u16>(table);
  define_integer_arithmetic<s16>(table);
  define_integer_arithmetic<u32>(table);
  define_integer_arithmetic<s32>(table);
  define_integer_arithmetic<u64>(table);
  define_integer_arithmetic<s64>(table);
}
