// The second phase of a reduction, whose first leaves a (parts, channels) matrix of partial
// results. Atomics would need a launch to clear their target, and would make float sums vary.
#pragma once
#include "grid.cuh"
#include "merge.cuh"

namespace gq {

// A thread block finishes 2^width_log2 neighbouring channels at a time, and spreads their parts
// over its threads.
struct Finish {
  i64 parts, channels, width_log2;
  Phases phases;

  // `merged` is shared memory with room for one accumulator for each thread. The first phase may
  // have used it before.
  template <class Tile, class Job, class Accumulator, class Shared>
  GQ_FN void run(const Job& job, const Accumulator* partials, Shared& merged) const {
    const int width = 1 << width_log2, stride = Tile::kThreads >> width_log2;
    i64 first = i64(blockIdx.x) * width;
    if (!phases.enter_second(first < channels)) return;
#pragma unroll 1
    for (; first < channels; first += i64(gridDim.x) * width) {
      const i64 channel = first + (threadIdx.x & (width - 1));
      Accumulator total;
      if (channel < channels) {
#pragma unroll 4
        for (i64 part = threadIdx.x >> width_log2; part < parts; part += stride) {
          total.merge(partials[part * channels + channel]);
        }
      }
      merged[threadIdx.x] = total;
      fold<Tile>(merged, int(minimum<i64>(parts * width, Tile::kThreads)), width);
      if (int(threadIdx.x) < width && channel < channels) job.report(channel, merged[threadIdx.x]);
    }
  }
};

}  // namespace gq
