// The walk for short or no inner runs, where neighbouring elements belong to different channels.
#pragma once
#include "strides.cuh"

namespace gq {

// The stride is a multiple of channels * inner. Each lane of each thread thus stays on one channel,
// and builds its scheme once, in registers.
struct Columns {
  Strides strides;
  Divisor inner, channels;

  // Calls convert(scheme, lane, inputs...).
  template <class Tile, class Job, class Convert>
  GQ_FN void walk(const Job& job, Convert convert) const {
    typename Job::Scheme schemes[Tile::kLanes];
    strides.walk<Tile>(job, [&] {
      const i64 first = Strides::column<Tile>(), row = inner.quotient(first);
      i64 channel = channels.remainder(row);
      int left = int((row + 1) * inner.value - first);
#pragma unroll
      for (int lane = 0; lane < Tile::kLanes; ++lane) {
        schemes[lane] = job.element_scheme(channel);
        if (--left == 0)
          left = inner.value, channel = channel + 1 < channels.value ? channel + 1 : 0;
      }
      return [&](i64, int lane, auto... x) { return convert(schemes[lane], lane, x...); };
    });
  }
};

}  // namespace gq
