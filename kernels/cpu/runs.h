// The vectorised loops: consecutive elements, under one scheme, one for each element, or one for
// each short run.
#pragma once
#include "chunks.h"
#include "readers.h"
#include "transposed.h"

namespace gq {

template <class Job> using AccumulatorIn = typename AccumulatorOf<typename Job::Scheme>::Type;

// The result of one element, which also goes into accumulators[slot] if the scheme has any.
template <class Job, class Accumulators, class Read>
GQ_FN auto convert_one(const typename Job::Scheme& scheme, Accumulators& accumulators, i64 slot,
                       Read read) {
  auto accumulator = accumulators.get(slot);
  const auto convert = [&](auto... values) __attribute__((always_inline)) {
    if constexpr (kReduces<typename Job::Scheme>) return scheme(accumulator, values...);
    else return scheme(values...);
  };
  Wide<typename Job::Output> result{};
  if constexpr (Job::kHasOutput) result = narrow<decltype(result)>(Job::apply(read, convert));
  else Job::apply(read, convert);
  accumulators.set(slot, accumulator);
  return result;
}

// Converts `count` elements from `first` on. A chunk goes in strips of kWidth. The element at
// start + strip + k has the scheme scheme_at(start, strip, k), and its accumulator is at
// slot_at(start, strip, k). Schemes must exist up to the end of the last chunk. A job that streams
// fetches its input `ahead` bytes early.
template <int kWidth, class Job, class SchemeAt, class SlotAt, class Accumulators>
GQ_FN void convert_strips(const Job& job, i64 first, i64 count, i64 ahead, SchemeAt scheme_at,
                          SlotAt slot_at, Accumulators& accumulators) {
  using Input = typename Job::Input;
  using Output = typename Job::Output;
  // The readers copy the job's pointers, because the compiler must assume that a store through a
  // char pointer changes the job.
  auto x = reader_of(job, 0, first), y = reader_of(job, Job::kInputs - 1, first);
  Output* const output = job.output_at(Job::kHasOutput ? first : 0);

  const auto convert_chunk = [&](i64 start, const Input* p, const Input* q,
                                 Output* to) __attribute__((always_inline)) {
    alignas(kLine) Wide<Input> buffers[2][kChunk];
    alignas(kLine) Wide<Output> results[kChunk];
    const auto* const wide_p = widen_chunk(p, buffers[0]);
    const auto* const wide_q = Job::kInputs == 2 ? widen_chunk(q, buffers[1]) : wide_p;
#pragma GCC unroll 8
    for (int strip = 0; strip < kChunk; strip += kWidth) {
      vector_loop<kWidth>([&](int k) __attribute__((always_inline)) {
        results[strip + k] = convert_one<Job>(
            scheme_at(start, strip, k), accumulators, slot_at(start, strip, k),
            [&](int input) -> auto& { return (input == 0 ? wide_p : wide_q)[strip + k]; });
      });
    }
    if constexpr (Job::kHasOutput) narrow_chunk(results, to);
  };

  // Converts less than a chunk. It is padded to a whole one, unless the padding would be
  // accumulated too.
  const auto convert_part = [&](i64 start, i64 length) __attribute__((always_inline)) {
    const Input* const p = x.next(length);
    const Input* const q = Job::kInputs == 2 ? y.next(length) : p;
    if constexpr (kReduces<typename Job::Scheme>) {
      for (i64 strip = 0; strip < length; strip += kWidth) {
        GQ_INDEPENDENT
        for (i64 k = 0; k < minimum<i64>(kWidth, length - strip); ++k) {
          [[maybe_unused]] const auto result =
              convert_one<Job>(scheme_at(start, strip, k), accumulators, slot_at(start, strip, k),
                               [&](int input) { return (input == 0 ? p : q)[strip + k]; });
          if constexpr (Job::kHasOutput) output[start + strip + k] = narrow<Output>(result);
        }
      }
    } else {
      Input padded[2][kChunk] = {};
      Output results[kChunk];
      memcpy(padded[0], p, length * sizeof(Input));
      if constexpr (Job::kInputs == 2) memcpy(padded[1], q, length * sizeof(Input));
      convert_chunk(start, padded[0], padded[1], results);
      memcpy(output + start, results, length * sizeof(Output));
    }
  };

  // Only strips as wide as a chunk can begin anywhere, and so line the output up for streaming.
  // A sum may not: its order, and so its rounding, would depend on the output's address.
  constexpr bool kAligns =
      kStreams<Job> && Job::kHasOutput && kWidth == kChunk && !kReduces<typename Job::Scheme>;
  i64 done = 0;
  for (i64 part = head_of<kAligns>(output, count); done < count; part = count - done) {
    if (part) convert_part(done, part);
    for (done += part; done + kChunk <= count; done += kChunk) {
      if constexpr (kStreams<Job>) {
        x.fetch(ahead);
        if constexpr (Job::kInputs == 2) y.fetch(ahead);
      }
      const Input* const p = x.next(kChunk);
      alignas(kLine) Output results[kChunk];
      convert_chunk(done, p, Job::kInputs == 2 ? y.next(kChunk) : p, results);
      if constexpr (Job::kHasOutput)
        store_lines<kStreams<Job>, sizeof results>(output + done, results);
    }
  }
}

// Converts elements that each have their own scheme and accumulator. Both tables must be padded by
// a chunk.
template <class Job, class SchemeAt, class Accumulators>
GQ_FN void convert_columns(const Job& job, i64 first, i64 count, i64 ahead, SchemeAt scheme_at,
                           Accumulators& accumulators, i64 first_column = 0) {
  const auto column_at = [=](i64 start, i64, i64 k) { return first_column + start + k; };
  convert_strips<kChunk>(
      job, first, count, ahead, [&](auto... place) { return scheme_at(column_at(place...)); },
      column_at, accumulators);
}

// Merges the first 2 * kHalf accumulators, by halves so that this too is done in vectors.
template <int kHalf, class Accumulators> GQ_FN auto total_of(Accumulators& accumulators) {
  if constexpr (kHalf == 0) {
    return accumulators.get(0);
  } else {
#pragma GCC unroll 1
    for (int lane = 0; lane < kHalf; ++lane)
      accumulators.merge(lane, accumulators.get(lane + kHalf));
    return total_of<kHalf / 2>(accumulators);
  }
}

// Converts `rows` runs that lie `pitch` elements apart under one scheme, and returns their
// accumulator.
template <class Job>
GQ_FN auto convert_row(const Job& job, i64 first, i64 count, const typename Job::Scheme scheme,
                       i64 ahead = kNearAhead, i64 rows = 1, i64 pitch = 0) {
  // A compiler may not reorder one running float total, so each vector lane gets its own.
  Transposed<AccumulatorIn<Job>, kChunk> accumulators;
  for (int lane = 0; lane < kChunk; ++lane) accumulators.set(lane, {});
  for (i64 row = 0; row < rows; ++row) {
    convert_strips<kChunk>(
        job, first + row * pitch, count, ahead, [scheme](auto...) { return scheme; },
        [](i64, i64, i64 k) { return k; }, accumulators);
  }
  return total_of<kChunk / 2>(accumulators);
}

// Converts up to kMost runs of kRun elements, a power of two. Run n has scheme_at(n), which is
// padded by a chunk's worth, and leaves its accumulator in totals[n].
template <int kRun, int kMost, class Job, class SchemeAt, class Totals>
GQ_FN void convert_even_runs(const Job& job, i64 first, i64 runs, i64 ahead, SchemeAt scheme_at,
                             Totals& totals) {
  constexpr int kWidth = kRun < kLanes ? kRun : kLanes;
  Transposed<AccumulatorIn<Job>, kMost * kWidth> lanes;
  for (i64 n = 0; n < runs * kWidth; ++n) lanes.set(n, {});
  convert_strips<kWidth>(
      job, first, runs * kRun, ahead,
      [&](u64 start, u64 strip, i64) { return scheme_at(start / kRun + strip / kRun); },
      [](u64 start, u64 strip, i64 k) { return (start / kRun + strip / kRun) * kWidth + k; },
      lanes);
  // Merging neighbours across all the runs fills whole vectors, where one run at a time would not.
  for (int width = kWidth / 2; width > 0; width /= 2) {
    GQ_INDEPENDENT
    for (i64 n = 0; n < runs * width; ++n) {
      auto both = lanes.get(2 * n);
      both.merge(lanes.get(2 * n + 1));
      lanes.set(n, both);
    }
  }
  for (i64 n = 0; n < runs; ++n) totals.set(n, lanes.get(n));
}

}  // namespace gq
