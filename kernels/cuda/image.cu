// Converts NHWC pixels with one scheme for each channel, into NHWC or NCHW. Thread blocks are
// long-lived, to spread the cost of their tables.
#include "channels.cuh"
#include "strides.cuh"

namespace gq {

// The stride is a multiple of kChannels, so every pack of a thread starts on the same channel.
template <class Job, class TileType, int kChannels> struct ImageInterleaved {
  using Tile = TileType;
  using Channels = gq::Channels<Job, Tile, kChannels>;
  Channels channels;
  Strides strides;

  GQ_FN void run() const {
    ChannelConverter<Job, Channels::kPrivatePitch> converters[kChannels];
    strides.walk<Tile>(channels.jobs[0], [&] {
      channels.prepare(int(Strides::column<Tile>() % kChannels), converters);
      return [&](i64, int lane, auto x) { return converters[lane % kChannels](x); };
    });
  }
};

// A thread loads a group of kLanes whole pixels, and writes one pack to each plane. A plane is a
// multiple of a group, unless kRealigns. That is for packs of one word of bytes: a thread then
// completes each aligned word with bytes from the thread before, and a warp's first only lends
// them.
template <class Job, class TileType, int kChannels, bool kRealigns> struct ImagePlanar {
  using Tile = TileType;
  using Input = typename Job::Input;
  using Output = typename Job::Output;
  using Channels = gq::Channels<Job, Tile, kChannels>;
  using Group = Pack<Input, Tile::kLanes>[kChannels];
  static constexpr int kLanes = Tile::kLanes, kWarpSpan = (kWarp - kRealigns) * kLanes;
  static constexpr int kSpan = Tile::kThreads / kWarp * kWarpSpan,
                       kTilePixels = kSpan * Tile::kPacks;
  static_assert(kTilePixels <= 1 << 15 && (!kRealigns || (kLanes == 4 && sizeof(Output) == 1)));
  Channels channels;
  i64 pixels;
  Rows planes;

  // Where this thread's nth group lies in a tile.
  static GQ_FN int offset_of(int n) {
    return n * kSpan + threadIdx.x / kWarp * kWarpSpan +
           (int(threadIdx.x % kWarp) - kRealigns) * kLanes;
  }

  GQ_FN void run() const {
    ChannelConverter<Job, Channels::kPrivatePitch> converters[kChannels];
    Group groups[Tile::kPacks];
    i64 start = i64(blockIdx.x) * kTilePixels;
    load(start, groups);
    channels.prepare(0, converters);
#pragma unroll 1
    while (true) {
      const int count = int(minimum<i64>(pixels - start, kTilePixels));
      // A thread that realigns also asks about the group before the tile.
      const int lead = kRealigns && start > 0 ? kLanes : 0;
      RowsInTile images = planes.from(start - lead);
      images.skipped += lead;
      Output* const output = channels.jobs[0].output_at(start + images.first * other_planes());
#pragma unroll
      for (int n = 0; n < Tile::kPacks; ++n) {
        Pack<Output, kLanes> results[kChannels];
#pragma unroll
        for (int channel = 0; channel < kChannels; ++channel) {
          results[channel] = pack_of<Output, kLanes>([&](int pixel) {
            const int at = pixel * kChannels + channel;
            return converters[channel](groups[n][at / kLanes].widened(at % kLanes));
          });
        }
        if constexpr (kRealigns)
          store_realigned(results, output, images, start, offset_of(n), count);
        else if (offset_of(n) < count) store(results, place_of(output, images, offset_of(n)));
      }
      if ((start += i64(gridDim.x) * kTilePixels) >= pixels) return;
      load(start, groups);
    }
  }

  GQ_FN i64 other_planes() const { return (kChannels - 1) * planes.length.value; }

  GQ_FN Output* place_of(Output* output, const RowsInTile& images, int offset) const {
    return output + offset + u32(images.of(offset)) * other_planes();
  }

  GQ_FN void load(i64 start, Group (&groups)[Tile::kPacks]) const {
    const Input* const tile = channels.jobs[0].inputs[0] + start * kChannels;
    const int count = int(minimum<i64>(pixels - start, kTilePixels));
    const auto load_groups = [&](auto exists) {
#pragma unroll
      for (int n = 0; n < Tile::kPacks; ++n) {
        const Input* const source = tile + offset_of(0) * kChannels + n * kSpan * kChannels;
#pragma unroll
        for (int k = 0; k < kChannels; ++k) {
          groups[n][k] = {};
          if (exists(offset_of(n))) groups[n][k].template load<Tile::kMemory>(source + k * kLanes);
        }
      }
    };
    if (count == kTilePixels && (!kRealigns || start > 0))
      return load_groups([](int) { return true; });
    load_groups([&](int offset) { return offset + kLanes <= count && start + offset >= 0; });
    if constexpr (kRealigns) load_last_group(tile, count, groups);
  }

  // The tensor may end within a group.
  GQ_FN void load_last_group(const Input* tile, int count, Group (&groups)[Tile::kPacks]) const {
#pragma unroll
    for (int n = 0; n < Tile::kPacks; ++n) {
      const Input* const source = tile + offset_of(n) * kChannels;
      const int left = (count - offset_of(n)) * kChannels;
      if (left <= 0 || left >= kLanes * kChannels) continue;
#pragma unroll
      for (int k = 0; k < kChannels; ++k) {
        Input values[kLanes] = {};
#pragma unroll
        for (int at = 0; at < kLanes; ++at) {
          if (k * kLanes + at < left) values[at] = source[k * kLanes + at];
        }
        groups[n][k] = bit_cast<Pack<Input, kLanes>>(values);
      }
    }
  }

  GQ_FN void store(const Pack<Output, kLanes> (&results)[kChannels], Output* target) const {
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) {
      results[channel].template store<Tile::kMemory>(target + channel * planes.length.value);
    }
  }

