// Adds each element to its bin's 64-bit count. Integer sums are the same in any order.
#include "strides.cuh"

namespace gq {

// Shared memory has no room to count every key. So a sample of the data picks the groups of keys
// that get a row of counters there, and the rare rest goes straight to global memory.
template <class Job, class TileType> struct Histogram {
  using Tile = TileType;
  using Scheme = typename Job::Scheme;
  static constexpr int kGroups = Scheme::kKeys / Scheme::kGroupSize, kRows = 84, kSamples = 4;
  // After the rows comes a spare one, which takes the keys that have none and is never read.
  static constexpr u32 kSpare = kRows * Scheme::kGroupSize, kCounters = kSpare + Scheme::kGroupSize;
  static_assert(Tile::kThreads >= kGroups);
  Job job;
  Strides strides;

  struct Shared {
    u32 counters[kCounters];
    u32 row_starts[kGroups];  // At first, how many of the sample each group has.
    u32 first_keys[kRows], rows;
  };

  GQ_FN void add(i32 key, u32 count) const {
    const i32 bin = Scheme::bin_of(key);
    if (bin != Scheme::kSkipped) atomicAdd(static_cast<u64*>(job.results[0]) + bin, u64(count));
  }

  GQ_FN void run() const {
    __shared__ Shared shared;
    const Scheme scheme = job.scheme(0);
    const auto packs = strides.packs<Tile>(job);
    assign_rows(scheme, shared);
    const auto row_start = [&](u32 key) { return shared.row_starts[key / Scheme::kGroupSize]; };
    packs.for_each_batch([&](const auto& batch) {
      u32 furthest = 0;  // One test for the whole batch costs less than one for each element.
      batch.convert([&](i64, int, auto x) {
        const u32 key = scheme(x), start = row_start(key);
        atomicAdd(shared.counters + start + key % Scheme::kGroupSize, 1u);
        furthest = max(furthest, start);
      });
      if (furthest != kSpare) return;
      batch.convert([&](i64, int, auto x) {
        if (row_start(scheme(x)) == kSpare) add(scheme(x), 1);
      });
    });
    strides.convert_tail<Tile>(job, [&](i64, int, auto x) { add(scheme(x), 1); });
    __syncthreads();
    const u32 used = minimum<u32>(shared.rows, kRows) * Scheme::kGroupSize;
    for (u32 n = threadIdx.x; n < used; n += Tile::kThreads) {
      const i32 key = shared.first_keys[n / Scheme::kGroupSize] + n % Scheme::kGroupSize;
      if (shared.counters[n]) add(key, shared.counters[n]);
    }
  }

  GQ_FN void assign_rows(const Scheme& scheme, Shared& shared) const {
    for (u32 n = threadIdx.x; n < kCounters; n += Tile::kThreads) shared.counters[n] = 0;
    if (threadIdx.x < kGroups) shared.row_starts[threadIdx.x] = 0;
    if (threadIdx.x == 0) shared.rows = 0;
    __syncthreads();

    // Each warp reads neighbours, in places that the golden ratio spreads with no period.
#pragma unroll
    for (int n = 0; n < kSamples; ++n) {
      const u64 fraction = (threadIdx.x / 32 * kSamples + n) * 0x9e3779b97f4a7c15;
      const i64 index = (__umul64hi(fraction, strides.size) & ~31ULL) + threadIdx.x % 32;
      if (index < strides.size) {
        atomicAdd(shared.row_starts + scheme(widen(job.inputs[0][index])) / Scheme::kGroupSize, 1u);
      }
    }
    __syncthreads();

    // The groups of the sample come first, then those below them, where small values thin out.
    const int group = threadIdx.x;
    u32 row = kRows;
    for (int distance = 0; distance < 3; ++distance) {
      if (row == kRows && group + distance < kGroups && shared.row_starts[group + distance]) {
        row = minimum<u32>(atomicAdd(&shared.rows, 1u), kRows);
      }
      __syncthreads();
    }
    if (group < kGroups) {
      shared.row_starts[group] = row * Scheme::kGroupSize;
      if (row < kRows) shared.first_keys[row] = group * Scheme::kGroupSize;
    }
    __syncthreads();
  }
};

}  // namespace gq
