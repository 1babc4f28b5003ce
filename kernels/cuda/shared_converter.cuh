// One scheme for the whole thread block, built by one thread. Built by every warp, it would cost
// half as much as a tile's elements do.
#pragma once
#include "kernel.cuh"

namespace gq {

// Only that thread calls build(), which returns the scheme.
template <class Tile, class Job, class Build> GQ_FN auto shared_converter(Build build) {
  __shared__ Uninitialized<typename Job::Scheme, 1> shared;
  if (threadIdx.x == 0) shared[0] = build();
  __syncthreads();
  if constexpr (kSame<typename Job::Input, u8> && kSame<typename Job::Output, u8>) {
    // With only two bytes of traffic for each element, only a table keeps up with memory.
    __shared__ u8 table[256];
    for (int code = threadIdx.x; code < 256; code += Tile::kThreads) {
      table[code] = u8(shared[0](code));
    }
    __syncthreads();
    return [](i64, int, u8 code) { return table[code]; };
  } else {
    return [scheme = shared[0]](i64, int, auto... x) { return scheme(x...); };
  }
}

template <class Tile, class Job> GQ_FN auto shared_converter(const Job& job, i64 slice) {
  return shared_converter<Tile, Job>([&] { return job.scheme(slice); });
}

}  // namespace gq
