// Converts NHWC pixels with one scheme for each channel, into NHWC or NCHW.
#include "channels.cuh"
#include "strides.cuh"

namespace gq {

// The stride is a multiple of kChannels, so every pack of a thread starts on the same channel.
template <class Job, class TileType, int kChannels> struct ImageInterleaved {
  using Tile = TileType;
  Channels<Job, Tile, kChannels> channels;
  Strides strides;

  GQ_FN void run() const {
    ChannelConverter<Job> converters[kChannels];
    channels.prepare(int(Strides::column<Tile>() % kChannels), converters);
    strides.walk<Tile>(channels.jobs[0],
                       [&](i64, int lane, auto x) { return converters[lane % kChannels](x); });
  }
};

// A thread reads kLanes whole pixels, and writes one pack to each plane: a transposition in
// registers. A plane is a multiple of kLanes pixels.
template <class Job, class TileType, int kChannels> struct ImagePlanar {
  using Tile = TileType;
  using Output = Pack<typename Job::Output, Tile>;
  Channels<Job, Tile, kChannels> channels;
  i64 pixels;
  Divisor plane;

  GQ_FN void run() const {
    ChannelConverter<Job> converters[kChannels];
    channels.prepare(0, converters);
    const Job& job = channels.jobs[0];
    const i64 stride = i64(gridDim.x) * Tile::kSpan;
    for (i64 first = thread_in_grid<Tile>() * Tile::kLanes; first < pixels;
         first += Tile::kPacks * stride) {
      Pack<typename Job::Input, Tile> loaded[Tile::kPacks][kChannels];
      for_each_pack(first, stride, [&](int pack, i64 pixel, int n) {
        loaded[pack][n].load(job.inputs[0] + pixel * kChannels + n * Tile::kLanes);
      });
      for_each_pack(first, stride, [&](int pack, i64 pixel, int channel) {
        typename Output::Lanes output;
#pragma unroll
        for (int lane = 0; lane < Tile::kLanes; ++lane) {
          const int at = lane * kChannels + channel;
          output.at[lane] =
              converters[channel](widen(loaded[pack][at / Tile::kLanes][at % Tile::kLanes]));
        }
        const i64 planes_before = plane.quotient(pixel) * (kChannels - 1) + channel;
        bit_cast<Output>(output).store(job.output_at(pixel + planes_before * plane.value));
      });
    }
  }

  template <class Visit> GQ_FN void for_each_pack(i64 first, i64 stride, Visit visit) const {
#pragma unroll
    for (int pack = 0; pack < Tile::kPacks; ++pack) {
      if (first + pack * stride >= pixels) continue;
#pragma unroll
      for (int n = 0; n < kChannels; ++n) visit(pack, first + pack * stride, n);
    }
  }
};

}  // namespace gq
