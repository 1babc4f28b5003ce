// The work on a quantization block that has a scheme of its own. A scheme that finds its own range
// does so in the same kernel, on values that stay in registers.
#pragma once
#include "extremes.cuh"
#include "merge.cuh"

namespace gq {

struct BlockGrid {
  i64 length, block_size;
  Divisor blocks;  // Along `length`.

  // Where the nth block of the tensor begins, counted in (outer, length), and how long it is.
  GQ_FN Pair<i64> place_of(i64 nth) const {
    if (blocks.value == 1) return {nth * length, length};
    const i64 outer = blocks.quotient(nth), start = (nth - outer * blocks.value) * block_size;
    return {outer * length + start, minimum(block_size, length - start)};
  }
};

// The index of a slice's parameters and reports. `blocks` is how many a row has.
template <ScaleOrder kOrder>
GQ_FN i64 index_of(i64 slice, const Divisor& blocks, ScaleStrides strides) {
  return scale_index<kOrder>(slice, blocks.quotient(slice), blocks.value, strides);
}

template <class Tile, int kTeam, class Job, class Elements>
GQ_FN auto stats_of(const Elements& elements) {
  typename Job::Scheme::BlockStats stats;
  reduce_with<Job, Tile, decltype(stats)>([&](int, auto x) { stats.add(x); },
                                          [&](auto convert) { elements.convert(convert); });
  merge_in_team<Tile, kTeam>(stats);
  return stats;
}

// Tries each candidate on the elements, if the scheme has several.
template <class Tile, int kTeam, class Job, class Elements>
GQ_FN auto scheme_that_suits(const Job& job, const Elements& elements) {
  using Scheme = typename Job::Scheme;
  const auto stats = stats_of<Tile, kTeam, Job>(elements);
  if constexpr (kCandidates<Scheme> == 1) {
    return job.scheme_for(stats);
  } else {
    Scheme best;
    i32 least = Codes<i32>::kHighest;
#pragma unroll 1
    for (i32 candidate = 0; candidate < kCandidates<Scheme>; ++candidate) {
      const Scheme trial = job.scheme_for(stats, candidate);
      SquaredError error;
      elements.convert([&](auto, int, auto x) { error.sum += trial.squared_error(x); });
      if (kTeam > kWarp) __syncthreads();  // The last merge may still be reading.
      merge_in_team<Tile, kTeam>(error);
      if (error.sum + trial.handicap() < least) least = error.sum + trial.handicap(), best = trial;
    }
    return best;
  }
}

// These are for a team, whose threads each hold some of the elements. `index` is that of the
// slice's parameters and reports. A team without a slice has no elements, but takes part in merges.
template <int kTeam> GQ_FN bool reports(bool has_slice) {
  return has_slice && (threadIdx.x & (kTeam - 1)) == 0;
}

template <class Tile, int kTeam, class Job, class Elements>
GQ_FN auto scheme_of_slice(const Job& job, const Elements& elements, bool has_slice, i64 index) {
  if constexpr (kFindsRange<typename Job::Scheme>) {
    const auto scheme = scheme_that_suits<Tile, kTeam>(job, elements);
    if (reports<kTeam>(has_slice)) scheme.report(job.emitter(index));
    return scheme;
  } else {
    return job.element_scheme(has_slice ? index : 0);
  }
}

template <class Tile, int kTeam, class Job, class Elements>
GQ_FN void convert_slice(const Job& job, const typename Job::Scheme& scheme,
                         const Elements& elements, bool has_slice, i64 index) {
  using Scheme = typename Job::Scheme;
  if constexpr (kReduces<Scheme>) {
    typename Scheme::Accumulator total;
    reduce_with<Job, Tile, Scheme>([&](int, auto... x) { return scheme(total, x...); },
                                   [&](auto convert) { elements.convert(convert); });
    merge_in_team<Tile, kTeam>(total);
    if (reports<kTeam>(has_slice)) job.report(index, total);
  } else {
    elements.convert([&](auto, int, auto... x) { return scheme(x...); });
  }
}

template <class Tile, int kTeam, class Job, class Elements>
GQ_FN void map_slice(const Job& job, const Elements& elements, bool has_slice, i64 index) {
  const auto scheme = scheme_of_slice<Tile, kTeam>(job, elements, has_slice, index);
  convert_slice<Tile, kTeam>(job, scheme, elements, has_slice, index);
}

}  // namespace gq
