// Converts every element with the scheme of its slice.
#include "columns.cuh"
#include "shared_converter.cuh"

namespace gq {

// Apart from the elements, because an empty tensor has slices too.
template <class Tile, class Job> GQ_FN void report_slices(const Job& job, i64 slices) {
  const i64 threads = i64(gridDim.x) * Tile::kThreads;
  for (i64 slice = thread_in_grid<Tile>(); slice < slices; slice += threads) job.report(slice);
}

// Gives each thread block one tile. prepare(start of the tile) returns the converter, and runs
// while the loads are in flight. Going backwards starts with the data that an earlier kernel
// touched last, which is still in L2.
template <class Tile, bool kBackwards, class Job, class Prepare>
GQ_FN void map_tile(const Job& job, i64 size, Prepare prepare) {
  const u32 tile = kBackwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const i64 start = i64(tile) * Tile::kElements;
  const Batch<Job, Tile> batch(job, start + threadIdx.x * Tile::kLanes, Tile::kSpan, size);
  const auto convert = prepare(start);
  batch.convert(convert);
  if (tile == gridDim.x - 1 && threadIdx.x == 0) {
    convert_edge<Tile>(job, pack_start<Tile>(size), size, convert);
  }
}

// One scheme for all elements.
template <class Job, class TileType, bool kBackwards> struct MapTensor {
  using Tile = TileType;
  Job job;
  i64 size, slices;

  GQ_FN void run() const {
    if (size > 0) {
      map_tile<Tile, kBackwards>(job, size, [&](i64) { return shared_converter<Tile>(job, 0); });
    }
    report_slices<Tile>(job, slices);
  }
};

// The same into rows that lie `gap` elements apart. No pack may straddle two rows.
template <class Job> struct PitchedJob : Job {
  Divisor row_length;
  i64 gap, start;

  GQ_FN auto* output_at(i64 index) const {
    return Job::output_at(start + index + row_length.quotient(index) * gap);
  }
};

template <class Job, class Tile> using MapPitched = MapTensor<PitchedJob<Job>, Tile, false>;

// Runs of at least kShortestRow elements share a scheme. A thread block builds one for each row
// that its tile touches, in shared memory. kRagged says that a pack may straddle two rows.
template <class Job, class TileType, bool kBackwards, int kShortestRow, bool kRagged>
struct MapRows {
  using Tile = TileType;
  static_assert(Tile::kElements <= 1 << 15, "the 32-bit division would be inexact");
  Job job;
  i64 size;
  Divisor inner, channels;
  // Within a tile, a longer row is as good as one of the tile's length, and 32 bits are enough.
  u64 row_length, row_multiplier;  // min(inner, kElements), and 2^32 over that, rounded up.

  GQ_FN void run() const {
    __shared__ Uninitialized<typename Job::Scheme, Tile::kElements / kShortestRow + 2> schemes;
    map_tile<Tile, kBackwards>(job, size, [&](i64 start) {
      const i64 first_row = inner.quotient(start);
      const u32 in_first_row = u32(minimum<i64>((first_row + 1) * inner.value - start, row_length));
      const u32 origin = u32(start) + in_first_row - u32(row_length);
      const auto row_of = [this, origin](i64 index) {
        return int(__umulhi(u32(index) - origin, u32(row_multiplier)));
      };

      const int last_row = row_of(minimum(start + Tile::kElements, size) - 1);
      for (int row = threadIdx.x; row <= last_row; row += Tile::kThreads) {
        schemes[row] = job.scheme(channels.remainder(first_row + row));
      }
      __syncthreads();

      return [row_of](i64 index, int lane, auto... x) {
        const auto scheme = schemes[row_of(kRagged ? index + lane : index)];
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
