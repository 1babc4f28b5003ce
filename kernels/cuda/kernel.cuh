// What every GPU traversal shares. A traversal is a struct that holds its arguments and has run().
#pragma once
#include "../arithmetic.cuh"
#include "../job.cuh"

// Defines a variant's kernel, in the last line of its generated source.
#define GQ_ENTRY(name, ...)                                                    \
  extern "C" __global__ void __launch_bounds__((__VA_ARGS__::Tile::kThreads),  \
                                               (__VA_ARGS__::Tile::kResident)) \
      name(const __VA_ARGS__ traversal) {                                      \
    traversal.run();                                                           \
  }

namespace gq {

constexpr int kWarp = 32;

// Streaming accesses are global ones that the caches evict first.
enum class Memory { kGlobal, kStreaming, kShared };

// What a thread block moves at once: each thread has kPacks loads of kLanes elements in flight.
// For an array that is off 16-byte alignment, the host chooses fewer lanes and more packs.
template <int kThreadCount, int kLaneCount, int kPackCount, Memory kMemoryKind,
          int kResidentCount = 0>
struct Tile {
  static constexpr int kThreads = kThreadCount;
  static constexpr int kLanes = kLaneCount;
  static constexpr int kPacks = kPackCount;
  static constexpr int kSpan = kThreads * kLanes;
  static constexpr int kElements = kSpan * kPacks;
  static constexpr Memory kMemory = kMemoryKind;
  // The compiler must leave registers for this many thread blocks on an SM. With 0 it is free.
  static constexpr int kResident = kResidentCount;
};

// Division by a multiplication, exact for 0 <= n < 2^63. The host supplies the constants.
struct Divisor {
  i64 value;
  u64 multiplier, shift;

  GQ_FN i64 quotient(i64 n) const { return __umul64hi(2 * u64(n), multiplier) >> u32(shift); }
  // For n < 2^31, the multiplier's upper half is enough, once it is rounded up.
  GQ_FN u32 small_quotient(u32 n) const {
    return __umulhi(2 * n, u32(multiplier >> 32) + 1) >> u32(shift);
  }
  GQ_FN i64 remainder(i64 n) const { return n - quotient(n) * value; }
};

// Finds the row of an element within a tile, counted from the tile's first row. That takes one
// instruction, where a Divisor takes ten.
struct RowsInTile {
  i64 first;
  u32 skipped, multiplier;

  // `offset` counts from the start of the tile.
  GQ_FN int of(int offset) const { return __umulhi(offset + skipped, multiplier); }
};

// Rows of at least two elements. A tile may have at most 2^15 elements, or a 32-bit multiplier
// would not divide exactly.
struct Rows {
  Divisor length;
  // Within a tile, a longer row is as good as one of the tile's length.
  u64 capped_length, multiplier;  // `multiplier` is 2^32 / capped_length, rounded up.

  GQ_FN RowsInTile from(i64 start) const {
    const i64 first = length.quotient(start), left = (first + 1) * length.value - start;
    return {first, u32(left < i64(capped_length) ? capped_length - left : 0), u32(multiplier)};
  }
};

// Shared memory for types with constructors, which __shared__ refuses.
template <class T, int kCount> struct Uninitialized {
  alignas(16) u8 bytes[kCount * sizeof(T)];

  GQ_FN T& operator[](int index) { return reinterpret_cast<T*>(bytes)[index]; }
};

// As many bytes of shared memory as the launch asked for. The emulator has its own.
#ifdef __CUDACC_RTC__
GQ_FN void* dynamic_shared() {
  extern __shared__ uint4 memory[];
  return memory;
}
#endif

template <class Tile> GQ_FN i64 thread_in_grid() {
  return i64(blockIdx.x) * Tile::kThreads + threadIdx.x;
}

}  // namespace gq
