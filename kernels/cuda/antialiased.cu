// Resizes, crops or pads, and converts pictures of any sizes into one batch, as Pillow does.
//
// Both passes work alike, on quads in shared memory. The first goes along some lines of the source,
// which are its rows or its columns. The second goes across those lines.
#include "channels.cuh"
#include "merge.cuh"
#include "patches.cuh"
#include "quads.cuh"
#include "squares.cuh"

namespace gq {

// The units of memory that a QuadTable may take, which depend on the filter's radius.
struct TableRoom {
  i64 per_source_index, per_result_index;

  GQ_FN i64 of(i64 length, i64 size) const {
    return 1 + length * per_source_index + size * per_result_index;
  }
};

// What the first launch leaves for the second: the results of all bytes and of the padding, and
// then two QuadTables for each picture. A stack has only one pair.
template <class Output, int kChannels, bool kIsShort> struct Tables {
  using Table = QuadTable<kIsShort>;
  static constexpr int kPadding = kChannels * 256;
  static constexpr int kResults = kPadding * sizeof(Output) / sizeof(uint4) + 1;
  uint4* memory;
  TableRoom room;

  GQ_FN Table of(const ResizeBatch& batch, const Picture& picture, i64 image,
                 bool is_horizontal) const {
    const i64 fixed = room.of(0, batch.height) + room.of(0, batch.width);
    const i64 before = picture.lengths_before * room.per_source_index + image * fixed;
    i64 start = kResults + (batch.is_list ? before : 0);
    i32 count = picture.rows.end() - picture.rows.begin();
    if (is_horizontal) {
      start += room.of(picture.rows.length, batch.height);
      count = picture.columns.end() - picture.columns.begin();
    }
    return {memory + start, count};
  }
};

struct LargestWeight {
  f64 value = 0;

  GQ_FN void merge(const LargestWeight& other) { value = maximum(value, other.value); }
};

// A thread block for each axis of each picture, and one for the results of all bytes. On the host,
// these tables would take longer than the whole resize does here.
template <class Job, class TileType, class Sampler, int kChannels> struct MakeTables {
  using Tile = TileType;
  using Output = typename Job::Output;
  Channels<Job, Tile, kChannels> channels;
  Tables<Output, kChannels, Sampler::kHasShortWeights> tables;
  ResizeBatch batch;

  GQ_FN void run() const {
    if (blockIdx.x == gridDim.x - 1) {
      Output* const results = reinterpret_cast<Output*>(tables.memory);
      channels.pad(batch, results + tables.kPadding, sizeof(uint4) / sizeof(Output));
      return channels.tabulate(results);
    }
    const bool is_horizontal = blockIdx.x % 2;
    const Picture picture = batch.picture(channels.jobs[0].inputs[0], blockIdx.x / 2);
    const Axis axis = is_horizontal ? picture.columns : picture.rows;
    const auto table = tables.of(batch, picture, blockIdx.x / 2, is_horizontal);
    const Sampler sampler(axis);
    const i32 precision = precision_of(sampler, axis.resized);
    if (threadIdx.x == 0) *table.precision() = precision;
    for (i32 n = threadIdx.x; n < table.count; n += Tile::kThreads) {
      const Window window = sampler.window(axis.first + axis.begin() + n);
      const i32 first = window.first / 4, end = (window.end + 3) / 4;
      *table.span(n) = {first, end};
      const f64 sum = sum_and_peak(sampler, window).first;
      for (i32 quad = first; quad < end; ++quad) {
        i32 taps[4];
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          const i32 at = 4 * quad + k;
          const bool is_inside = window.first <= at && at < window.end;
          taps[k] =
              is_inside ? Sampler::to_fixed(sampler.raw_weight(window, at), sum, precision) : 0;
        }
        table.set(n, quad - first, taps);
      }
    }
  }

  static GQ_FN i32 precision_of(const Sampler& sampler, i32 resized) {
    if (!sampler.needs_largest_weight()) return Sampler::precision();
    LargestWeight largest;
    for (i32 index = threadIdx.x; index < resized; index += Tile::kThreads) {
      const auto [sum, peak] = sum_and_peak(sampler, sampler.window(index));
      largest.merge({divide(peak, sum)});
    }
    merge_in_team<Tile, Tile::kThreads>(largest);
    return Sampler::precision(largest.value);
  }

  static GQ_FN Pair<f64> sum_and_peak(const Sampler& sampler, const Window& window) {
    f64 sum = 0, peak = 0;
    for (i32 at = window.first; at < window.end; ++at) {
      const f64 weight = sampler.raw_weight(window, at);
      sum += weight, peak = maximum(peak, weight);
    }
    return {sum, peak};
  }
};

// Lines come in groups of four. In the first pass a warp takes a group, up to kStaged quads at a
// time, and each thread makes one quad of it. The second pass follows after kHeld groups. The sums
// stay in registers meanwhile, so any ratio fits. The results are stored in packs of kLanes.
template <class Job, class TileType, int kChannels, class Colours, bool kIsShort,
          Arrangement kArrangement>
