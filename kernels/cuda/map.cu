// Converts every element with the scheme of its slice.
#include "columns.cuh"
#include "runs.cuh"
#include "shared_converter.cuh"

namespace gq {

// Reports are written apart from the elements, because an empty tensor has slices too.
template <class Tile, class Job> GQ_FN void report_slices(const Job& job, i64 slices) {
  if constexpr (Job::kHasReport) {
    const i64 threads = i64(gridDim.x) * Tile::kThreads;
#pragma unroll 1
    for (i64 slice = thread_in_grid<Tile>(); slice < slices; slice += threads) job.report(slice);
  }
}

// Gives each thread block one tile. prepare(start, length) returns the converter, and runs while
// the loads are in flight. Going backwards starts with the data that an earlier kernel touched
// last, which is still in L2.
template <class Tile, bool kBackwards, class Job, class Prepare>
GQ_FN void map_tile(const Job& job, i64 size, Prepare prepare) {
  const i64 start = i64(kBackwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * Tile::kElements;
  const int length = int(minimum<i64>(size - start, Tile::kElements));
  const Run<Job, Tile, Tile::kThreads, true> tile(job, start, length);
  tile.convert(prepare(start, length));
}

// One scheme for all elements.
template <class Job, class TileType, bool kBackwards> struct MapTensor {
  using Tile = TileType;
  Job job;
  i64 size, slices;

  GQ_FN void run() const {
    if (size > 0) {
      map_tile<Tile, kBackwards>(job, size,
                                 [&](i64, int) { return shared_converter<Tile>(job, 0); });
    }
    report_slices<Tile>(job, slices);
  }
};

// MapTensor, with an output whose rows lie apart.
template <class Job, class Tile> using MapPitched = MapTensor<SpacedOutput<Job>, Tile, false>;

// Runs of at least kShortestRow elements share a scheme. A thread block builds one for each row
// that its tile touches, in shared memory. kRagged says that a pack may straddle two rows.
template <class Job, class TileType, bool kBackwards, int kShortestRow, bool kRagged>
struct MapRows {
  using Tile = TileType;
  using Scheme = typename Job::Scheme;
  static_assert(Tile::kElements <= 1 << 15 && Tile::kLanes <= kShortestRow);
  Job job;
  i64 size;
  Rows rows;
  Divisor channels;

  GQ_FN void run() const {
    __shared__ Uninitialized<Scheme, Tile::kElements / kShortestRow + 2> schemes;
    map_tile<Tile, kBackwards>(job, size, [&](i64 start, int length) {
      const RowsInTile tile = rows.from(start);
      const bool wraps = size > channels.value * rows.length.value;
#pragma unroll 1
      for (int row = threadIdx.x; row <= tile.of(length - 1); row += Tile::kThreads) {
        schemes[row] = job.scheme(wraps ? channels.remainder(tile.first + row) : tile.first + row);
      }
      __syncthreads();

      return [tile](int offset, int lane, auto... x) {
        const Scheme scheme = schemes[tile.of(kRagged ? offset + lane : offset)];
        return scheme(x...);
      };
    });
    report_slices<Tile>(job, channels.value);
  }
};

template <class Job, class TileType> struct MapColumns {
  using Tile = TileType;
  Job job;
  Columns columns;

  GQ_FN void run() const {
    columns.walk<Tile>(job, [](const auto& scheme, int, auto... x) { return scheme(x...); });
    report_slices<Tile>(job, columns.channels.value);
  }
};

}  // namespace gq
