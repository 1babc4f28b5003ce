// Converts the values of an image with one scheme for each channel.
#pragma once
#include "packs.cuh"

namespace gq {

// Converts one channel. For bytes it is a table, which is exact and costs one look-up. Its entries
// lie kPitch apart.
template <class Job, int kPitch = 1, bool kIsTable = kSame<typename Job::Input, u8>>
struct ChannelConverter {
  typename Job::Scheme scheme;

  GQ_FN auto operator()(f32 x) const { return narrow<typename Job::Output>(scheme(x)); }
};

template <class Job, int kPitch> struct ChannelConverter<Job, kPitch, true> {
  const typename Job::Output* table;

  GQ_FN auto operator()(u32 x) const { return table[x * kPitch]; }
};

// One job for each channel. They differ only in their parameters, which travel in the kernel's
// argument and so need no device memory. Every thread of the thread block must call these
// functions.
template <class Job, class Tile, int kChannels> struct Channels {
  using Output = typename Job::Output;
  // From bytes to bytes, bank conflicts between look-ups would set the pace. So each lane of a warp
  // can have a table in a bank of its own, with all channels in one word.
  static constexpr int kPrivatePitch =
      kSame<typename Job::Input, u8> && sizeof(Output) == 1 ? 128 : 1;
  Job jobs[kChannels];

  GQ_FN auto& schemes() const {
    __shared__ Uninitialized<typename Job::Scheme, kChannels> shared;
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) {
      if (threadIdx.x == channel * kWarp % Tile::kThreads)
        shared[channel] = jobs[channel].scheme(0);
    }
    __syncthreads();
    return shared;
  }

  // Fills in the results of all 256 bytes, for one channel after another.
  GQ_FN void tabulate(Output* tables) const {
    auto& scheme_of = schemes();
    for (int entry = threadIdx.x; entry < kChannels * 256; entry += Tile::kThreads) {
      tables[entry] = narrow<Output>(scheme_of[entry / 256](entry % 256));
    }
  }

  // Fills `count` results with the padding of one channel after another, cyclically.
  template <class Batch> GQ_FN void pad(const Batch& batch, Output* results, int count) const {
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) {
      if (threadIdx.x < count && threadIdx.x % kChannels == channel) {
        results[threadIdx.x] = batch.template padding_of<Output>(channel, jobs[channel].scheme(0));
      }
    }
  }

  // The converters of channels first, first + 1 and so on, cyclically.
  template <int kPitch>
  GQ_FN void prepare(int first, ChannelConverter<Job, kPitch> (&converters)[kChannels]) const {
    if constexpr (kPitch > 1) {
      const Output* const own = private_tables();
#pragma unroll
      for (int n = 0; n < kChannels; ++n) converters[n] = {own + (first + n) % kChannels};
    } else if constexpr (kSame<typename Job::Input, u8>) {
      __shared__ Output tables[kChannels * 256];
      tabulate(tables);
      __syncthreads();
#pragma unroll
      for (int n = 0; n < kChannels; ++n) converters[n] = {tables + (first + n) % kChannels * 256};
    } else {
      auto& scheme_of = schemes();
#pragma unroll
      for (int n = 0; n < kChannels; ++n) converters[n] = {scheme_of[(first + n) % kChannels]};
    }
  }

 private:
  GQ_FN const Output* private_tables() const {
    auto& scheme_of = schemes();
    __shared__ uint4 tables[256][kWarp / 4];
    for (int x = threadIdx.x; x < 256; x += Tile::kThreads) {
      u32 word = 0;
#pragma unroll
      for (int n = 0; n < kChannels; ++n) word |= u32(u8(narrow<Output>(scheme_of[n](x)))) << 8 * n;
#pragma unroll
      for (int n = 0; n < kWarp / 4; ++n)
        tables[x][(x + n) % (kWarp / 4)] = {word, word, word, word};
    }
    __syncthreads();
    return reinterpret_cast<const Output*>(tables) + threadIdx.x % kWarp * 4;
  }
};

}  // namespace gq