struct ResizeAntialiased {
  using Tile = TileType;
  using Output = typename Job::Output;
  using Table = QuadTable<kIsShort>;
  using Sums = QuadSums<kChannels, kIsShort>;
  using Quads = u32[kChannels];
  static constexpr int kGroups = kSide / 4, kHeld = 24;
  // This many quads keep shared memory within 48 KiB.
  static constexpr int kStaged = kChannels < 4 ? 79 : 55;
  static constexpr int kResults = Tables<Output, kChannels, kIsShort>::kResults;
  static_assert(Tile::kThreads == kSide * kGroups);
  Channels<Job, Tile, kChannels> channels;
  Tables<Output, kChannels, kIsShort> tables;
  SquareGrid grid;

  struct Work {
    PatchReader<kChannels, Colours> reader;
    Squares squares;
    Table down, across;
  };

  // The odd pitches spread both the writes and the reads over the banks.
  struct Shared {
    uint4 source[kChannels][kGroups][kStaged];
    uint4 between[kChannels][kHeld][kGroups + 1];
  };

  GQ_FN void run() const {
    __shared__ Shared shared;
    __shared__ uint4 results[kResults];
#pragma unroll
    for (int n = 0; n < kResults; n += Tile::kThreads) {
      if (n + threadIdx.x < kResults) results[n + threadIdx.x] = tables.memory[n + threadIdx.x];
    }
    const Work& work = made_once([&] {
      const i64 image = grid.image();
      const Picture picture = grid.batch.picture(channels.jobs[0].inputs[0], image);
      return Work{PatchReader<kChannels, Colours>(picture), grid.squares(picture),
                  tables.of(grid.batch, picture, image, false),
                  tables.of(grid.batch, picture, image, true)};
    });
#pragma unroll 1
    for (Side rows = work.squares.rows; rows.start < work.squares.bottom; rows.start += kSide) {
      Quads quads = {};
      if (!rows.is_padding() && !work.squares.columns.is_padding()) {
        filter(work, rows, shared, quads);
        work.reader.restore_order(quads);
      }
      store(work.squares, rows, reinterpret_cast<const Output*>(results), quads);
    }
  }

  // The quads that a square's 32 indices need along one axis.
  struct Pass {
    const Table& table;
    const Side& side;
    i32 first, end;

    GQ_FN Pass(const Table& table, const Side& side)
        : table(table),
          side(side),
          first(from_global(table.span(side.entry(0))).first),
          end(from_global(table.span(side.entry(kSide - 1))).end) {}
  };

  // Leaves this thread the quads of row threadIdx.x / 8, at the place threadIdx.x % 8.
  GQ_FN void filter(const Work& work, const Side& rows, Shared& shared, Quads& quads) const {
    const Pass across(work.across, work.squares.columns), down(work.down, rows);
    // Only Pillow, whose weights are not short, ever goes down first.
    if (!kIsShort && work.reader.picture().is_vertical_first) {
      both_passes<true, false>(work, down, across, shared, quads);
      turn(shared, quads);
    } else if (across.end - across.first <= kStaged && down.end - down.first <= kHeld) {
      both_passes<false, true>(work, across, down, shared, quads);
    } else {
      both_passes<false, false>(work, across, down, shared, quads);
    }
  }

  // With kFits neither pass needs a second round, so no sums take up registers during the loads.
  template <bool kDownFirst, bool kFits>
  GQ_FN void both_passes(const Work& work, const Pass& first, const Pass& second, Shared& shared,
                         Quads& quads) const {
    const i32 entry = second.side.entry(threadIdx.x / kGroups);
    Sums sums(from_global(second.table.precision()));
    i32 start = second.first;
#pragma unroll 1
    do {
      const int groups = minimum(second.end - start, kHeld);
      first_pass<kDownFirst, kFits>(work, first, start, groups, shared);
      __syncthreads();
      sums.template add<kFits>(second.table, entry, from_global(second.table.span(entry)), start,
                               groups, [&](int channel, int quad) {
                                 return shared.between[channel][quad][threadIdx.x % kGroups];
                               });
      __syncthreads();
    } while (!kFits && (start += kHeld) < second.end);
#pragma unroll
    for (int n = 0; n < kChannels; ++n) quads[n] = sums.quad(n);
  }

