// Consecutive elements, shared by a team: a power-of-two group of neighbouring threads.
#pragma once
#include "packs.cuh"

namespace gq {

template <int kTeam> GQ_FN int member_of_team() { return threadIdx.x & (kTeam - 1); }

// The elements from `begin` on, whose whole packs are at most a batch for each thread. They are
// loaded at once, and can be gone through several times. kRagged says that the run may begin or
// end inside a pack. Indices count from the start of the pack that holds `begin`.
template <class Job, class Tile, int kTeam, bool kRagged> class Run {
 public:
  static constexpr int kCapacity = kTeam * Tile::kLanes * Tile::kPacks;

  GQ_FN Run(const Job& job, i64 begin, i64 length)
      : job_(job.from(kRagged ? pack_start<Tile>(begin) : begin)),
        begin_(kRagged ? int(begin) & (Tile::kLanes - 1) : 0),
        end_(begin_ + int(length)),
        body_(begin_ ? Tile::kLanes : 0),
        batch_(job_, body_ + member_of_team<kTeam>() * Tile::kLanes, kTeam * Tile::kLanes, end_,
               end_ - body_ >= kCapacity) {}

  template <class Convert> GQ_FN void convert(Convert convert) const {
    batch_.convert(convert);
    if constexpr (kRagged && Tile::kLanes > 1) {
      // The elements before the first whole pack, and then those after the last.
      const int head = minimum(body_, end_) - begin_, tail = maximum(pack_start<Tile>(end_), body_);
      const int count = head + maximum(end_ - tail, 0);
#pragma unroll 1
      for (int n = member_of_team<kTeam>(); n < count; n += kTeam) {
        convert_element(job_, n < head ? 0 : tail, n < head ? begin_ + n : n - head, convert);
      }
    }
  }

 private:
  using Local = decltype(static_cast<const Job*>(nullptr)->from(0));
  const Local job_;
  const int begin_, end_, body_;
  const Batch<Local, Tile> batch_;
};

// A run of any length. Its first part stays in registers, and each pass reads the others again,
// from the cache as a rule.
template <class Job, class Tile, int kTeam, bool kRagged> class LongRun {
  using Part = Run<Job, Tile, kTeam, kRagged>;

 public:
  GQ_FN LongRun(const Job& job, i64 begin, i64 length)
      : job_(job), begin_(begin), end_(begin + length), first_(part_from(begin)) {}

  template <class Convert> GQ_FN void convert(Convert convert) const {
    first_.convert(convert);
#pragma unroll 1
    for (i64 start = next_after(begin_); start < end_; start += Part::kCapacity) {
      part_from(start).convert(convert);
    }
  }

 private:
  // Parts end at the edges of packs, so that no pack is split.
  static GQ_FN i64 next_after(i64 start) { return pack_start<Tile>(start) + Part::kCapacity; }

  GQ_FN Part part_from(i64 start) const {
    return {job_, start, minimum(next_after(start), end_) - start};
  }

  const Job job_;
  const i64 begin_, end_;
  const Part first_;
};

}  // namespace gq
