// Converts bytes through a table of 256 entries.
#pragma once
#include "../types.cuh"

namespace gq {

// Whether one instruction can move any byte of a vector to any place.
#if defined(__AVX512VBMI__) && !defined(__clang__)
#define GQ_SHUFFLES_BYTES 1
#else
#define GQ_SHUFFLES_BYTES 0
#endif

// The empty asm keeps the loop scalar, which is faster here than gathering into vectors.
template <class Output>
GQ_FN void look_up(const Output* table, const u8* x, i64 x_stride, Output* y, i64 y_stride,
                   i64 count) {
#pragma GCC unroll 8
  for (i64 n = 0; n < count; ++n) {
    y[n * y_stride] = table[x[n * x_stride]];
    asm volatile("");
  }
}

// The same for consecutive bytes.
GQ_FN void look_up_run(const u8* table, const u8* x, u8* y, i64 count) {
#if GQ_SHUFFLES_BYTES
  // One shuffle reads half of the table.
  using Bytes = u8 __attribute__((vector_size(64)));
  Bytes quarters[4], bytes{};
  memcpy(quarters, table, sizeof quarters);
  const auto convert = [&](int size) __attribute__((always_inline)) {
    for (; count >= size; x += size, y += size, count -= size) {
      memcpy(&bytes, x, size);
      const Bytes result = bytes > 0x7f ? __builtin_shuffle(quarters[2], quarters[3], bytes)
                                        : __builtin_shuffle(quarters[0], quarters[1], bytes);
      memcpy(y, &result, size);
    }
  };
  convert(64), convert(16);
#elif defined(__AVX2__)
  if (count < 32) return look_up(table, x, 1, y, 1, count);
  // A shuffle reads a row of 16 entries, and gives 0 for a negative index. Each row is stored as
  // its difference from the one before, so the rows up to a byte's own add up to its entry.
  using Bytes = char __attribute__((vector_size(32)));
  using Unsigned = u8 __attribute__((vector_size(32)));
  struct Row {
    u8 entries[16];
  };
  const Row* const rows = reinterpret_cast<const Row*>(table);
  const auto doubled = [&](int row) { return bit_cast<Bytes>(Pair<Row>{rows[row], rows[row]}); };
  Bytes steps[16];
  for (int row = 0; row < 16; ++row)
    steps[row] = doubled(row) ^ (row % 8 ? doubled(row - 1) : Bytes{});

  for (; count >= 32; x += 32, y += 32, count -= 32) {
    Unsigned bytes;
    memcpy(&bytes, x, 32);
    Unsigned index = bytes & 0x7f;
    Bytes lower{}, upper{};
#pragma GCC unroll 8
    for (int row = 0; row < 8; ++row, index -= 16) {
      lower ^= __builtin_ia32_pshufb256(steps[row], Bytes(index));
      upper ^= __builtin_ia32_pshufb256(steps[row + 8], Bytes(index));
    }
    const Bytes result = bytes > 0x7f ? upper : lower;
    memcpy(y, &result, 32);
  }
#endif
  look_up(table, x, 1, y, 1, count);
}

}  // namespace gq
