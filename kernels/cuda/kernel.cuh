// What every GPU traversal shares. A traversal is a struct that holds its arguments and has run().
#pragma once
#include "../job.cuh"

// The whole of a variant's generated source is one use of this macro.
#define GQ_ENTRY(name, ...)                                                   \
  extern "C" __global__ void __launch_bounds__((__VA_ARGS__::Tile::kThreads)) \
      name(const __VA_ARGS__ traversal) {                                     \
    traversal.run();                                                          \
  }

namespace gq {

// What a thread block moves at once: each thread has kPacks loads of kLanes elements in flight.
// An array that is off its pack's alignment is accessed element by element. Streaming accesses are
// the first that the caches evict.
template <int kThreadCount, int kLaneCount, int kPackCount, bool kInputsFit, bool kOutputFits,
          bool kEvictFirst>
struct Tile {
  static constexpr int kThreads = kThreadCount;
  static constexpr int kLanes = kLaneCount;
  static constexpr int kPacks = kPackCount;
  static constexpr int kSpan = kThreads * kLanes;
  static constexpr int kElements = kSpan * kPacks;
  static constexpr bool kInputsAligned = kInputsFit;
  static constexpr bool kOutputAligned = kOutputFits;
  static constexpr bool kStreaming = kEvictFirst;
};

// Division by a multiplication, exact for 0 <= n < 2^63. The host supplies the constants.
struct Divisor {
  i64 value;
  u64 multiplier, shift;

  GQ_FN i64 quotient(i64 n) const { return __umul64hi(2 * u64(n), multiplier) >> u32(shift); }
  GQ_FN i64 remainder(i64 n) const { return n - quotient(n) * value; }
};

// Shared memory for types with constructors, which __shared__ refuses.
template <class T, int kCount> struct Uninitialized {
  alignas(T) u8 bytes[kCount * sizeof(T)];

  GQ_FN T& operator[](int index) { return reinterpret_cast<T*>(bytes)[index]; }
};

template <class Tile> GQ_FN i64 thread_in_grid() {
  return i64(blockIdx.x) * Tile::kThreads + threadIdx.x;
}

}  // namespace gq
