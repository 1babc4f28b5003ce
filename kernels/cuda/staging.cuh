// Moves consecutive elements between global and shared memory. Global memory then sees whole
// sectors, in whatever pattern the threads go through the elements.
#pragma once
#include "packs.cuh"

namespace gq {

// A thread's part of the first `count` elements of a tile, on their way. Every thread of the thread
// block takes part.
template <class T, class Tile> class Transfer {
 public:
  template <Memory kMemory> GQ_FN void load(const T* source, int count) {
    for_each(count, [&](auto& pack, int at) { pack.template load<kMemory>(source + at); });
  }

  template <Memory kMemory> GQ_FN void store(T* target, int count) {
    for_each(count, [&](auto& pack, int at) { pack.template store<kMemory>(target + at); });
  }

 private:
  template <class Visit> GQ_FN void for_each(int count, Visit visit) {
    const int first = threadIdx.x * Tile::kLanes, room = count - first - Tile::kLanes;
    const auto visit_pack = [&](int n) { visit(packs_[n], first + n * Tile::kSpan); };
    if (count == Tile::kElements) {
#pragma unroll
      for (int n = 0; n < Tile::kPacks; ++n) visit_pack(n);
      return;
    }
#pragma unroll
    for (int n = 0; n < Tile::kPacks; ++n) {
      if (n * Tile::kSpan <= room) visit_pack(n);
    }
    const int last = pack_start<Tile>(count) + threadIdx.x;
    if (Tile::kLanes > 1 && last < count) visit(tail_, last);
  }

  Pack<T, Tile::kLanes> packs_[Tile::kPacks];
  Pack<T, 1> tail_;
};

}  // namespace gq
