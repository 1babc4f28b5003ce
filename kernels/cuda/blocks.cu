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

// Blocks along the last axis are runs in memory, and each gets a team of neighbouring threads.
// kRagged says that a run may begin or end inside a pack.
template <class Job, class TileType, bool kFits, bool kRagged> struct MapRuns {
  using Tile = TileType;
  using Scheme = typename Job::Scheme;
  Job job;
  BlockGrid grid;
  i64 slices, team_log2;

  GQ_FN void run() const {
    const int team = 1 << team_log2, member = threadIdx.x & (team - 1);
    const i64 slice = thread_in_grid<Tile>() >> team_log2;
    // A team without a slice still takes part in the merge.
    const Pair<i64> run = slice < slices ? grid.bounds(slice) : Pair<i64>{0, 0};
    const i64 first = body_of<Tile>(run.first) + member * Tile::kLanes;
    const Share<Job, Tile, kFits> share{job, first, team * Tile::kLanes, run.second};
    const auto walk = [&](auto convert) {
      share.convert(convert);
      if constexpr (kRagged) convert_edges<Tile>(job, run.first, run.second, member, team, convert);
    };

    Scheme scheme;
    if constexpr (kFindsRange<Scheme>) {
      typename Scheme::BlockStats stats;
      walk([&](i64, int, auto x) { stats.add(x); });
      merge_in_team<Tile>(stats, team);
      scheme = Scheme(stats);
      if (member == 0 && slice < slices) scheme.report(job.emitter(slice));
    } else if (slice < slices) {
      scheme = job.scheme(slice);
    } else if constexpr (!kReduces<Scheme>) {
      return;
    }
    if constexpr (kReduces<Scheme>) {
      typename Scheme::Accumulator total;
      walk([&](i64, int, auto... x) { return scheme(total, x...); });
      merge_in_team<Tile>(total, team);
      if (member == 0 && slice < slices) scheme.report(total, job.emitter(slice));
    } else {
      walk([&](i64, int, auto... x) { return scheme(x...); });
    }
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
        const Scheme scheme(stats[index]);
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
