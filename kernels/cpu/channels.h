// Converts the values of an image with one scheme for each channel.
#pragma once
#include "../job.cuh"

namespace gq {

template <class Job, int kChannels> struct ChannelSchemes {
  using Output = typename Job::Output;
  typename Job::Scheme schemes[kChannels];

  // The jobs are alike but for their parameters.
  GQ_FN explicit ChannelSchemes(const Job (&jobs)[kChannels]) {
    for (int n = 0; n < kChannels; ++n) schemes[n] = jobs[n].scheme(0);
  }

  GQ_FN Output operator()(int channel, f32 x) const { return narrow<Output>(schemes[channel](x)); }

  // Converts all 256 bytes, so that a look-up can replace the formula.
  GQ_FN void tabulate(Output (&table)[kChannels][256]) const {
    for (int channel = 0; channel < kChannels; ++channel) {
      for (int value = 0; value < 256; ++value) table[channel][value] = (*this)(channel, value);
    }
  }
};

}  // namespace gq
