// Bands of rows with one slice in each column: quantization blocks along another axis than the
// last, or stretches of the columns of a matrix.
#include "finish.cuh"
#include "slices.cuh"
#include "strides.cuh"

namespace gq {

// A thread block takes a strip of a band, kWidth packs wide, and deals its rows out.
template <class Tile, int kWidth> struct Strip {
  static constexpr int kColumns = kWidth * Tile::kLanes, kRows = Tile::kThreads / kWidth;
  i64 band, left;
  int width;

  // The first of this thread's columns.
  static GQ_FN int column() { return threadIdx.x % kWidth * Tile::kLanes; }

  // In shared memory, a gap after each pack's worth keeps neighbouring threads on different banks.
  static constexpr GQ_FN int place_of(u32 n) { return n + n / Tile::kLanes * (Tile::kLanes > 1); }
  template <class T, int kCount> using Padded = Uninitialized<T, place_of(kCount)>;

  // Calls visit(column) for this thread's share of the strip's columns.
  template <class Visit> GQ_FN void for_each_column(Visit visit) const {
#pragma unroll 1
    for (int n = threadIdx.x; n < width; n += Tile::kThreads) visit(n);
  }

  // Takes what each thread has for its lanes, and returns a function that gives a column's total.
  template <class Accumulator>
  static GQ_FN auto merge_columns(Accumulator (&of_lane)[Tile::kLanes]) {
    // The rows of one warp are merged in its registers.
    constexpr int kInWarp = kWidth < kWarp ? kWarp / kWidth : 1, kLeft = kRows / kInWarp;
    __shared__ Padded<Accumulator, kLeft * kColumns> shared;
    const int row = threadIdx.x / kWidth;
#pragma unroll
    for (int lane = 0; lane < Tile::kLanes; ++lane) {
      merge_in_warp<kWidth, kWarp>(of_lane[lane]);
      if (row % kInWarp == 0) {
        shared[place_of(row / kInWarp * kColumns + column()) + lane] = of_lane[lane];
      }
    }
    __syncthreads();
    return [](int column) {
      Accumulator total = shared[place_of(column)];
#pragma unroll 8
      for (int n = 1; n < kLeft; ++n)
        total.merge(shared[place_of(column) + n * place_of(kColumns)]);
      return total;
    };
  }
};

// `inner` is a multiple of a pack.
struct Bands {
  BlockGrid grid;
  i64 inner;
  Divisor strips;  // The number of strips across a band.

  template <class Strip> GQ_FN Strip strip() const {
    const i64 band = strips.quotient(blockIdx.x);
    const i64 left = (blockIdx.x - band * strips.value) * Strip::kColumns;
    return {band, left, int(minimum<i64>(inner - left, Strip::kColumns))};
  }

  template <class Tile, bool kFits, class Job, class Strip>
  GQ_FN Column<Job, Tile, kFits> packs(const Job& job, const Strip& strip) const {
    const auto [top, height] = grid.place_of(strip.band);
    const i64 row = threadIdx.x / (Tile::kThreads / Strip::kRows);
    return {job.from(top * inner + strip.left), row * inner + Strip::column(), Strip::kRows * inner,
            Strip::column() < strip.width ? height * inner : 0};
  }
};

// Each column's scheme is built by one thread, for all the rows. With kSharesSlices a whole column
// is one slice, and the bands only divide the work.
template <class Job, class TileType, int kWidth, bool kFits, bool kSharesSlices> struct MapBands {
  using Tile = TileType;
  using Scheme = typename Job::Scheme;
  using Strip = gq::Strip<Tile, kWidth>;
  Job job;
  Bands bands;

  GQ_FN void run() const {
    const Strip strip = bands.strip<Strip>();
    const auto packs = bands.packs<Tile, kFits>(job, strip);
    const i64 first_slice = (kSharesSlices ? 0 : strip.band * bands.inner) + strip.left;

    __shared__ typename Strip::template Padded<Scheme, Strip::kColumns> schemes;
    if constexpr (kFindsRange<Scheme> && !kSharesSlices) {
      typename Scheme::BlockStats of_lane[Tile::kLanes];
      reduce_with<Job, Tile, typename Scheme::BlockStats, true>(
          [&](int lane, auto x) { of_lane[lane].add(x); },
          [&](auto convert) { packs.convert(convert); });
      const auto stats_of = Strip::merge_columns(of_lane);
      strip.for_each_column([&](int n) {
        const Scheme scheme = job.scheme_for(stats_of(n));
        scheme.report(job.emitter(first_slice + n));
        schemes[Strip::place_of(n)] = scheme;
      });
    } else {
      strip.for_each_column([&](int n) {
        schemes[Strip::place_of(n)] = job.scheme(first_slice + n);
        if constexpr (kSharesSlices) {
          if (strip.band == 0) job.report(first_slice + n);
        }
      });
    }
    __syncthreads();

    Scheme scheme_of[Tile::kLanes];
    const int place = Strip::place_of(Strip::column() < strip.width ? Strip::column() : 0);
#pragma unroll
    for (int lane = 0; lane < Tile::kLanes; ++lane) scheme_of[lane] = schemes[place + lane];
    if constexpr (kReduces<Scheme>) {
      typename Scheme::Accumulator of_lane[Tile::kLanes];
      packs.convert([&](i64, int lane, auto... x) { return scheme_of[lane](of_lane[lane], x...); });
      const auto total_of = Strip::merge_columns(of_lane);
      strip.for_each_column([&](int n) {
        schemes[Strip::place_of(n)].report(total_of(n), job.emitter(first_slice + n));
      });
    } else {
      packs.convert([&](i64, int lane, auto... x) { return scheme_of[lane](x...); });
    }
  }
};

// Reduces the columns of a wide matrix. Narrow strips need few bands to fill the card, and so leave
// few partial results.
template <class Job, class TileType, int kWidth> struct ReduceBands {
  using Tile = TileType;
  using Scheme = typename Job::Scheme;
  using Accumulator = typename Scheme::Accumulator;
  using Strip = gq::Strip<Tile, kWidth>;
  Job job;
  Accumulator* partials;
  Bands bands;
  Finish finish;

  GQ_FN void run() const {
    if (finish.phases.has_first()) reduce_strip(bands.strip<Strip>());
    __shared__ Uninitialized<Accumulator, Tile::kThreads> merged;
    finish.run<Tile>(job, partials, merged);
  }

  GQ_FN void reduce_strip(const Strip& strip) const {
    const auto packs = bands.packs<Tile, false>(job, strip);
    const i64 first = strip.left + (Strip::column() < strip.width ? Strip::column() : 0);
    Scheme scheme_of[Tile::kLanes];
#pragma unroll
    for (int lane = 0; lane < Tile::kLanes; ++lane)
      scheme_of[lane] = job.element_scheme(first + lane);
    Accumulator of_lane[Tile::kLanes];
    reduce_with<Job, Tile, Scheme, true>(
        [&](int lane, auto... x) { return scheme_of[lane](of_lane[lane], x...); },
        [&](auto convert) { packs.convert(convert); });
    const auto total_of = Strip::merge_columns(of_lane);
    strip.for_each_column([&](int n) {
      if (finish.parts == 1) job.report(strip.left + n, total_of(n));
      else partials[strip.band * bands.inner + strip.left + n] = total_of(n);
    });
  }
};

}  // namespace gq
