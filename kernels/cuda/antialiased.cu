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

// What the first launch leaves for the second: the results of all bytes, and then two QuadTables
// for each picture. A stack has only one pair.
template <class Output, int kChannels, bool kIsShort> struct Tables {
  using Table = QuadTable<kIsShort>;
  static constexpr int kResults = kChannels * 256 * sizeof(Output) / sizeof(uint4);
  uint4* memory;

  GQ_FN Table of(const PictureBatch& batch, const Picture& picture, i64 image,
                 bool is_horizontal) const {
    const i64 fixed = Table::room(0, batch.height) + Table::room(0, batch.width);
    i64 start = kResults + (batch.is_list ? picture.lengths_before + image * fixed : 0);
    i32 count = picture.rows.end(batch.height) - picture.rows.begin();
    if (is_horizontal) {
      start += Table::room(picture.rows.length, batch.height);
      count = picture.columns.end(batch.width) - picture.columns.begin();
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
  static_assert(Sampler::kRadius <= 2, "QuadTable::room would be too small");
  Channels<Job, Tile, kChannels> channels;
  Tables<typename Job::Output, kChannels, Sampler::kHasShortWeights> tables;
  PictureBatch batch;

  GQ_FN void run() const {
    if (blockIdx.x == gridDim.x - 1) {
      return channels.tabulate(reinterpret_cast<typename Job::Output*>(tables.memory));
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

// The source goes by in chunks of 32 lines and up to kStaged quads, while the sums stay in
// registers, so any ratio fits. In either pass a thread makes one quad: 32 indices by 8 groups of
// four lines. kLanes is 4 if the result's rows are aligned for packs of so many, and else 1.
template <class Job, class TileType, int kChannels, bool kIsNv12, bool kIsShort, bool kPlanar>
struct ResizeAntialiased {
  using Tile = TileType;
  using Output = typename Job::Output;
  using Table = QuadTable<kIsShort>;
  using Sums = QuadSums<kChannels, kIsShort>;
  using Quads = u32[kChannels];
  static constexpr int kGroups = kSide / 4, kStaged = 79;
  static constexpr int kResults = Tables<Output, kChannels, kIsShort>::kResults;
  static_assert(Tile::kThreads == kSide * kGroups);
  Channels<Job, Tile, kChannels> channels;
  Tables<Output, kChannels, kIsShort> tables;
  SquareGrid grid;

  struct Work {
    PatchReader<kChannels, kIsNv12> reader;
    Squares squares;
    Table down, across;
  };

  // The odd pitches spread both the writes and the reads over the banks.
  struct Shared {
    uint4 source[kChannels][kGroups][kStaged];
    uint4 between[kChannels][kGroups][kGroups + 1];
  };

  GQ_FN void run() const {
    __shared__ Shared shared;
    __shared__ uint4 results[kResults];
    if (threadIdx.x < kResults) results[threadIdx.x] = tables.memory[threadIdx.x];
    const Work& work = made_once([&] {
      const i64 image = grid.image();
      const Picture picture = grid.batch.picture(channels.jobs[0].inputs[0], image);
      return Work{PatchReader<kChannels, kIsNv12>(picture), grid.squares(picture),
                  tables.of(grid.batch, picture, image, false),
                  tables.of(grid.batch, picture, image, true)};
    });
#pragma unroll 1
    for (Side rows = work.squares.rows; rows.start < work.squares.bottom; rows.start += kSide) {
      Quads quads = {};
      if (!rows.is_padding() && !work.squares.columns.is_padding()) {
        // Only Pillow, whose weights are not short, ever goes down first.
        if (!kIsShort && work.reader.picture().is_vertical_first)
          filter<true>(work, rows, shared, quads);
        else filter<false>(work, rows, shared, quads);
      }
      store(work.squares, rows, reinterpret_cast<const Output*>(results), quads);
    }
  }

  // Leaves this thread the quads of row threadIdx.x / 8, at the place threadIdx.x % 8.
  template <bool kDownFirst>
  GQ_FN void filter(const Work& work, const Side& rows, Shared& shared, Quads& quads) const {
    const Table &along = kDownFirst ? work.down : work.across,
                &across = kDownFirst ? work.across : work.down;
    const Side &inner = kDownFirst ? rows : work.squares.columns,
               &outer = kDownFirst ? work.squares.columns : rows;
    const int lane = threadIdx.x % kSide, warp = threadIdx.x / kSide;
    const int index = threadIdx.x / kGroups, group = threadIdx.x % kGroups;
    const auto first_span = from_global(along.span(inner.entry(lane))),
               second_span = from_global(across.span(outer.entry(index)));
    const i32 first_quad = __shfl_sync(0xffffffff, first_span.first, 0);
    const i32 last_quad = __shfl_sync(0xffffffff, first_span.end, kSide - 1);
    const i32 last_group = from_global(across.span(outer.entry(kSide - 1))).end;

    Sums second(from_global(across.precision()));
#pragma unroll 1
    for (i32 lines = from_global(across.span(outer.entry(0))).first; lines < last_group;
         lines += kGroups) {
      const int groups = minimum(last_group - lines, kGroups);
      Sums first(from_global(along.precision()));
#pragma unroll 1
      for (i32 start = first_quad; start < last_quad; start += kStaged) {
        const int count = minimum(last_quad - start, kStaged);
        if (start != first_quad) __syncthreads();
        stage<kDownFirst>(work, lines, groups, start, count, shared);
        __syncthreads();
        if (warp >= groups) continue;
        first.add(along, inner.entry(lane), first_span, start, count,
                  [&](int channel, int quad) { return shared.source[channel][warp][quad]; });
      }
#pragma unroll
      for (int n = 0; n < kChannels; ++n)
        reinterpret_cast<u32*>(shared.between[n][warp])[lane] = first.quad(n);
      __syncthreads();
      second.add(across, outer.entry(index), second_span, lines, groups,
                 [&](int channel, int quad) { return shared.between[channel][quad][group]; });
    }
#pragma unroll
    for (int n = 0; n < kChannels; ++n) quads[n] = second.quad(n);
    if constexpr (kDownFirst) turn(shared, quads);
  }

  // Neighbouring threads read neighbouring patches of a row, whichever way the lines run.
  template <bool kDownFirst>
  GQ_FN void stage(const Work& work, i32 lines, int groups, i32 start, int count,
                   Shared& shared) const {
    const u32 width = kDownFirst ? groups : count, reciprocal = (1 << 20) / width + 1;
#pragma unroll 1
    for (u32 item = threadIdx.x; item < u32(groups * count); item += Tile::kThreads) {
      const int down = item * reciprocal >> 20, right = item - down * width;
      const int group = kDownFirst ? right : down, quad = kDownFirst ? down : right;
      u32 patch[kChannels][4];
      work.reader.read(4 * (down + (kDownFirst ? start : lines)),
                       4 * (right + (kDownFirst ? lines : start)), patch);
#pragma unroll
      for (int n = 0; n < kChannels; ++n) {
        if constexpr (kDownFirst) transpose_bytes(patch[n]);
        shared.source[work.reader.channel_at(n)][group][quad] = bit_cast<uint4>(patch[n]);
      }
    }
  }

  // From quads that run down a column to quads that run along a row.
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
                   Quads& quads) const {
    const PictureBatch& batch = grid.batch;
    const int row = threadIdx.x / kGroups, column = threadIdx.x % kGroups * 4;
    const i32 y = rows.start + row, x = squares.columns.start + column;
    if (y >= batch.height || x >= batch.width) return;
    if (!(rows.shows(row) && squares.columns.shows(column) && squares.columns.shows(column + 3))) {
      u32 kept = 0;
#pragma unroll
      for (int n = 0; n < 4; ++n)
        kept |= rows.shows(row) && squares.columns.shows(column + n) ? 255u << 8 * n : 0;
#pragma unroll
      for (u32& quad : quads) quad = (quad & kept) | (u32(batch.padding) * 0x01010101 & ~kept);
    }
    Output* const first =
        channels.jobs[0].output_at(batch.output_index<kChannels, kPlanar>(squares.image, 0, y, x));
    const i32 plane = batch.height * batch.width;
    // The thread's values are counted in the order in which they lie.
#pragma unroll
    for (int n = 0; n < 4 * kChannels; n += Tile::kLanes) {
      const auto channel_of = [](int at) { return kPlanar ? at / 4 : at % kChannels; };
      const auto pixel_of = [](int at) { return kPlanar ? at % 4 : at / kChannels; };
      if (Tile::kLanes == 1 && x + pixel_of(n) >= batch.width) continue;
      pack_of<Output, Tile::kLanes>([&](int lane) {
        return results[channel_of(n + lane) * 256 +
                       (quads[channel_of(n + lane)] >> 8 * pixel_of(n + lane) & 255)];
      }).template store<Tile::kMemory>(first + (kPlanar ? channel_of(n) * plane + pixel_of(n) : n));
    }
  }
};

}  // namespace gq
