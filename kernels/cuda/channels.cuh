// Converts the values of an image with one scheme for each channel.
#pragma once
#include "kernel.cuh"

namespace gq {

// Converts one channel. For bytes it is a row of a table, which is exact and costs one lookup.
template <class Job, bool kIsTable = kSame<typename Job::Input, u8>> struct ChannelConverter {
  typename Job::Scheme scheme;

  GQ_FN auto operator()(f32 x) const { return narrow<typename Job::Output>(scheme(x)); }
};

template <class Job> struct ChannelConverter<Job, true> {
  const typename Job::Output* row;

  GQ_FN auto operator()(u8 x) const { return row[x]; }
};

// One job for each channel, alike but for their parameters, which so need no device memory.
template <class Job, class Tile, int kChannels> struct Channels {
  Job jobs[kChannels];

  // The converters of channels first, first + 1 and so on, cyclically. Every thread of the
  // thread block must call this.
  GQ_FN void prepare(int first, ChannelConverter<Job> (&converters)[kChannels]) const {
    __shared__ Uninitialized<typename Job::Scheme, kChannels> schemes;
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) {
      if (threadIdx.x == channel * 32 % Tile::kThreads) schemes[channel] = jobs[channel].scheme(0);
    }
    __syncthreads();
    if constexpr (kSame<typename Job::Input, u8>) {
      __shared__ typename Job::Output table[kChannels * 256];
      for (int entry = threadIdx.x; entry < kChannels * 256; entry += Tile::kThreads) {
        table[entry] = narrow<typename Job::Output>(schemes[entry / 256](entry % 256));
      }
      __syncthreads();
#pragma unroll
      for (int n = 0; n < kChannels; ++n) converters[n] = {table + (first + n) % kChannels * 256};
    } else {
#pragma unroll
      for (int n = 0; n < kChannels; ++n) converters[n] = {schemes[(first + n) % kChannels]};
    }
  }
};

}  // namespace gq
