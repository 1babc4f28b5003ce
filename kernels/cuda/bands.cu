// Bands of rows with one slice in each column: quantization blocks along another axis than the
// last, or stretches of the columns of a matrix.
#include "slices.cuh"
#include "strides.cuh"

namespace gq {

// A thread block takes a strip of a band, kWidth packs wide, and deals its rows out. Each column's
// scheme is built by one thread, for all the rows. `inner` is a multiple of kLanes. With
// kSharesSlices a whole column is one slice, and the bands only divide the work.
template <class Job, class TileType, int kWidth, bool kFits, bool kSharesSlices> struct MapBands {
  using Tile = TileType;
  using Scheme = typename Job::Scheme;
  static constexpr int kColumns = kWidth * Tile::kLanes, kRows = Tile::kThreads / kWidth;
  Job job;
  BlockGrid grid;
  i64 inner;
  Divisor strips;  // Across a band.

  GQ_FN void run() const {
    const i64 band = strips.quotient(blockIdx.x);
    const i64 left = (blockIdx.x - band * strips.value) * kColumns;
    const int width = int(minimum<i64>(inner - left, kColumns));
    const int column = threadIdx.x % kWidth * Tile::kLanes, row = threadIdx.x / kWidth;
    const auto [top, height] = grid.place_of(band);
    const Column<Job, Tile, kFits> packs(job.from(top * inner + left), row * inner + column,
                                         kRows * inner, column < width ? height * inner : 0);

    // Calls visit(column, slice) for this thread's share of the strip's columns.
    const auto for_each_slice = [&](auto visit) {
#pragma unroll 1
      for (int n = threadIdx.x; n < width; n += Tile::kThreads) {
        visit(n, (kSharesSlices ? 0 : band * inner) + left + n);
      }
    };
    __shared__ Uninitialized<Scheme, kColumns> schemes;
    if constexpr (kFindsRange<Scheme> && !kSharesSlices) {
      typename Scheme::BlockStats of_lane[Tile::kLanes];
      packs.convert([&](i64, int lane, auto x) { of_lane[lane].add(x); });
      const auto stats_of = merge_columns(of_lane);
      for_each_slice([&](int n, i64 slice) {
        const Scheme scheme = job.scheme_for(stats_of(n));
        scheme.report(job.emitter(slice));
        schemes[n] = scheme;
      });
    } else {
      for_each_slice([&](int n, i64 slice) {
        schemes[n] = job.scheme(slice);
        if constexpr (kSharesSlices) {
          if (band == 0) job.report(slice);
        }
      });
    }
    __syncthreads();

    Scheme scheme_of[Tile::kLanes];
#pragma unroll
    for (int lane = 0; lane < Tile::kLanes; ++lane) {
      scheme_of[lane] = schemes[(column < width ? column : 0) + lane];
    }
    if constexpr (kReduces<Scheme>) {
      typename Scheme::Accumulator of_lane[Tile::kLanes];
      packs.convert([&](i64, int lane, auto... x) { return scheme_of[lane](of_lane[lane], x...); });
      const auto total_of = merge_columns(of_lane);
      for_each_slice([&](int n, i64 slice) { schemes[n].report(total_of(n), job.emitter(slice)); });
    } else {
      packs.convert([&](i64, int lane, auto... x) { return scheme_of[lane](x...); });
    }
  }

  // Takes what each thread has for its lanes, and returns a function that gives a column's total.
  template <class Accumulator>
  static GQ_FN auto merge_columns(const Accumulator (&of_lane)[Tile::kLanes]) {
    __shared__ Uninitialized<Accumulator, Tile::kSpan> shared;
#pragma unroll
    for (int lane = 0; lane < Tile::kLanes; ++lane) {
      shared[threadIdx.x * Tile::kLanes + lane] = of_lane[lane];
    }
    __syncthreads();
    return [](int column) {
      Accumulator total = shared[column];
#pragma unroll 8
      for (int row = 1; row < kRows; ++row) total.merge(shared[row * kColumns + column]);
      return total;
    };
  }
};

}  // namespace gq
