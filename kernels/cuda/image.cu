// Converts NHWC pixels with one scheme for each channel, into NHWC or NCHW.
#include "channels.cuh"
#include "staging.cuh"
#include "strides.cuh"

namespace gq {

// The stride is a multiple of kChannels, so every pack of a thread starts on the same channel.
template <class Job, class TileType, int kChannels> struct ImageInterleaved {
  using Tile = TileType;
  Channels<Job, Tile, kChannels> channels;
  Strides strides;

  GQ_FN void run() const {
    ChannelConverter<Job> converters[kChannels];
    strides.walk<Tile>(channels.jobs[0], [&] {
      channels.prepare(int(Strides::column<Tile>() % kChannels), converters);
      return [&](i64, int lane, auto x) { return converters[lane % kChannels](x); };
    });
  }
};

// A thread block stages a tile of whole pixels in shared memory. A thread then takes kPixels of
// them at a time, and writes one pack to each plane. A plane is a multiple of kPixels, and not 1.
template <class Job, class TileType, int kChannels, int kPixels> struct ImagePlanar {
  using Tile = TileType;
  using Input = typename Job::Input;
  static constexpr int kTilePixels = Tile::kElements / kChannels;
  static_assert(Tile::kPacks % kChannels == 0 && kTilePixels <= 1 << 15);
  Channels<Job, Tile, kChannels> channels;
  i64 pixels;
  Rows planes;

  GQ_FN void run() const {
    const Job& job = channels.jobs[0];
    const i64 start = i64(blockIdx.x) * kTilePixels, plane = planes.length.value;
    const int count = int(minimum<i64>(pixels - start, kTilePixels));
    Transfer<Input, Tile, NoPadding> incoming;
    incoming.template load<Tile::kMemory>(job.inputs[0] + start * kChannels, count * kChannels);
    ChannelConverter<Job> converters[kChannels];
    channels.prepare(0, converters);
    __shared__ Uninitialized<Input, Tile::kElements> staged;
    incoming.template store<Memory::kShared>(&staged[0], count * kChannels);
    __syncthreads();

    const RowsInTile images = planes.from(start);
    const i64 other_planes = (kChannels - 1) * plane;
    auto* const output = job.output_at(start + images.first * other_planes);
#pragma unroll 2
    for (int pixel = threadIdx.x * kPixels; pixel < count; pixel += Tile::kThreads * kPixels) {
      auto* const target = output + pixel + u32(images.of(pixel)) * other_planes;
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
        pack_of<typename Job::Output, kPixels>([&](int lane) {
          return converters[channel](widen(staged[(pixel + lane) * kChannels + channel]));
        }).template store<Tile::kMemory>(target + channel * plane);
      }
    }
  }
};

}  // namespace gq
