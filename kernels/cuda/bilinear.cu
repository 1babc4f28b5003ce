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

  struct Work {
    Picture picture;
    Squares squares;
    UsualForm form;
  };

  GQ_FN void run() const {
    const Work& work = made_once([&] {
      const Picture own = grid.batch.picture(channels.jobs[0].inputs[0], grid.image());
      return Work{own, grid.squares(own), UsualForm::of<kChannels>(own)};
    });
    const auto& [picture, squares, form] = work;
    if (squares.rows.start >= squares.bottom) return;
    __shared__ Uninitialized<Neighbours<Value>, kSide + kTallest> around;  // Columns, then rows.
    const bool is_horizontal = threadIdx.x < kSide;
    const int nth = threadIdx.x - (is_horizontal ? 0 : kSide);
    if (is_horizontal || nth < grid.block_height) {
      const Axis& axis = is_horizontal ? picture.columns : picture.rows;
      const Side& side = is_horizontal ? squares.columns : squares.rows;
      around[threadIdx.x] =
          Sampler(picture, axis, is_horizontal).neighbours(axis.first + side.index(nth));
    }
    __shared__ Uninitialized<Output, kChannels> padding;
    channels.pad(grid.batch, &padding[0], kChannels);
    ChannelConverter<Job> converters[kChannels];
    channels.prepare(0, converters);  // Its barriers also stand for the neighbours and the padding.

    const int column = threadIdx.x % kSide;
    const Places<kChannels, kArrangement> places{squares.target, grid.batch.patches};
    const Side rows = squares.rows, columns = squares.columns;
    if (columns.start + column >= places.target.width) return;
    const auto store = [&](int row, auto value_of) {
      const bool shows = rows.shows(row) && columns.shows(column);
      Output* const pixel =
          channels.jobs[0].output_at(places.index(rows.start + row, columns.start + column));
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
        const Output result = converters[channel](value_of(channel));
        places.in_each_frame(pixel + channel * places.channel_stride(),
                             [&](Output* place) { *place = shows ? result : padding[channel]; });
      }
    };
    if constexpr (Sampler::kMethod == Method::kArea) {
      if (Sampler::averages(picture)) return average_column(picture, squares, store);
    }
    interpolate_column(picture, squares.bottom - rows.start, form, &around[0], store);
  }

  // Both call store(row, value_of) for each of this thread's rows, where value_of takes a channel.

  template <class Store>
  static GQ_FN void average_column(const Picture& picture, const Squares& squares, Store store) {
    const Sampler down(picture, picture.rows, false), across(picture, picture.columns, true);
    const i32 area = down.whole_step() * across.whole_step();
    const Cell x =
        across.cell(picture.columns.first + squares.columns.index(threadIdx.x % kSide), area);
    for (int row = threadIdx.x / kSide; row < squares.bottom - squares.rows.start; row += kWarps) {
      const Cell y = down.cell(picture.rows.first + squares.rows.index(row), area);
      CellSum<f32, i32> sums[kChannels];
      for (i32 source_row = y.first; source_row < y.end; ++source_row) {
        f32 in_row[kChannels] = {};
        for (i32 at = x.first; at < x.end; ++at) {
          const i32 pixel = picture.pixel<kChannels, Colours>(source_row, at);
#pragma unroll
          for (int n = 0; n < kChannels; ++n) in_row[n] += channel_of(pixel, n) * x.weight(at);
        }
#pragma unroll
        for (int n = 0; n < kChannels; ++n) sums[n].add(in_row[n], y.weight(source_row));
      }
      store(row, [&](int n) { return sums[n].mean(area, area == 4 && down.whole_step() == 2); });
    }
  }

  template <class Store>
  static GQ_FN void interpolate_column(const Picture& picture, int height, const UsualForm form,
                                       const Neighbours<Value>* around, Store store) {
    const Neighbours<Value> x = around[threadIdx.x % kSide];

    // Two packed pixels lie in two words, which take half the loads that their bytes do. These
    // selectors pick each pixel's channels from them.
    const u32 left = form.is_reversed ? 0x0123 >> 4 * (4 - kChannels) : 0x3210;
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
