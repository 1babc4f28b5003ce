// Merges the tallies of a block's threads, always in the same order, so that float sums repeat.
// Every thread of the block must make these calls.
#pragma once
#include "kernel.cuh"

namespace gq {

constexpr int kWarp = 32;

// Leaves the total of every `team` neighbouring lanes in each of them.
template <class Tally> GQ_FN void merge_in_warp(Tally& tally, int team) {
  struct Words {
    u32 at[sizeof(Tally) / sizeof(u32)];
  };
  for (int distance = team / 2; distance > 0; distance /= 2) {
    Words words = bit_cast<Words>(tally);
#pragma unroll
    for (u32& word : words.at) word = __shfl_xor_sync(0xffffffff, word, distance);
    tally.merge(bit_cast<Tally>(words));
  }
}

// The same for teams of any power of two up to the block.
template <class Tile, class Tally> GQ_FN void merge_in_team(Tally& tally, int team) {
  merge_in_warp(tally, team < kWarp ? team : kWarp);
  if (team <= kWarp) return;

  __shared__ Uninitialized<Tally, Tile::kThreads / kWarp> of_warp;
  const int warp = threadIdx.x / kWarp, warps = team / kWarp;
  if (threadIdx.x % kWarp == 0) of_warp[warp] = tally;
  __syncthreads();
  tally = of_warp[(warp & -warps) + (threadIdx.x & (warps - 1))];
  merge_in_warp(tally, warps);
}

// Merges each of `count` freshly written tallies in shared memory into the one at its index modulo
// `period`.
template <class Tile, class Tallies> GQ_FN void fold(Tallies& tallies, int count, int period) {
  int half = period;
  while (2 * half < count) half *= 2;
  for (; half >= period; count = half, half /= 2) {
    __syncthreads();
    for (int index = threadIdx.x; index + half < count; index += Tile::kThreads) {
      tallies[index].merge(tallies[index + half]);
    }
  }
  __syncthreads();
}

}  // namespace gq
