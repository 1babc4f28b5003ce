// Merges the accumulators of a thread block, always in the same order, so that float sums repeat.
// Every thread of the block must make these calls.
#pragma once
#include "kernel.cuh"

namespace gq {

// Merges the accumulators of threads that lie a multiple of kApart apart, within groups of kGroup
// neighbours.
template <int kApart, int kGroup, class Accumulator>
GQ_FN void merge_in_warp(Accumulator& accumulator) {
  struct Words {
    u32 at[sizeof(Accumulator) / sizeof(u32)];
  };
#pragma unroll
  for (int distance = kGroup / 2; distance >= kApart; distance /= 2) {
    Words words = bit_cast<Words>(accumulator);
#pragma unroll
    for (u32& word : words.at) word = __shfl_xor_sync(0xffffffff, word, distance);
    accumulator.merge(bit_cast<Accumulator>(words));
  }
}

// Leaves the total of a team, which is kTeam neighbouring threads, in each of them.
template <class Tile, int kTeam, class Accumulator>
GQ_FN void merge_in_team(Accumulator& accumulator) {
  if constexpr (kTeam > kWarp) {
    constexpr int kWarps = kTeam / kWarp;
    merge_in_team<Tile, kWarp>(accumulator);
    __shared__ Uninitialized<Accumulator, Tile::kThreads / kWarp> of_warp;
    const int warp = threadIdx.x / kWarp;
    if (threadIdx.x % kWarp == 0) of_warp[warp] = accumulator;
    __syncthreads();
    accumulator = of_warp[(warp & -kWarps) + (threadIdx.x & (kWarps - 1))];
    merge_in_team<Tile, kWarps>(accumulator);
  } else {
    merge_in_warp<1, kTeam>(accumulator);
  }
}

// The total of partial results in global memory, for each team.
template <class Tile, int kTeam = Tile::kThreads, class Accumulator>
GQ_FN Accumulator merge_all(const Accumulator* partials, i64 count) {
  // A lone warp loads five results in each thread at once, which covers one from every SM.
  constexpr int kAtOnce = kTeam == kWarp ? 5 : 1;
  Accumulator total;
#pragma unroll 1
  for (i64 first = threadIdx.x % kTeam; first < count; first += kAtOnce * kTeam) {
    Accumulator parts[kAtOnce];
#pragma unroll
    for (int n = 0; n < kAtOnce; ++n) {
      if (first + n * kTeam < count) parts[n] = partials[first + n * kTeam];
    }
#pragma unroll
    for (const Accumulator& part : parts) total.merge(part);
  }
  merge_in_team<Tile, kTeam>(total);
  return total;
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
