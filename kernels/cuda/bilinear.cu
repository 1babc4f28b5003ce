// Resizes, crops or pads, and converts pictures of any sizes into one batch, with no antialiasing.
// A few source pixels make one of the result, so there are no tables to make and no bytes in
// between.
#include "../samplers.cuh"
#include "channels.cuh"
#include "patches.cuh"
#include "squares.cuh"

namespace gq {

// A warp lies along a row of the result, and each thread has kPacks rows of a column under way.
template <class Job, class TileType, class Sampler, int kChannels, class Colours,
          Arrangement kArrangement>
struct ResizeBilinear {
  using Tile = TileType;
  using Value = typename Sampler::Value;
  using Output = typename Job::Output;
  static constexpr int kWarps = Tile::kThreads / kSide, kTallest = Tile::kThreads - kSide;
  Channels<Job, Tile, kChannels> channels;
  SquareGrid grid;

  static constexpr bool kMayAverage = Sampler::kMethod == Method::kArea;

  struct Work {
    Picture picture;
    UsualForm form;
    Squares squares;
    WholeCells cells;
  };

  GQ_FN void run() const {
    const Work& work = made_once([&] {
      const Picture own = grid.batch.picture(channels.jobs[0].inputs[0], grid.image());
      return Work{own, UsualForm::of<kChannels>(own), grid.squares(own),
                  kMayAverage ? OpenCvArea::whole_cells(own) : WholeCells{}};
    });
    const Picture& picture = work.picture;
    const Squares& squares = work.squares;
    if (squares.rows.start >= squares.bottom) return;
    const bool averages = kMayAverage && OpenCvArea::averages(picture);
    // Both arrays hold kSide entries for the columns, and then the entries for the rows.
    __shared__ Uninitialized<Neighbours<Value>, kSide + kTallest> around;
    __shared__ Uninitialized<Cell, kMayAverage ? kSide + kTallest : 1> cells;
    const bool is_horizontal = threadIdx.x < kSide;
    const int nth = threadIdx.x - (is_horizontal ? 0 : kSide);
    if (is_horizontal || nth < grid.block_height) {
      const Axis& axis = is_horizontal ? picture.columns : picture.rows;
      const i32 index = axis.first + (is_horizontal ? squares.columns : squares.rows).index(nth);
      const Sampler sampler(picture, axis, is_horizontal);
      if (!averages) around[threadIdx.x] = sampler.neighbours(index);
      else if constexpr (kMayAverage) cells[threadIdx.x] = sampler.cell(index, work.cells);
    }
    __shared__ Uninitialized<Output, kChannels> padding;
    channels.pad(grid.batch, &padding[0], kChannels);
    ChannelConverter<Job> converters[kChannels];
    // The barriers in prepare() also make the neighbours and the padding visible.
    channels.prepare(0, converters);

    const int column = threadIdx.x % kSide;
    const Places<kChannels, kArrangement> places{squares.target, grid.batch.patches};
    const Side rows = squares.rows, columns = squares.columns;
    if (columns.start + column >= places.target.width) return;
    Output paddings[kChannels];
#pragma unroll
    for (int n = 0; n < kChannels; ++n) paddings[n] = padding[n];
    const i32 x = columns.start + column, pitch = places.target.width * places.column_stride();
    Output* const top = channels.jobs[0].output_at(places.index(rows.start, x));
    const auto store = [&](int row, auto value_of) {
      Output* const pixel = kArrangement == Arrangement::kPatches
                                ? channels.jobs[0].output_at(places.index(rows.start + row, x))
                                : top + row * pitch;
      const bool shows = rows.shows(row) && columns.shows(column);
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
        const Output converted = converters[channel](value_of(channel));
        const Output result = shows ? converted : paddings[channel];
        places.in_each_frame(pixel + channel * places.channel_stride(),
                             [&](Output* place) { *place = result; });
      }
    };
    const int height = squares.bottom - rows.start;
    if constexpr (kMayAverage) {
      if (averages) return average_column(work, height, &cells[0], store);
    }
    interpolate_column(picture, height, work.form, &around[0], store);
  }

  // Both call store(row, value_of) for each of this thread's rows, where value_of takes a channel.