  // Along rows, a warp reads its own group and waits for no other. Columns are read by the whole
  // thread block, so that neighbouring threads still read neighbouring patches of a row.
  template <bool kDownFirst, bool kFits>
  GQ_FN void first_pass(const Work& work, const Pass& pass, i32 first_group, int groups,
                        Shared& shared) const {
    const int lane = threadIdx.x % kSide, warp = threadIdx.x / kSide;
    const int read = kDownFirst ? threadIdx.x % kGroups : warp;
    const i32 entry = pass.side.entry(lane), precision = from_global(pass.table.precision());
    const auto span = from_global(pass.table.span(entry));
    const auto wait_for_readers = [] { kDownFirst ? __syncthreads() : __syncwarp(); };
#pragma unroll 1
    for (int done = 0; done + (kDownFirst ? 0 : warp) < groups; done += kGroups) {
      const bool has_group = !kDownFirst || done + warp < groups;
      Sums sums(precision);
      i32 start = pass.first;
#pragma unroll 1
      do {
        const int count = minimum(pass.end - start, kStaged);
#pragma unroll 1
        for (int quad = kDownFirst ? threadIdx.x / kGroups : lane;
             quad < count && (!kDownFirst || done + read < groups); quad += kSide) {
          stage<kDownFirst>(
              work, first_group + done + read, start + quad,
              [&](int channel) -> auto& { return shared.source[channel][read][quad]; });
        }
        wait_for_readers();
        if (has_group) {
          sums.template add<kFits>(
              pass.table, entry, span, start, count,
              [&](int channel, int quad) { return shared.source[channel][warp][quad]; });
        }
        wait_for_readers();
      } while (!kFits && (start += kStaged) < pass.end);
#pragma unroll
      for (int n = 0; n < kChannels; ++n) {
        if (has_group) reinterpret_cast<u32*>(shared.between[n][done + warp])[lane] = sums.quad(n);
      }
    }
  }

  // Puts each channel's quad of a group of lines at place_of(channel).
  template <bool kDownFirst, class PlaceOf>
  static GQ_FN void stage(const Work& work, i32 group, i32 quad, PlaceOf place_of) {
    u32 patch[kChannels][4];
    work.reader.read(4 * (kDownFirst ? quad : group), 4 * (kDownFirst ? group : quad), patch);
#pragma unroll
    for (int n = 0; n < kChannels; ++n) {
      if constexpr (kDownFirst) transpose_bytes(patch[n]);
      place_of(n) = bit_cast<uint4>(patch[n]);
    }
  }

  // Turns quads that run down a column into quads that run along a row.
  static GQ_FN void turn(Shared& shared, Quads& quads) {
    const int index = threadIdx.x / kGroups, group = threadIdx.x % kGroups;
    auto& pixels = reinterpret_cast<u8(&)[kChannels][kSide][kSide + 4]>(shared.source);
#pragma unroll
    for (int n = 0; n < 4 * kChannels; ++n)
      pixels[n / 4][4 * group + n % 4][index] = u8(quads[n / 4] >> 8 * (n % 4));
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kChannels; ++n)
      quads[n] = reinterpret_cast<const u32*>(pixels[n][index])[group];
    __syncthreads();
  }

  GQ_FN void store(const Squares& squares, const Side& rows, const Output* results,
                   const Quads& quads) const {
    const int row = threadIdx.x / kGroups, column = threadIdx.x % kGroups * 4;
    const i32 y = rows.start + row, x = squares.columns.start + column;
    if (y >= squares.target.height || x >= squares.target.width) return;
    const auto shown = [&](int channel, int pixel) {
      return results[channel * 256 + (quads[channel] >> 8 * pixel & 255)];
    };
    if (rows.shows(row) && squares.columns.shows(column) && squares.columns.shows(column + 3)) {
      return store_pixels(squares.target, y, x, shown);
    }
    store_pixels(squares.target, y, x, [&](int channel, int pixel) {
      const bool shows = rows.shows(row) && squares.columns.shows(column + pixel);
      return shows ? shown(channel, pixel) : results[tables.kPadding + channel];
    });
  }

  // Stores four pixels from `x` on. `at` counts their values in the order of the output.
  template <class ResultOf>
  GQ_FN void store_pixels(const Target target, i32 y, i32 x, ResultOf result_of) const {
    const Places<kChannels, kArrangement> places{target, grid.batch.patches};
    constexpr bool kIsInterleaved = kArrangement == Arrangement::kInterleaved;
    const auto channel_of = [](int at) { return kIsInterleaved ? at % kChannels : at / 4; };
    const auto pixel_of = [](int at) { return kIsInterleaved ? at / kChannels : at % 4; };
    Output* const first = channels.jobs[0].output_at(places.index(y, x));
#pragma unroll
    for (int n = 0; n < 4 * kChannels; n += Tile::kLanes) {
      if (Tile::kLanes < 4 && x + pixel_of(n) >= target.width) continue;
      const auto pack = pack_of<Output, Tile::kLanes>(
          [&](int lane) { return result_of(channel_of(n + lane), pixel_of(n + lane)); });
      // The edge of a patch may fall between two packs.
      Output* const pixel = kArrangement == Arrangement::kPatches && Tile::kLanes < 4
                                ? channels.jobs[0].output_at(places.index(y, x + pixel_of(n)))
                                : first + pixel_of(n) * places.column_stride();
      places.in_each_frame(pixel + channel_of(n) * places.channel_stride(),
                           [&](Output* place) { pack.template store<Tile::kMemory>(place); });
    }
  }
};

}  // namespace gq
