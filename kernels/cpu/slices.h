// The work on quantization blocks that each have a scheme of their own. A scheme that finds its own
// range does so just before, so that the second read comes from the cache.
#pragma once
#include "runs.h"

namespace gq {

// Gathering a block's statistics, as a job of its own that reduces and has no output.
template <class Job, class BlockStats> struct StatsJob : Job {
  struct Scheme {
    using Accumulator = BlockStats;

    template <class Input> GQ_FN void operator()(Accumulator& stats, Input x) const {
      stats.add(x);
    }
  };
  static constexpr bool kHasOutput = false;
};

// A job like StatsJob, which sums the squared error of one candidate of a search.
template <class Job> struct ErrorJob : Job {
  struct Scheme : Job::Scheme {
    using Accumulator = SquaredError;

    template <class Input> GQ_FN void operator()(Accumulator& error, Input x) const {
      error.sum += this->squared_error(x);
    }
  };
  static constexpr bool kHasOutput = false;
};

// All the work on up to kCount slices. sweep(job, scheme_at, accumulators) goes through the
// elements of each slice n with scheme_at(n), and leaves its accumulator, if any, at n.
// index_of(n) is that of its parameters and reports.
template <int kCount, class Job, class Sweep, class IndexOf>
GQ_FN void map_slices(const Job job, i64 count, Sweep sweep, IndexOf index_of) {
  using Scheme = typename Job::Scheme;
  Transposed<Scheme, kCount> schemes;
  if constexpr (kFindsRange<Scheme>) {
    using Measuring = StatsJob<Job, typename Scheme::BlockStats>;
    Transposed<typename Scheme::BlockStats, kCount> stats;
    sweep(Measuring{job}, [](i64) { return typename Measuring::Scheme{}; }, stats);
    if constexpr (kCandidates<Scheme> == 1) {
      for (i64 n = 0; n < count; ++n) schemes.set(n, job.scheme_for(stats.get(n)));
    } else {
      i32 least[kCount], best[kCount];
      for (i32 candidate = 0; candidate < kCandidates<Scheme>; ++candidate) {
        Transposed<SquaredError, kCount> errors;
        Transposed<typename ErrorJob<Job>::Scheme, kCount> trials;
        for (i64 n = 0; n < count; ++n) trials.set(n, {job.scheme_for(stats.get(n), candidate)});
        sweep(ErrorJob<Job>{job}, [&](i64 n) { return trials.get(n); }, errors);
        for (i64 n = 0; n < count; ++n) {
          const i32 error = errors.get(n).sum + trials.get(n).handicap();
          const bool wins = candidate == 0 || error < least[n];
          least[n] = wins ? error : least[n], best[n] = wins ? candidate : best[n];
        }
      }
      for (i64 n = 0; n < count; ++n) schemes.set(n, job.scheme_for(stats.get(n), best[n]));
    }
    for (i64 n = 0; n < count; ++n) schemes.get(n).report(job.emitter(index_of(n)));
  } else {
    GQ_INDEPENDENT
    for (i64 n = 0; n < count; ++n) schemes.set(n, job.scheme(index_of(n)));
  }
  Transposed<AccumulatorIn<Job>, kCount> totals;
  sweep(job, [&](i64 n) { return schemes.get(n); }, totals);
  if constexpr (kReduces<Scheme>) {
    for (i64 n = 0; n < count; ++n) schemes.get(n).report(totals.get(n), job.emitter(index_of(n)));
  }
}

}  // namespace gq
