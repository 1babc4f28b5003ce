// Merges the accumulators of a thread block, always in the same order, so that float sums repeat.
// Every thread of the block must make these calls.
#pragma once
#include "kernel.cuh"

namespace gq {

constexpr int kWarp = 32;

// Leaves the total of every `team` neighbouring lanes in each of them. A team is a power-of-two
// group of threads that share one slice.
template <class Accumulator> GQ_FN void merge_in_warp(Accumulator& accumulator, int team) {
  struct Words {
    u32 at[sizeof(Accumulator) / sizeof(u32)];
  };
  for (int distance = team / 2; distance > 0; distance /= 2) {
    Words words = bit_cast<Words>(accumulator);
#pragma unroll
    for (u32& word : words.at) word = __shfl_xor_sync(0xffffffff, word, distance);
    accumulator.merge(bit_cast<Accumulator>(words));
  }
}

// The same for teams of any power of two up to the whole thread block.
template <class Tile, class Accumulator>
GQ_FN void merge_in_team(Accumulator& accumulator, int team) {
  merge_in_warp(accumulator, team < kWarp ? team : kWarp);
  if (team <= kWarp) return;

  __shared__ Uninitialized<Accumulator, Tile::kThreads / kWarp> of_warp;
  const int warp = threadIdx.x / kWarp, warps = team / kWarp;
  if (threadIdx.x % kWarp == 0) of_warp[warp] = accumulator;
  __syncthreads();
  accumulator = of_warp[(warp & -warps) + (threadIdx.x & (warps - 1))];
  merge_in_warp(accumulator, warps);
}

// Merges each of `count` freshly written accumulators in shared memory into the one at its index
// modulo `period`.
template <class Tile, class Accumulators>
GQ_FN void fold(Accumulators& accumulators, int count, int period) {
  int half = period;
  while (2 * half < count) half *= 2;
  for (; half >= period; count = half, half /= 2) {
    __syncthreads();
    for (int index = threadIdx.x; index + half < count; index += Tile::kThreads) {
      accumulators[index].merge(accumulators[index + half]);
    }
  }
  __syncthreads();
}

}  // namespace gq
