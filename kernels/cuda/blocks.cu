// Converts each quantization block with a scheme of its own. A scheme that finds its own range
// does so in the same kernel, on values that stay in registers.
#include "merge.cuh"
#include "packs.cuh"

namespace gq {

// A thread's packs at first, first + stride and so on, to be gone through twice. If they do not
// fit one batch, the second pass reads them again, from the cache as a rule.
template <class Job, class Tile, bool kFits> struct Share : Batch<Job, Tile> {
  using Batch<Job, Tile>::Batch;
};

template <class Job, class Tile> struct Share<Job, Tile, false> {
  const Job& job;
  i64 first, stride, end;

  template <class Convert> GQ_FN void convert(Convert convert) const {
    for (i64 index = first; index < end; index += Tile::kPacks * stride) {
      Batch<Job, Tile>(job, index, stride, end).convert(convert);
    }
  }
};

struct BlockGrid {
  i64 length, block_size;
  Divisor blocks;  // Along `length`.

  // Where the nth block of the tensor begins and ends, counted in (outer, length).
  GQ_FN Pair<i64> bounds(i64 nth) const {
    const i64 outer = blocks.quotient(nth), start = (nth - outer * blocks.value) * block_size;
    return {outer * length + start, outer * length + minimum(start + block_size, length)};
  }
};

// All the work on one slice, by a team whose threads each walk(convert) their share of it. `index`
// is that of its parameters and reports. A team without a slice still takes part in the merges.
template <class Tile, class Job, class Walk>
GQ_FN void map_slice(const Job& job, Walk walk, int team, bool has_slice, i64 index) {
  using Scheme = typename Job::Scheme;
  [[maybe_unused]] const bool reports = has_slice && (threadIdx.x & (team - 1)) == 0;
  Scheme scheme;
  if constexpr (kFindsRange<Scheme>) {
    typename Scheme::BlockStats stats;
    walk([&](i64, int, auto x) { stats.add(x); });
    merge_in_team<Tile>(stats, team);
    if constexpr (kCandidates<Scheme> == 1) {
      scheme = job.scheme_for(stats);
    } else {
      i32 least = Codes<i32>::kHighest;
#pragma unroll 1
      for (i32 candidate = 0; candidate < kCandidates<Scheme>; ++candidate) {
        const Scheme trial = job.scheme_for(stats, candidate);
        SquaredError error;
        walk([&](i64, int, auto x) { error.sum += trial.squared_error(x); });
        if (team > kWarp) __syncthreads();  // The last merge may still be reading.
        merge_in_team<Tile>(error, team);
        if (error.sum + trial.handicap() < least)
          least = error.sum + trial.handicap(), scheme = trial;
      }
    }
    if (reports) scheme.report(job.emitter(index));
  } else if (has_slice) {
    scheme = job.scheme(index);
  } else if constexpr (!kReduces<Scheme>) {
    return;
  }
  if constexpr (kReduces<Scheme>) {
    typename Scheme::Accumulator total;
    walk([&](i64, int, auto... x) { return scheme(total, x...); });
    merge_in_team<Tile>(total, team);
    if (reports) scheme.report(total, job.emitter(index));
  } else {
    walk([&](i64, int, auto... x) { return scheme(x...); });
  }
}

// Blocks along the last axis are runs in memory, and each gets a team of neighbouring threads.
// kRagged says that a run may begin or end inside a pack.
template <class Job, class TileType, bool kFits, bool kRagged, bool kSwizzles> struct MapRuns {
  using Tile = TileType;
  Job job;
  BlockGrid grid;
  i64 slices, team_log2;

  GQ_FN void run() const {
    const int team = 1 << team_log2, member = threadIdx.x & (team - 1);
    const i64 slice = thread_in_grid<Tile>() >> team_log2;
    const Pair<i64> run = slice < slices ? grid.bounds(slice) : Pair<i64>{0, 0};
    const i64 first = body_of<Tile>(run.first) + member * Tile::kLanes;
    const Share<Job, Tile, kFits> share{job, first, team * Tile::kLanes, run.second};
    const auto walk = [&](auto convert) {
      share.convert(convert);
      if constexpr (kRagged) convert_edges<Tile>(job, run.first, run.second, member, team, convert);
    };
    const Divisor& blocks = grid.blocks;
    const i64 index =
        kSwizzles ? swizzled(blocks.quotient(slice), blocks.remainder(slice), blocks.value) : slice;
    map_slice<Tile>(job, walk, team, slice < slices, index);
  }
};

// A thread block takes one tile, and deals its rows out to groups of 2^width_log2 threads. Rows
// begin and end at multiples of kLanes.
template <class Job, class TileType, bool kFits> struct MapTiles {
  using Tile = TileType;
  Job job;
  BlockGrid down, across;
  i64 width_log2;

  GQ_FN void run() const {
    const Pair<i64> rows = down.bounds(across.blocks.quotient(blockIdx.x));
    const Pair<i64> columns = across.bounds(across.blocks.remainder(blockIdx.x));
    const i64 column = columns.first + (threadIdx.x & ((1 << width_log2) - 1)) * Tile::kLanes;
    const i64 first = (rows.first + (threadIdx.x >> width_log2)) * across.length + column;
    const Share<Job, Tile, kFits> share{job, first, (Tile::kThreads >> width_log2) * across.length,
                                        column < columns.second ? rows.second * across.length : 0};
    map_slice<Tile>(
        job, [&](auto convert) { share.convert(convert); }, Tile::kThreads, true, blockIdx.x);
  }
};

// Blocks along another axis are bands of rows, with one slice in each column. A thread block takes
// a band's next 2^width_log2 packs, and deals its rows out. `inner` is a multiple of kLanes.
template <class Job, class TileType, bool kFits> struct MapBands {
  using Tile = TileType;
  using Scheme = typename Job::Scheme;
  Job job;
  BlockGrid grid;
  i64 inner, width_log2;
  Divisor strips;  // Across a band.

  GQ_FN void run() const {
    const int width = 1 << width_log2, place = threadIdx.x & (width - 1);
    const int row = threadIdx.x >> width_log2, rows = Tile::kThreads >> width_log2;
    const i64 band = strips.quotient(blockIdx.x);
    const i64 strip_start = (blockIdx.x - band * strips.value) * width * Tile::kLanes;
    const i64 column = strip_start + place * Tile::kLanes;
    const Pair<i64> bounds = grid.bounds(band);
    const i64 end = column < inner ? bounds.second * inner : 0;
    const Share<Job, Tile, kFits> share{job, (bounds.first + row) * inner + column, rows * inner,
                                        end};

    // Each scheme is built by one thread, for all the rows. The layout is (lane, place).
    __shared__ Uninitialized<Scheme, kWarp * Tile::kLanes> schemes;
    const auto for_each_slice = [&](auto visit) {
      for (int index = threadIdx.x; index < width * Tile::kLanes; index += Tile::kThreads) {
        const i64 at = strip_start + (index & (width - 1)) * Tile::kLanes + (index >> width_log2);
        if (at < inner) visit(index, band * inner + at);
      }
    };
    // Merges what each thread has for its lanes, leaving each column's total at its index.
    const auto merge_rows = [&](auto& shared, const auto& of_lane) {
#pragma unroll
      for (int lane = 0; lane < Tile::kLanes; ++lane) {
        shared[(row * Tile::kLanes + lane) * width + place] = of_lane[lane];
      }
      fold<Tile>(shared, Tile::kSpan, width * Tile::kLanes);
    };

    if constexpr (kFindsRange<Scheme>) {
      typename Scheme::BlockStats of_lane[Tile::kLanes];
      share.convert([&](i64, int lane, auto x) { of_lane[lane].add(x); });
      __shared__ Uninitialized<typename Scheme::BlockStats, Tile::kSpan> stats;
      merge_rows(stats, of_lane);
      for_each_slice([&](int index, i64 slice) {
        const Scheme scheme = job.scheme_for(stats[index]);
        scheme.report(job.emitter(slice));
        schemes[index] = scheme;
      });
    } else {
      for_each_slice([&](int index, i64 slice) { schemes[index] = job.scheme(slice); });
    }
    __syncthreads();

    Scheme scheme_of[Tile::kLanes];
#pragma unroll
    for (int lane = 0; lane < Tile::kLanes; ++lane) {
      if (column < inner) scheme_of[lane] = schemes[lane * width + place];
    }
    if constexpr (kReduces<Scheme>) {
      typename Scheme::Accumulator of_lane[Tile::kLanes];
      share.convert([&](i64, int lane, auto... x) { return scheme_of[lane](of_lane[lane], x...); });
      __shared__ Uninitialized<typename Scheme::Accumulator, Tile::kSpan> totals;
      merge_rows(totals, of_lane);
      for_each_slice(
          [&](int index, i64 slice) { schemes[index].report(totals[index], job.emitter(slice)); });
    } else if (column < inner) {
      share.convert([&](i64, int lane, auto... x) { return scheme_of[lane](x...); });
    }
  }
};

}  // namespace gq
