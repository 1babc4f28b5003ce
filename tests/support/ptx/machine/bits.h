// Instructions that move or combine bits, whatever number they stand for.
#pragma once
#include <functional>

#include "opcodes.h"

template <class T> void define_bitwise(Opcodes& table) {
  constexpr u32 kBits = 8 * sizeof(T);
  const string type = untyped_suffix<T>();

  define<T, T>(table, "and" + type, std::bit_and<T>{});
  define<T, T>(table, "or" + type, std::bit_or<T>{});
  define<T, T>(table, "xor" + type, std::bit_xor<T>{});
  define<T>(table, "not" + type, std::bit_not<T>{});
  define<T>(table, "popc" + type, [](T a) { return std::popcount(a); });
  define<T, u32>(table, "shl" + type,
                 [](u64 a, u32 shift) { return T(shift < kBits ? a << shift : 0); });
  define<T, T, u8, u8>(table, "bfi" + type, [](u64 field, u64 base, u32 start, u32 length) {
    if (start >= kBits) return T(base);
    const u64 mask = (length < 64 ? (1ull << length) - 1 : ~0ull) << start;
    return T((base & ~mask) | (field << start & mask));
  });
  for (const string name : {"setp.eq", "setp.ne", "shr"}) {
    table[name + type] = table.at(name + suffix<T>());
  }
  for (const string kind : {".b", ".u", ".s", ".f"}) {
    const string any_type = kind + std::to_string(kBits);
    define<T>(table, "mov" + any_type, [](T a) { return a; });
    define<T, T, u64>(table, "selp" + any_type,
                      [](T a, T b, u64 predicate) { return predicate & 1 ? a : b; });
  }
}

// Each nibble of `selectors` picks one of eight bytes. Its top bit asks for that byte's sign.
inline u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  const u64 bytes = u64(high) << 32 | low;
  u32 result = 0;
  for (int k = 0; k < 4; ++k) {
    const u32 selector = selectors >> 4 * k;
    const u32 byte = u8(bytes >> 8 * (selector & 7));
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * k;
  }
  return result;
}

// Operands: the parts from the lowest up, then the whole.
template <class Part, int kParts>
void unpack(Warp& warp, const Instruction& instruction, Lanes lanes) {
  for_each_lane(lanes, [&](int lane) {
    const u64 whole = warp.operand(instruction, kParts).lane[lane];
    for (int k = 0; k < kParts; ++k) {
      warp.operand(instruction, k).lane[lane] = Part(whole >> 8 * sizeof(Part) * k);
    }
  });
}

// The decoder's names for a mov with a vector operand.
inline void define_packing(Opcodes& table) {
  define<u16, u16>(table, "pack2.b32", [](u32 a, u32 b) { return a | b << 16; });
  define<u32, u32>(table, "pack2.b64", [](u64 a, u64 b) { return a | b << 32; });
  define<u16, u16, u16, u16>(table, "pack4.b64", [](u64 a, u64 b, u64 c, u64 d) {
    return a | b << 16 | c << 32 | d << 48;
  });
  table["unpack2.b32"] = {unpack<u16, 2>, 3};
  table["unpack2.b64"] = {unpack<u32, 2>, 3};
  table["unpack4.b64"] = {unpack<u16, 4>, 5};
}

// Needs the integer opcodes in the table.
inline void define_bits(Opcodes& table) {
  define_bitwise<u16>(table);
  define_bitwise<u32>(table);
  define_bitwise<u64>(table);
  define_packing(table);
  // A predicate is the lowest bit of its register.
  for (const string name : {"and", "or", "xor", "not", "mov"}) {
    table[name + ".pred"] = table.at(name + ".b64");
  }
  define<u32, u32, u32>(table, "prmt.b32", [](u32 low, u32 high, u32 selectors) {
    return permute_bytes(low, high, selectors);
  });
  define<u32, u32, u32>(table, "shf.l.wrap.b32", [](u64 low, u64 high, u32 shift) {
    return (high << 32 | low) << shift % 32 >> 32;
  });
  define<u32, u32, u32>(table, "shf.r.wrap.b32", [](u64 low, u64 high, u32 shift) {
    return u32((high << 32 | low) >> shift % 32);
  });
}
