// The table of opcodes, and the way from a formula for one lane to a handler for a warp.
#pragma once
#include <concepts>
#include <map>
#include <type_traits>
#include <utility>

#include "state.h"

// Every opcode is listed by its full name, so an unknown modifier cannot be ignored by accident.
using Opcodes = std::map<string, Opcode>;

// Such as ".u32".
template <class T> string suffix() {
  const char* kind = std::is_floating_point_v<T> ? ".f" : std::is_signed_v<T> ? ".s" : ".u";
  return kind + std::to_string(8 * sizeof(T));
}

// Such as ".b32".
template <class T> string untyped_suffix() { return ".b" + std::to_string(8 * sizeof(T)); }

template <class T> T from_register(u64 bits) {
  if constexpr (std::is_same_v<T, f32>) return std::bit_cast<f32>(u32(bits));
  else if constexpr (std::is_same_v<T, f64>) return std::bit_cast<f64>(bits);
  else return T(bits);
}

constexpr u32 kCanonicalNan = 0x7fffffff;

inline u64 to_register(f32 v) { return v == v ? std::bit_cast<u32>(v) : kCanonicalNan; }
inline u64 to_register(f64 v) { return std::bit_cast<u64>(v); }
u64 to_register(std::integral auto v) { return u64(v); }

// Operands: the result, then the sources. Idle lanes are computed too, so that the loop vectorises.
template <class Formula, class... Sources>
void lanewise(Warp& warp, const Instruction& instruction, Lanes lanes) {
  Register result;
  [&]<size_t... k>(std::index_sequence<k...>) {
    const u64* sources[] = {warp.operand(instruction, k + 1).lane...};
    for (int lane = 0; lane < kWarpSize; ++lane) {
      result.lane[lane] = to_register(Formula{}(from_register<Sources>(sources[k][lane])...));
    }
  }(std::index_sequence_for<Sources...>{});
  Register& target = warp.operand(instruction, 0);
  if (lanes == kAllLanes) target = result;
  else for_each_lane(lanes, [&](int lane) { target.lane[lane] = result.lane[lane]; });
}

// The sources are read as `Sources`, then converted to whatever the formula takes.
template <class... Sources, class Formula>
void define(Opcodes& table, const string& name, Formula) {
  table[name] = {lanewise<Formula, Sources...>, 1 + sizeof...(Sources)};
}
