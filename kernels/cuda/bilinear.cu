// Resizes, crops or pads, and converts pictures of any sizes into one batch, with no antialiasing.
// Four source pixels make one of the result, so there are no weights to make and no bytes in
// between.
#include "../samplers.cuh"
#include "channels.cuh"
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
  };

  GQ_FN void run() const {
    const Work& work = made_once([&] {
      const Picture own = grid.batch.picture(channels.jobs[0].inputs[0], grid.image());
      return Work{own, grid.squares(own)};
    });
    const auto& [picture, squares] = work;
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

    // With a constant stride, a pixel's channels need only one address between them.
    const auto with_stride = [&](i64 stride) {
      Picture known = work.picture;
      known.channel_stride = stride;
      make_column(known, work.squares, &around[0], converters);
    };
    if (picture.channel_stride == 1) with_stride(1);
    else if (picture.channel_stride == -1) with_stride(-1);
    else with_stride(picture.channel_stride);
  }

  GQ_FN void make_column(const Picture& picture, const Squares squares,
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

#pragma unroll 1
    for (int first = threadIdx.x / kSide; first < height; first += kWarps * Tile::kPacks) {
      Value corners[Tile::kPacks][4][kChannels];
#pragma unroll
      for (int n = 0; n < Tile::kPacks; ++n) {
        const Neighbours<Value>& y = around[kSide + minimum(first + n * kWarps, height - 1)];
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
          picture.read<kIsNv12>(corner < 2 ? y.low : y.high, corner % 2 ? x.high : x.low,
                                corners[n][corner]);
        }
      }
#pragma unroll
      for (int n = 0; n < Tile::kPacks; ++n) {
        const int row = first + n * kWarps;
        if (row >= height) break;
        const bool shows = squares.rows.shows(row) && squares.columns.shows(column);
#pragma unroll
        for (int channel = 0; channel < kChannels; ++channel) {
          const auto at = [&](int corner) { return corners[n][corner][channel]; };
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
