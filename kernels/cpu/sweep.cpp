// Map and reduce on the host. The tensor is cut into boxes, and each box is one task.
#include "runs.h"
#include "tasks.h"

namespace gq {

struct Interval {
  i64 begin, end;

  GQ_FN i64 length() const { return end - begin; }
};

struct Box {
  Interval outer, channels, inner;
};

// Long inner runs: a vector loop along each, under one scheme.
struct Rows {
  static constexpr int kChannels = 256;

  static GQ_FN i64 channels_at_once(const Layout&) { return kChannels; }

  template <class Tally, class Job>
  static GQ_FN void visit(const Job& job, const Layout& layout, const Box& box, Tally* totals) {
    typename Job::Scheme schemes[kChannels];
    const i64 channels = box.channels.length();
    for (i64 n = 0; n < channels; ++n) schemes[n] = job.scheme(box.channels.begin + n);
    for (i64 outer = box.outer.begin; outer < box.outer.end; ++outer) {
      i64 first = (outer * layout.channels + box.channels.begin) * layout.inner + box.inner.begin;
      for (i64 n = 0; n < channels; ++n, first += layout.inner) {
        totals[n].merge(convert_row(job, first, box.inner.length(), schemes[n]));
      }
    }
  }
};

// Short inner runs: a vector loop across channels, with a table of one scheme for each column.
struct Columns {
  static constexpr int kChannels = 2048;
  static constexpr int kShortestLoop = 512;
  // Off a power of two, or the table's fields would compete for the same cache sets.
  static constexpr int kTable = kChannels + 16;

  static GQ_FN i64 channels_at_once(const Layout& layout) { return kChannels / layout.inner; }

  template <class Tally, class Job>
  static GQ_FN void visit(const Job& job, const Layout& layout, const Box& box, Tally* totals) {
    const i64 period = layout.channels * layout.inner;
    const i64 width = box.channels.length() * layout.inner;
    // A narrow tensor is taken several rows at a time, to keep the loop long.
    i64 rows = 1;
    while (width == period && rows * width < kShortestLoop && rows < box.outer.length()) rows *= 2;

    Transposed<typename Job::Scheme, kTable> schemes;
    Transposed<Tally, kTable> tallies;
    for (i64 n = 0, column = 0; n < box.channels.length(); ++n) {
      const auto scheme = job.scheme(box.channels.begin + n);
#pragma GCC unroll 1
      for (i64 inner = 0; inner < layout.inner; ++inner) schemes.set(column++, scheme);
    }
    for (i64 filled = width; filled < rows * width; filled *= 2) {
      GQ_INDEPENDENT
      for (i64 column = 0; column < filled; ++column) schemes.set(filled + column, schemes.get(column));
    }
    for (i64 column = 0; column < rows * width; ++column) tallies.set(column, Tally{});

    for (i64 outer = box.outer.begin; outer < box.outer.end; outer += rows) {
      const i64 first = outer * period + box.channels.begin * layout.inner;
      const i64 count = minimum(rows, box.outer.end - outer) * width;
      convert_run(job, first, count, [&](i64 column) { return schemes.get(column); }, tallies);
    }

    for (i64 row = 0, column = 0; row < rows; ++row) {
      for (i64 n = 0; n < box.channels.length(); ++n) {
        for (i64 inner = 0; inner < layout.inner; ++inner) totals[n].merge(tallies.get(column++));
      }
    }
  }
};

template <class Job, class Walk>
struct Sweep {
  using Tally = typename TallyOf<typename Job::Scheme>::Type;
  static constexpr bool kReduces = !kSame<Tally, NoTally>;
  Job job;
  Tally* partials;  // (parts, channels), if a reduction cuts its slices into parts.
  Workers workers;
  Layout layout, box_size, boxes;

  void run() const {
    workers.for_each(parts() * boxes.channels, [this](i64 task) { run_box(task); });
    if constexpr (kReduces) {
      // In a fixed order, so that float sums do not depend on the threads.
      for (i64 channel = 0; parts() > 1 && channel < layout.channels; ++channel) {
        Tally total;
        for (i64 part = 0; part < parts(); ++part) total.merge(partials[part * layout.channels + channel]);
        job.report(channel, total);
      }
    }
  }

  GQ_FN i64 parts() const { return boxes.outer * boxes.inner; }

  static GQ_FN Interval nth(i64 n, i64 length, i64 end) {
    return {n * length, minimum((n + 1) * length, end)};
  }

  GQ_FN void run_box(i64 task) const {
    const i64 part = task / boxes.channels, step = Walk::channels_at_once(layout);
    const Interval outer = nth(part / boxes.inner, box_size.outer, layout.outer);
    const Interval inner = nth(part % boxes.inner, box_size.inner, layout.inner);
    const Interval channels = nth(task % boxes.channels, box_size.channels, layout.channels);

    for (i64 begin = channels.begin; begin < channels.end; begin += step) {
      const i64 count = minimum(step, channels.end - begin);
      union Totals {  // A union leaves the unused ones unconstructed.
        Totals() {}
        Tally at[Walk::kChannels];
      } totals;
      for (i64 n = 0; n < count; ++n) totals.at[n] = Tally{};
      Walk::visit(job, layout, {outer, {begin, begin + count}, inner}, totals.at);
      for (i64 n = 0; n < count; ++n) finish(part, begin + n, totals.at[n]);
    }
  }

  GQ_FN void finish(i64 part, i64 channel, const Tally& tally) const {
    if constexpr (kReduces) {
      if (parts() > 1) partials[part * layout.channels + channel] = tally;
      else job.report(channel, tally);
    } else {
      if (part == 0) job.report(channel);
    }
  }
};

// Writes rows that lie `gap` elements apart. No run may straddle two rows.
template <class Job>
struct PitchedJob : Job {
  i64 row_length, gap;

  GQ_FN auto* output_at(i64 index) const { return Job::output_at(index + index / row_length * gap); }
};

template <class Job, class Walk>
using SweepPitched = Sweep<PitchedJob<Job>, Walk>;

}  // namespace gq
