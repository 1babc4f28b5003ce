// Resizes, crops or pads, and converts pictures of any sizes into one batch, with no antialiasing.
// Four source pixels make one of the result, so there are no weights to make and no bytes in
// between.
#include "../samplers.cuh"
#include "channels.cuh"
#include "patches.cuh"
#include "squares.cuh"

namespace gq {

// A warp lies along a row of the result, and each thread has kPacks rows of a column under way.
template <class Job, class TileType, class Sampler, int kChannels, bool kIsNv12, bool kPlanar>
struct ResizeBilinear {
  using Tile = TileType;
  using Value = typename Sampler::Value;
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
      return Work{own, grid.squares(own), UsualForm::of<kChannels, kIsNv12>(own)};
    });
    const auto& [picture, squares, form] = work;
    __shared__ Uninitialized<Neighbours<Value>, kSide + kTallest> around;  // Columns, then rows.
    const bool is_horizontal = threadIdx.x < kSide;
    const int nth = threadIdx.x - (is_horizontal ? 0 : kSide);
    if (is_horizontal || nth < grid.block_height) {
      const Axis& axis = is_horizontal ? picture.columns : picture.rows;
      const Side& side = is_horizontal ? squares.columns : squares.rows;
      around[threadIdx.x] = Sampler(axis, is_horizontal).neighbours(axis.first + side.index(nth));
    }
    ChannelConverter<Job> converters[kChannels];
    channels.prepare(0, converters);  // Its barriers also stand for the neighbours.

    make_column(picture, squares, form, &around[0], converters);
  }

  GQ_FN void make_column(const Picture& picture, const Squares squares, const UsualForm form,
                         const Neighbours<Value>* around,
                         const ChannelConverter<Job> (&converters)[kChannels]) const {
    const PictureBatch& batch = grid.batch;
    const int column = threadIdx.x % kSide, height = squares.bottom - squares.rows.start;
    if (squares.columns.start + column >= batch.width) return;
    const Neighbours<Value> x = around[column];
    auto* const top = channels.jobs[0].output_at(batch.output_index<kChannels, kPlanar>(
        squares.image, 0, squares.rows.start, squares.columns.start + column));
    const i32 pitch = batch.width * (kPlanar ? 1 : kChannels),
              apart = kPlanar ? batch.height * batch.width : 1;

    // Two packed pixels lie in two words, which take half the loads that their bytes do. These
    // selectors pick each pixel's channels from them.
    const u32 left = kChannels > 1 && form.is_reversed ? 0x012 : 0x210;
    const u32 orders[] = {left, left + 0x111 * (x.high - x.low) * form.step};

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
      if (!kIsNv12 && form.step > 1 && form.holds(starts[0], starts[2 * Tile::kPacks - 1], 2)) {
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
              picture.pixel<kChannels, kIsNv12>(n & 2 ? y.high : y.low, n & 1 ? x.high : x.low);
        }
      }
#pragma unroll
      for (int n = 0; n < Tile::kPacks; ++n) {
        const int row = first + n * kWarps;
        if (row >= height) break;
        const bool shows = squares.rows.shows(row) && squares.columns.shows(column);
#pragma unroll
        for (int channel = 0; channel < kChannels; ++channel) {
          const auto at = [&](int corner) {
            return Value(__byte_perm(corners[n][corner], 0, 0x4440 + channel));
          };
          const Value value =
              Sampler::down(Sampler::across(at(0), at(1), x.weights),
                            Sampler::across(at(2), at(3), x.weights), around[kSide + row].weights);
          top[row * pitch + channel * apart] =
              converters[channel](shows ? value : Value(batch.padding));
        }
      }
    }
  }
};

}  // namespace gq
