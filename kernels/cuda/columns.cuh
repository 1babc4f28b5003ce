// The walk for short or no inner runs, where neighbouring elements belong to different channels.
#pragma once
#include "strides.cuh"

namespace gq {

// The stride is a multiple of channels * inner. Each lane of each thread thus
// stays on one channel, and builds its scheme once, in registers.
struct Columns {
  Strides strides;
  Divisor inner, channels;

  // Calls convert(scheme, lane, inputs...).
  template <class Tile, class Job, class Convert>
  GQ_FN void walk(const Job& job, Convert convert) const {
    const i64 first = Strides::column<Tile>();
    typename Job::Scheme schemes[Tile::kLanes];
#pragma unroll
    for (int lane = 0; lane < Tile::kLanes; ++lane) {
      schemes[lane] = job.element_scheme(channels.remainder(inner.quotient(first + lane)));
    }
    strides.walk<Tile>(
        job, [&](i64, int lane, auto... x) { return convert(schemes[lane], lane, x...); });
  }
};

}  // namespace gq
