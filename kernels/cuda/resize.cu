// Resizes, crops or pads, and converts pictures of any sizes into one batch.
//
// A thread block makes a square of the result. A warp lies along a row of it, and each thread has
// a few rows of one column.
#include "../samplers.cuh"
#include "channels.cuh"
#include "merge.cuh"

namespace gq {

constexpr int kSide = 32;

// One axis of a square. Where that reaches into the padding or past the result, it repeats the
// nearest index that shows the picture, so that only the store needs to know.
struct Side {
  i32 start, begin, end;

  GQ_FN Side(const Axis& axis, i32 size, i32 start)
      : start(start), begin(axis.begin()), end(axis.end(size)) {}

  GQ_FN i32 index(int n) const { return clamp(start + n, begin, end - 1); }
  GQ_FN i32 entry(int n) const { return index(n) - begin; }  // In the axis's WeightTable.
  GQ_FN bool shows(int n) const { return index(n) == start + n; }
  GQ_FN bool is_padding() const { return start >= end || start + kSide <= begin; }
};

template <class Tile> struct Square {
  static constexpr int kWarps = Tile::kThreads / kSide, kRows = kSide / kWarps;
  static_assert(kWarps >= 2 && kSide % kWarps == 0);
  i64 image;
  Picture picture;
  Side rows, columns;

  // In shared memory, which spares each thread the divisions and some thirty registers. Every
  // thread of the thread block must call this.
  static GQ_FN const Square& of_block(const PictureBatch& batch, const void* input) {
    __shared__ Uninitialized<Square, 1> shared;
    if (threadIdx.x == 0) {
      const u32 across = (batch.width + kSide - 1) / kSide,
                down = (batch.height + kSide - 1) / kSide;
      const u32 band = blockIdx.x / across, image = band / down;
      const Picture picture = batch.picture(input, image);
      shared[0] = {image, picture, Side(picture.rows, batch.height, band % down * kSide),
                   Side(picture.columns, batch.width, blockIdx.x % across * kSide)};
    }
    __syncthreads();
    return shared[0];
  }

  // This thread's places in the square.
  static GQ_FN int column() { return threadIdx.x % kSide; }
  static GQ_FN int row(int n) { return threadIdx.x / kSide + n * kWarps; }

  // Converts and stores value(n, channel), for each of this thread's rows.
  template <class Job, int kChannels, class Value>
  GQ_FN void store(const Channels<Job, Tile, kChannels>& channels, const PictureBatch& batch,
                   Value value) const {
    using Input = typename Job::Input;
    ChannelConverter<Job> converters[kChannels];
    channels.prepare(0, converters);
    const i32 x = columns.start + column();
#pragma unroll
    for (int n = 0; n < kRows; ++n) {
      const i32 y = rows.start + row(n);
      if (x >= batch.width || y >= batch.height) return;
      const bool shows = picture.rows.shows(y) && picture.columns.shows(x);
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
        *channels.jobs[0].output_at(batch.output_index<kChannels>(image, channel, y, x)) =
            converters[channel](shows ? Input(value(n, channel)) : Input(batch.padding));
      }
    }
  }
};

// Each picture's two tables follow those of the pictures before it. A stack has only one pair.
GQ_FN WeightTable table_of(i32* tables, const PictureBatch& batch, const Picture& picture,
                           i64 image, bool is_horizontal) {
  const i64 fixed = WeightTable::room(0, batch.height) + WeightTable::room(0, batch.width);
  i64 start = batch.is_list ? WeightTable::room(picture.lengths_before, 0) - 1 + image * fixed : 0;
  i32 count = picture.rows.end(batch.height) - picture.rows.begin();
  if (is_horizontal) {
    start += WeightTable::room(picture.rows.length, batch.height);
    count = picture.columns.end(batch.width) - picture.columns.begin();
  }
  return {tables + start, count};
}

struct LargestWeight {
  f64 value = 0;

  GQ_FN void merge(const LargestWeight& other) { value = maximum(value, other.value); }
};