  // An aligned word within one plane is written by the thread that has its last pixel. One that
  // straddles two planes is written byte by byte, each by the thread that has it.
  GQ_FN void store_realigned(const Pack<Output, kLanes> (&results)[kChannels], Output* output,
                             const RowsInTile& images, i64 start, int offset, int count) const {
    u32 earlier[kChannels];
#pragma unroll
    for (int n = 0; n < kChannels; ++n)
      earlier[n] = __shfl_up_sync(0xffffffff, results[n].word(0), 1);
    if (threadIdx.x % kWarp == 0 || offset >= count) return;
    const i64 plane = planes.length.value;
    // The index of a pixel within its image.
    const auto position_of = [&](int at) {
      return start + at - (images.first + images.of(at)) * plane;
    };
    // Where a pixel's result goes, counted from the word that holds output[0]. The host chooses
    // this kernel only for planes so small that this fits 32 bits.
    const u32 skipped = u64(output) % 4;
    const auto place = [&](int at, int channel) {
      return skipped + at + images.of(at) * u32(other_planes()) + channel * u32(plane);
    };
    const auto store_word = [&](u32 first, int channel) {
      reinterpret_cast<u32*>(output - skipped)[first / 4] =
          __funnelshift_l(earlier[channel], results[channel].word(0), 8 * first);
    };
    if (images.of(offset - kLanes) == images.of(offset + 2 * kLanes - 1)) {
#pragma unroll
      for (int n = 0; n < kChannels; ++n) store_word(place(offset, n), n);
      return;
    }
#pragma unroll 1
    for (int pixel = 0; pixel < minimum(kLanes, count - offset); ++pixel) {
#pragma unroll
      for (int n = 0; n < kChannels; ++n) {
        const u32 own = place(offset + pixel, n);
        const i64 word_start = position_of(offset + pixel) - own % 4;
        if (word_start < 0 || word_start + 4 > plane) {
          (output - skipped)[own] = Output(results[n].word(0) >> 8 * pixel);
        } else if (own % 4 == 3) {
          store_word(own - pixel, n);
        }
      }
    }
  }
};

}  // namespace gq
