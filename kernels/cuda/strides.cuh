// Packs that lie a stride apart, as those of one column do.
#pragma once
#include "packs.cuh"

namespace gq {

// A thread's packs at first, first + stride and so on. The first batch is loaded at once, and stays
// in registers. Unless that is all (kFits), each pass reads the others again.
template <class Job, class Tile, bool kFits> class Column {
  using Part = Batch<Job, Tile, i64>;

 public:
  GQ_FN Column(const Job& job, i64 first, i64 stride, i64 end)
      : job_(job), first_(first), stride_(stride), end_(end), held_(part_from(first)) {}

  template <class Visit> GQ_FN void for_each_batch(Visit visit) const {
    visit(held_);
    if constexpr (!kFits) {
#pragma unroll 1
      for (i64 index = first_; (index += Tile::kPacks * stride_) < end_;) visit(part_from(index));
    }
  }

  template <class Convert> GQ_FN void convert(Convert convert) const {
    for_each_batch([&](const Part& batch) { batch.convert(convert); });
  }

 private:
  GQ_FN Part part_from(i64 index) const {
    const bool is_full = index + (Tile::kPacks - 1) * stride_ + Tile::kLanes <= end_;
    return {job_, index, stride_, end_, is_full};
  }

  const Job job_;
  const i64 first_, stride_, end_;
  const Part held_;
};

// A grid-stride loop over the whole tensor. The host chooses a stride that keeps each lane on one
// channel, so it may leave the grid's last threads idle.
struct Strides {
  i64 size, stride;
  i64 tail_column;  // Where within a stride the last, partial pack falls.

  template <class Tile> static GQ_FN i64 column() { return thread_in_grid<Tile>() * Tile::kLanes; }

  template <class Tile, class Job> GQ_FN Column<Job, Tile, false> packs(const Job& job) const {
    return {job, column<Tile>(), stride, column<Tile>() < stride ? size : 0};
  }

  // prepare() returns the converter, and runs while the first loads are in flight.
  template <class Tile, class Job, class Prepare>
  GQ_FN void walk(const Job& job, Prepare prepare) const {
    const auto own = packs<Tile>(job);
    const auto convert = prepare();
    own.convert(convert);
    convert_tail<Tile>(job, convert);
  }

  template <class Tile, class Job, class Convert>
  GQ_FN void convert_tail(const Job& job, Convert convert) const {
    if (column<Tile>() != tail_column) return;
    // Unrolled, because a converter may keep something for each lane in registers.
#pragma unroll
    for (int lane = 0; lane < Tile::kLanes - 1; ++lane) {
      if (lane < (size & (Tile::kLanes - 1))) {
        convert_element(job, pack_start<Tile>(size), lane, convert);
      }
    }
  }
};

}  // namespace gq