  template <class Store>
  static GQ_FN void average_column(const Work& work, int height, const Cell* cells, Store store) {
    const UsualForm form = work.form;
    const Cell x = cells[threadIdx.x % kSide];
#pragma unroll 1
    for (int row = threadIdx.x / kSide; row < height; row += kWarps) {
      const Cell y = cells[kSide + row];
      CellSum<f32, i32> sums[kChannels];
      const auto add_up = [&](auto pixel_at) {
#pragma unroll 1
        for (i32 line = y.first; line < y.end; ++line) {
          f32 in_row[kChannels] = {};
#pragma unroll 1
          for (i32 at = x.first; at < x.end; ++at) {
            const u32 pixel = pixel_at(line, at);
#pragma unroll
            for (int n = 0; n < kChannels; ++n) {
              // A byte in the low end of 2^23 is a float without a conversion.
              const f32 value = bit_cast<f32>(__byte_perm(pixel, 0x4b000000, 0x7440 + n));
              in_row[n] += (value - 0x1p23f) * x.weight(at);
            }
          }
#pragma unroll
          for (int n = 0; n < kChannels; ++n) sums[n].add(in_row[n], y.weight(line));
        }
      };
      if (!Colours::kIsYuv && form.step > 1 &&
          form.holds(form.start_of(y.first, x.first), form.start_of(y.end - 1, x.end - 1), 1)) {
        add_up([&](i32 line, i32 at) {
          u32 word[1];
          read_words(form.words, form.start_of(line, at), word);
          return __byte_perm(word[0], 0, order_of(form));
        });
      } else {
        add_up([&](i32 line, i32 at) {
          return work.picture.template pixel<kChannels, Colours>(line, at);
        });
      }
      store(row, [&](int channel) { return sums[channel].mean(work.cells); });
    }
  }

  // The selector that puts the channels of a packed pixel in the result's order.
  static GQ_FN u32 order_of(const UsualForm& form) {
    return form.is_reversed ? 0x0123 >> 4 * (4 - kChannels) : 0x3210;
  }

  template <class Store>
  static GQ_FN void interpolate_column(const Picture& picture, int height, const UsualForm form,
                                       const Neighbours<Value>* around, Store store) {
    const Neighbours<Value> x = around[threadIdx.x % kSide];

    // Two packed pixels lie in two words, which take half the loads that their bytes do. These
    // selectors pick each pixel's channels from them.
    const u32 left = order_of(form);
    const u32 orders[] = {left, left + 0x1111 * (x.high - x.low) * form.step};

#pragma unroll 1
    for (int first = threadIdx.x / kSide; first < height; first += kWarps * Tile::kPacks) {
      const auto row_of = [&](int n) -> auto& {
        return around[kSide + minimum(first + n * kWarps, height - 1)];
      };
      u32 corners[Tile::kPacks][4];
      u32 starts[2 * Tile::kPacks];
#pragma unroll
      for (int n = 0; n < 2 * Tile::kPacks; ++n) {
        starts[n] = form.start_of(n % 2 ? row_of(n / 2).high : row_of(n / 2).low, x.low);
      }
      if (!Colours::kIsYuv && form.step > 1 &&
          form.holds(starts[0], starts[2 * Tile::kPacks - 1], 2)) {
#pragma unroll
        for (int n = 0; n < 2 * Tile::kPacks; ++n) {
          u32 words[2];
          read_words(form.words, starts[n], words);
#pragma unroll
          for (int side = 0; side < 2; ++side) {
            corners[n / 2][n % 2 * 2 + side] = __byte_perm(words[0], words[1], orders[side]);
          }
        }
      } else {
#pragma unroll
        for (int n = 0; n < 4 * Tile::kPacks; ++n) {
          const Neighbours<Value>& y = row_of(n / 4);
          corners[n / 4][n % 4] =
              picture.pixel<kChannels, Colours>(n & 2 ? y.high : y.low, n & 1 ? x.high : x.low);
        }
      }
#pragma unroll
      for (int n = 0; n < Tile::kPacks; ++n) {
        const int row = first + n * kWarps;
        if (row >= height) break;
        store(row, [&](int channel) {
          const auto at = [&](int corner) {
            return Value(__byte_perm(corners[n][corner], 0, 0x4440 + channel));
          };
          return Sampler::down(Sampler::across(at(0), at(1), x.weights),
                               Sampler::across(at(2), at(3), x.weights),
                               around[kSide + row].weights);
        });
      }
    }
  }
};

}  // namespace gq
