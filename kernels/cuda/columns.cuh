// The walk for short or no inner runs, where neighbouring elements belong to different channels.
#pragma once
#include "packs.cuh"

namespace gq {

// A grid-stride loop whose stride is a multiple of channels * inner. Each lane of each thread thus
// stays on one channel, and builds its scheme once, in registers.
struct Columns {
  i64 size, stride;
  i64 tail_column;  // Where within a stride the last, partial pack falls.
  Divisor inner, channels;

  // Calls convert(scheme, lane, inputs...).
  template <class Tile, class Job, class Convert>
  GQ_FN void walk(const Job& job, Convert convert) const {
    const i64 first = thread_in_grid<Tile>() * Tile::kLanes;
    if (first >= stride) return;

    typename Job::Scheme schemes[Tile::kLanes];
#pragma unroll
    for (int lane = 0; lane < Tile::kLanes; ++lane) {
      schemes[lane] = job.scheme(channels.remainder(inner.quotient(first + lane)));
    }
    const auto by_lane = [&](i64, int lane, auto... x) { return convert(schemes[lane], lane, x...); };

    for (i64 index = first; index < size; index += Tile::kPacks * stride) {
      Batch<Job, Tile>(job, index, stride, size).convert(by_lane);
    }
    if (first == tail_column) convert_edge<Tile>(job, pack_start<Tile>(size), size, by_lane);
  }
};

}  // namespace gq
