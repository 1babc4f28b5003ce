// Float arithmetic and comparisons. Only exactly specified instructions are here: an approximate
// one, such as div.approx, cannot promise the same bits everywhere, and so stays unknown.
#pragma once
#include <cmath>

#include "opcodes.h"

// Under .ftz a float32 subnormal becomes a zero of the same sign.
template <bool kFlush, class T> T flushed(T v) {
  if constexpr (kFlush && std::is_same_v<T, f32>) {
    constexpr u32 kSign = 0x80000000, kExponent = 0x7f800000;
    const u32 bits = std::bit_cast<u32>(v);
    return std::bit_cast<f32>(bits & kExponent ? bits : bits & kSign);
  }
  return v;
}

// As define(), for an instruction that may flush its sources and its result.
template <bool kFlush, class... Sources, class Formula>
void define_float(Opcodes& table, const string& name, Formula) {
  define<Sources...>(table, name, [](Sources... sources) {
    return flushed<kFlush>(Formula{}(flushed<kFlush>(sources)...));
  });
}

// In both, a number beats NaN, and -0 is below +0.
template <class T> T minimum(T a, T b) {
  if (a != a || b != b) return a != a ? b : a;
  return a < b || (a == b && std::signbit(a)) ? a : b;
}

template <class T> T maximum(T a, T b) {
  if (a != a || b != b) return a != a ? b : a;
  return a > b || (a == b && !std::signbit(a)) ? a : b;
}

template <class T, bool kFlush> void define_float_arithmetic(Opcodes& table) {
  const string type = (kFlush ? ".ftz" : "") + suffix<T>();
  const auto unary = [&](const string& name, auto formula) {
    define_float<kFlush, T>(table, name + type, formula);
  };
  const auto binary = [&](const string& name, auto formula) {
    define_float<kFlush, T, T>(table, name + type, formula);
  };

  unary("abs", [](T a) { return std::fabs(a); });
  unary("neg", [](T a) { return -a; });
  unary("rcp.rn", [](T a) { return 1 / a; });
  binary("add.rn", [](T a, T b) { return a + b; });
  binary("sub.rn", [](T a, T b) { return a - b; });
  binary("mul.rn", [](T a, T b) { return a * b; });
  binary("div.rn", [](T a, T b) { return a / b; });
  binary("min", [](T a, T b) { return minimum(a, b); });
  binary("max", [](T a, T b) { return maximum(a, b); });
  define_float<kFlush, T, T, T>(table, "fma.rn" + type,
                                [](T a, T b, T c) { return std::fma(a, b, c); });
  // ptxas may fuse these three when they name no rounding. Nothing here does.
  for (const string name : {"add", "sub", "mul"}) {
    table[name + type] = table.at(name + ".rn" + type);
  }

  // With a NaN these are false...
  binary("setp.eq", [](T a, T b) { return a == b; });
  binary("setp.ne", [](T a, T b) { return a < b || a > b; });
  binary("setp.lt", [](T a, T b) { return a < b; });
  binary("setp.le", [](T a, T b) { return a <= b; });
  binary("setp.gt", [](T a, T b) { return a > b; });
  binary("setp.ge", [](T a, T b) { return a >= b; });
  binary("setp.num", [](T a, T b) { return a == a && b == b; });
  // ...and these are true.
  binary("setp.equ", [](T a, T b) { return !(a < b || a > b); });
  binary("setp.neu", [](T a, T b) { return a != b; });
  binary("setp.ltu", [](T a, T b) { return !(a >= b); });
  binary("setp.leu", [](T a, T b) { return !(a > b); });
  binary("setp.gtu", [](T a, T b) { return !(a <= b); });
  binary("setp.geu", [](T a, T b) { return !(a < b); });
  binary("setp.nan", [](T a, T b) { return a != a || b != b; });
}

// PTX takes the sign first, unlike C.
template <class Bits> Bits copy_sign(Bits sign, Bits magnitude) {
  constexpr Bits kMagnitude = ~Bits(0) >> 1;
  return (sign & ~kMagnitude) | (magnitude & kMagnitude);
}

inline void define_floats(Opcodes& table) {
  define_float_arithmetic<f32, false>(table);
  define_float_arithmetic<f32, true>(table);
  define_float_arithmetic<f64, false>(table);
  define<u32, u32>(table, "copysign.f32", [](u32 a, u32 b) { return copy_sign(a, b); });
  define<u64, u64>(table, "copysign.f64", [](u64 a, u64 b) { return copy_sign(a, b); });
}