// The first launch of an antialiased sampler: a thread block for each axis of each picture. On the
// host, these tables would take longer than the whole resize does here.
template <class Job, class TileType, class Sampler, int kChannels> struct MakeWeights {
  using Tile = TileType;
  Job jobs[kChannels];
  i32* tables;
  PictureBatch batch;

  GQ_FN void run() const {
    const bool is_horizontal = blockIdx.x % 2;
    const Picture picture = batch.picture(jobs[0].inputs[0], blockIdx.x / 2);
    const Axis axis = is_horizontal ? picture.columns : picture.rows;
    const WeightTable table = table_of(tables, batch, picture, blockIdx.x / 2, is_horizontal);
    const Sampler sampler(axis);
    const i32 precision = precision_of(sampler, axis.resized);
    if (threadIdx.x == 0) table.precision() = precision;
    for (i32 n = threadIdx.x; n < table.count; n += Tile::kThreads) {
      const Window window = sampler.window(axis.first + axis.begin() + n);
      table.first(n) = window.first, table.end(n) = window.end;
      const f64 sum = sum_and_peak(sampler, window).first;
      for (i32 at = window.first; at < window.end; ++at) {
        table.weight(n, at - window.first) =
            Sampler::to_fixed(sampler.raw_weight(window, at), sum, precision);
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

// Both passes, with the bytes between them in shared memory. The first pass makes a chunk of source
// lines at a time, and the second adds each chunk to sums in registers, so any ratio fits.
template <class Job, class TileType, int kChannels, bool kIsNv12> struct ResizeAntialiased {
  using Tile = TileType;
  using Sum = WeightedSum<i32, kChannels>;
  static constexpr int kChunk = 64, kRows = Square<Tile>::kRows;
  // A line is a source row, or column, after the first pass. The odd pitch avoids bank conflicts.
  using Lines = i32[kChunk][kSide + 1];
  Channels<Job, Tile, kChannels> channels;
  i32* tables;
  PictureBatch batch;

  GQ_FN void run() const {
    __shared__ Lines lines;
    const auto& square = Square<Tile>::of_block(batch, channels.jobs[0].inputs[0]);
    i32 pixels[kRows] = {};
    if (!square.rows.is_padding() && !square.columns.is_padding()) {
      if (square.picture.is_vertical_first) filter<true>(square, lines, pixels);
      else filter<false>(square, lines, pixels);
    }
    square.store(channels, batch,
                 [&](int n, int channel) { return channel_of(pixels[n], channel); });
  }

  template <bool kDownFirst>
  GQ_FN void filter(const Square<Tile>& square, Lines& lines, i32 (&pixels)[kRows]) const {
    const Picture& picture = square.picture;
    const WeightTable first = table_of(tables, batch, picture, square.image, !kDownFirst);
    const WeightTable second = table_of(tables, batch, picture, square.image, kDownFirst);
    const Side along = kDownFirst ? square.rows : square.columns;
    const Side between = kDownFirst ? square.columns : square.rows;

    Sum sums[kRows];
    const i32 end = second.end(between.entry(kSide - 1));
    for (i32 start = second.first(between.entry(0)); start < end; start += kChunk) {
      for (int item = threadIdx.x; item < kChunk * kSide; item += Tile::kThreads) {
        // Either way, a warp's loads lie along a row of the source.
        const int line = kDownFirst ? item % kChunk : item / kSide;
        const int place = kDownFirst ? item / kChunk : item % kSide;
        if (start + line >= end || !along.shows(place)) continue;
        const i32 entry = along.entry(place), from = first.first(entry), to = first.end(entry);
        Sum sum;
#pragma unroll 1  // Unrolled, it spills registers.
        for (i32 at = from; at < to; ++at) {
          const i32 y = kDownFirst ? at : start + line, x = kDownFirst ? start + line : at;
          sum.add(picture.pixel<kChannels, kIsNv12>(y, x), first.weight(entry, at - from));
        }
        lines[line][place] = sum.pixel(first.precision());
      }
      __syncthreads();
#pragma unroll
      for (int n = 0; n < kRows; ++n) {
        const int place = kDownFirst ? square.row(n) : square.column();
        if (!along.shows(place)) continue;
        const i32 entry = between.entry(kDownFirst ? square.column() : square.row(n));
        const i32 from = second.first(entry), to = minimum(second.end(entry), start + kChunk);
#pragma unroll 1
        for (i32 at = maximum(from, start); at < to; ++at) {
          sums[n].add(lines[at - start][place], second.weight(entry, at - from));
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (int n = 0; n < kRows; ++n) pixels[n] = sums[n].pixel(second.precision());
  }
};

// Four source pixels make one of the result, so there are no tables and no bytes in between.
template <class Job, class TileType, class Sampler, int kChannels, bool kIsNv12>
struct ResizeBilinear {
  using Tile = TileType;
  using Value = typename Sampler::Value;
  static constexpr int kRows = Square<Tile>::kRows;
  Channels<Job, Tile, kChannels> channels;
  PictureBatch batch;

  GQ_FN void run() const {
    const auto& square = Square<Tile>::of_block(batch, channels.jobs[0].inputs[0]);
    const Picture& picture = square.picture;
    __shared__ Neighbours<Value> around[2 * kSide];  // The rows', then the columns'.
    if (threadIdx.x < 2 * kSide) {
      const bool is_horizontal = threadIdx.x >= kSide;
      const Axis axis = is_horizontal ? picture.columns : picture.rows;
      const Side side = is_horizontal ? square.columns : square.rows;
      around[threadIdx.x] =
          Sampler(axis, is_horizontal).neighbours(axis.first + side.index(square.column()));
    }
    __syncthreads();

    // All the loads come first, and are in flight while the store builds its converters.
    const Neighbours<Value> x = around[kSide + square.column()];
    i32 corners[kRows][4];
#pragma unroll
    for (int n = 0; n < kRows; ++n) {
      const Neighbours<Value>& y = around[square.row(n)];
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        corners[n][corner] = picture.pixel<kChannels, kIsNv12>(corner < 2 ? y.low : y.high,
                                                               corner % 2 ? x.high : x.low);
      }
    }
    square.store(channels, batch, [&](int n, int channel) {
      const auto at = [&](int corner) { return Value(channel_of(corners[n][corner], channel)); };
      return Sampler::down(Sampler::across(at(0), at(1), x.weights),
                           Sampler::across(at(2), at(3), x.weights), around[square.row(n)].weights);
    });
  }
};

}  // namespace gq
