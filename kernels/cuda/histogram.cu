// Adds each element to its bin's 64-bit count, and has a Finder reduce the same elements on the
// way. Integer sums are the same in any order.
#include "extremes.cuh"
#include "grid.cuh"
#include "merge.cuh"
#include "strides.cuh"

namespace gq {

// Shared memory has no room to count every key. So a sample of the data picks the groups of keys
// that get a row of counters there, and the rare rest goes straight to global memory.
template <class Job, class TileType, class Finder> struct Histogram {
  using Tile = TileType;
  using Scheme = typename Job::Scheme;
  using Accumulator = typename Finder::Scheme::Accumulator;
  static constexpr int kGroups = Scheme::kKeys / Scheme::kGroupSize, kRows = 84, kSamples = 4;
  // After the rows comes a spare one, which takes the keys that have none and is never read.
  static constexpr u32 kSpare = kRows * Scheme::kGroupSize, kCounters = kSpare + Scheme::kGroupSize;
  static_assert(Tile::kThreads >= kGroups);
  Finder finder;
  Job job;
  Accumulator* partials;
  Strides strides;
  Phases phases;

  struct Shared {
    u32 counters[kCounters];
    // Entries are padded bytes, so that the few groups in use lie in different banks, whatever
    // their signs.
    u8 row_of[kGroups + kGroups / 8];
    u32 samples[kGroups];
    u32 first_keys[kRows], rows;

    GQ_FN u8& row(u32 group) { return row_of[group + group / (kGroups / 2) * (kGroups / 8)]; }
  };

  GQ_FN void add(i32 key, u32 count) const {
    const i32 bin = Scheme::bin_of(key);
    if (bin != Scheme::kSkipped) atomicAdd(static_cast<u64*>(job.results[0]) + bin, u64(count));
  }

  GQ_FN void run() const {
    if (phases.has_first()) {
      const auto reduce = finder.element_scheme(0);
      Accumulator total;
      reduce_with<Job, Tile, typename Finder::Scheme>([&](int, auto x) { reduce(total, x); },
                                                      [&](auto look) { count(look); });
      merge_in_team<Tile, Tile::kThreads>(total);
      if (threadIdx.x == 0) partials[blockIdx.x] = total;
    }
    if (!phases.enter_second(blockIdx.x == 0) || threadIdx.x >= kWarp) return;
    const Accumulator total = merge_all<Tile, kWarp>(partials, gridDim.x);
    if (threadIdx.x == 0) finder.report(0, total);
  }

  template <class Look> GQ_FN void count(Look look) const {
    __shared__ Shared shared;
    const Scheme scheme = job.scheme(0);
    const auto packs = strides.packs<Tile>(job);
    assign_rows(scheme, shared);
    const auto row_of = [&](u32 key) -> u32 { return shared.row(key / Scheme::kGroupSize); };
    packs.for_each_batch([&](const auto& batch) {
      batch.convert(look);
      u32 furthest = 0;  // One test for the whole batch costs less than one for each element.
      batch.convert([&](i64, int, auto x) {
        const u32 key = scheme(x), row = row_of(key);
        atomicAdd(shared.counters + row * Scheme::kGroupSize + key % Scheme::kGroupSize, 1u);
        furthest = max(furthest, row);
      });
      if (furthest != kRows) return;
      batch.convert([&](i64, int, auto x) {
        if (row_of(scheme(x)) == kRows) add(scheme(x), 1);
      });
    });
    strides.convert_tail<Tile>(job, [&](i64 index, int lane, auto x) {
      look(index, lane, x);
      add(scheme(x), 1);
    });
    __syncthreads();
    const u32 used = minimum<u32>(shared.rows, kRows) * Scheme::kGroupSize;
    for (u32 n = threadIdx.x; n < used; n += Tile::kThreads) {
      const i32 key = shared.first_keys[n / Scheme::kGroupSize] + n % Scheme::kGroupSize;
      if (shared.counters[n]) add(key, shared.counters[n]);
    }
  }

  GQ_FN void assign_rows(const Scheme& scheme, Shared& shared) const {
    for (u32 n = threadIdx.x; n < kCounters; n += Tile::kThreads) shared.counters[n] = 0;
    if (threadIdx.x < kGroups) shared.samples[threadIdx.x] = 0;
    if (threadIdx.x == 0) shared.rows = 0;
    __syncthreads();

    // Each warp reads neighbours, in places that the golden ratio spreads with no period.
#pragma unroll
    for (int n = 0; n < kSamples; ++n) {
      const u64 fraction = (threadIdx.x / 32 * kSamples + n) * 0x9e3779b97f4a7c15;
      const i64 index = (__umul64hi(fraction, strides.size) & ~31ULL) + threadIdx.x % 32;
      if (index < strides.size) {
        atomicAdd(shared.samples + scheme(widen(*job.input_at(0, index))) / Scheme::kGroupSize, 1u);
      }
    }
    __syncthreads();

    // The groups of the sample come first, then those below them, where small values thin out.
    const int group = threadIdx.x;
    u32 row = kRows;
    for (int distance = 0; distance < 3; ++distance) {
      if (row == kRows && group + distance < kGroups && shared.samples[group + distance]) {
        row = minimum<u32>(atomicAdd(&shared.rows, 1u), kRows);
      }
      __syncthreads();
    }
    if (group < kGroups) {
      shared.row(group) = row;
      if (row < kRows) shared.first_keys[row] = group * Scheme::kGroupSize;
    }
    __syncthreads();
  }
};

}  // namespace gq
