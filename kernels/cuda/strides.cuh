// A grid-stride loop over the whole tensor. The host chooses a stride that keeps each lane
// on one channel, so it may leave the grid's last threads idle.
#pragma once
#include "packs.cuh"

namespace gq {

struct Strides {
  i64 size, stride;
  i64 tail_column;  // Where within a stride the last, partial pack falls.

  template <class Tile> static GQ_FN i64 column() { return thread_in_grid<Tile>() * Tile::kLanes; }

  template <class Tile, class Job, class Convert>
  GQ_FN void walk(const Job& job, Convert convert) const {
    if (column<Tile>() >= stride) return;
    for (i64 index = column<Tile>(); index < size; index += Tile::kPacks * stride) {
      Batch<Job, Tile>(job, index, stride, size).convert(convert);
    }
    if (column<Tile>() == tail_column) {
      convert_edge<Tile>(job, pack_start<Tile>(size), size, convert);
    }
  }
};

}  // namespace gq
