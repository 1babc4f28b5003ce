// Adds each element to its bin's 64-bit count. Integer sums are the same in any order.
#include "strides.cuh"

namespace gq {

// Counts go to a register for the crowded bin, to shared memory for the window, and straight to
// global memory for the rare rest.
template <class Job, class TileType> struct Histogram {
  using Tile = TileType;
  using Scheme = typename Job::Scheme;
  Job job;
  Strides strides;

  GQ_FN void run() const {
    // The crowded bin's total goes in an extra slot.
    __shared__ u32 window[Scheme::kWindowSize + 1];
    for (int slot = threadIdx.x; slot <= Scheme::kWindowSize; slot += Tile::kThreads) {
      window[slot] = 0;
    }
    __syncthreads();

    u64* const counts = static_cast<u64*>(job.results[0]);
    const Scheme scheme = job.scheme(0);
    u32 crowd = 0;
    const auto count = [&](i64, int, auto x) {
      const i32 bin = scheme(x);
      const u32 slot = bin - Scheme::kWindowStart;
      crowd += bin == Scheme::kCrowded;
      if (slot < Scheme::kWindowSize) atomicAdd(window + slot, 1u);
      else if (bin != Scheme::kCrowded && bin != Scheme::kSkipped) atomicAdd(counts + bin, 1ULL);
    };
    strides.walk<Tile>(job, count);
    if (crowd) atomicAdd(window + Scheme::kWindowSize, crowd);
    __syncthreads();

    for (int slot = threadIdx.x; slot <= Scheme::kWindowSize; slot += Tile::kThreads) {
      const i32 bin = slot < Scheme::kWindowSize ? Scheme::kWindowStart + slot : Scheme::kCrowded;
      if (window[slot]) atomicAdd(counts + bin, u64(window[slot]));
    }
  }
};

}  // namespace gq
