// Map and reduce on the host. The tensor is cut into boxes, and each box is one task.
#include "look_up.h"
#include "runs.h"
#include "tasks.h"

namespace gq {

struct Interval {
  i64 begin, end;

  GQ_FN i64 length() const { return end - begin; }
};

// A walk visits a box, then calls finish(schemes, accumulators), with one of each for every
// channel.
struct Box {
  Interval outer, channels, inner;
};

// A walk along inner runs, each under one scheme. kEvenRun is their length if that is a small power
// of two, and else 0.
template <int kEvenRun> struct Rows {
  static constexpr int kChannels = 256;

  static GQ_FN i64 channels_at_once(const Layout&) { return kChannels; }

  template <class Accumulator, class Job, class Finish>
  static GQ_FN void visit(const Job& job, const Layout& layout, const Box& box, Finish finish) {
    Transposed<typename Job::Scheme, kChannels + 16> schemes;
    Transposed<Accumulator, kChannels> totals;
    const i64 channels = box.channels.length();
    build_schemes(job, box.channels.begin, channels, schemes);
    for (i64 n = 0; n < channels; ++n) totals.set(n, Accumulator{});
    for (i64 outer = box.outer.begin; outer < box.outer.end; ++outer) {
      i64 first = (outer * layout.channels + box.channels.begin) * layout.inner + box.inner.begin;
      if constexpr (kEvenRun > 0) {
        Transposed<Accumulator, kChannels> found;
        convert_even_runs<kEvenRun, kChannels>(
            job, first, channels, kNearAhead, [&](i64 n) { return schemes.get(n); }, found);
        for (i64 n = 0; n < channels; ++n) totals.merge(n, found.get(n));
      } else {
        for (i64 n = 0; n < channels; ++n, first += layout.inner) {
          totals.merge(n, convert_row(job, first, box.inner.length(), schemes.get(n)));
        }
      }
    }
    finish(schemes, totals);
  }
};

// One slice of bytes that become bytes: a table beats all but the shortest formula.
struct Bytes {
  static GQ_FN i64 channels_at_once(const Layout&) { return 1; }

  template <class Accumulator, class Job, class Finish>
  static GQ_FN void visit(const Job& job, const Layout& layout, const Box& box, Finish finish) {
    Transposed<typename Job::Scheme, 1> schemes;
    build_schemes(job, 0, 1, schemes);
    const auto scheme = schemes.get(0);
    u8 table[256];
    for (int code = 0; code < 256; ++code) table[code] = narrow<u8>(scheme(code));
    for (i64 outer = box.outer.begin; outer < box.outer.end; ++outer) {
      const i64 first = outer * layout.inner + box.inner.begin;
      const u8* const x = job.input_at(0, first);
      write_bytes<kStreams<Job>>(
          job.output_at(first), box.inner.length(),
          [&](u8* y, i64 begin, i64 count) { look_up_run(table, x + begin, y, count); });
    }
    finish(schemes, Transposed<Accumulator, 1>{});
  }
};

// Short inner runs: a vector loop across channels, with a table of one scheme for each column.
struct Columns {
  static constexpr int kChannels =
      4096;  // Whole rows stream best, but the tables are on the stack.
  // A few rows go a strip at a time, whose part of the tables stays in the L1 cache.
  static constexpr i64 kStrip = 1024, kRowsAtOnce = 8;
  static constexpr int kShortestLoop = 512;
  // The length is not a power of two, so that the table's fields do not compete for cache sets.
  static constexpr int kTable = kChannels + kChunk + 16;

  static GQ_FN i64 channels_at_once(const Layout& layout) { return kChannels / layout.inner; }

  template <class Accumulator, class Job, class Finish>
  static GQ_FN void visit(const Job& job, const Layout& layout, const Box& box, Finish finish) {
    const i64 period = layout.channels * layout.inner;
    const i64 width = box.channels.length() * layout.inner;
    // A narrow tensor is taken several rows at a time, to keep the loop long.
    i64 rows = 1;
    while (width == period && rows * width < kShortestLoop && rows < box.outer.length()) rows *= 2;

    Transposed<typename Job::Scheme, kTable> schemes;
    Transposed<Accumulator, kTable> accumulators;
    const i64 channels = box.channels.length();
    build_schemes(job, box.channels.begin, channels, schemes);
    // Each scheme is repeated for its channel's columns. Going backwards overwrites none too early.
    for (i64 n = channels - 1; layout.inner > 1 && n >= 0; --n) {
      const auto scheme = schemes.get(n);
      for (i64 inner = 0; inner < layout.inner; ++inner) {
        schemes.set(n * layout.inner + inner, scheme);
      }
    }
    for (i64 filled = width; filled < rows * width; filled *= 2) {
      GQ_INDEPENDENT
      for (i64 column = 0; column < filled; ++column) {
        schemes.set(filled + column, schemes.get(column));
      }
    }
    for (i64 column = 0; column < rows * width; ++column) accumulators.set(column, Accumulator{});

    constexpr i64 kSize = sizeof(typename Job::Input);
    const i64 line = rows * width, pitch = rows * period, end = box.outer.end * period;
    const i64 start = box.outer.begin * period + box.channels.begin * layout.inner;
    for (i64 top = start; top < end; top += kRowsAtOnce * pitch) {
      const i64 bottom = minimum(top + kRowsAtOnce * pitch, end);
      for (i64 left = 0; left < line; left += kStrip) {
        const i64 next_strip =
            left + kStrip < line ? top + left + kStrip : top + kRowsAtOnce * pitch;
        for (i64 first = top + left; first - left < bottom; first += pitch) {
          const i64 next = first - left + pitch < bottom ? first + pitch : next_strip;
          const i64 ahead = line <= kStrip && width == period ? kNearAhead : (next - first) * kSize;
          const i64 count = minimum(minimum(kStrip, line - left), end - first);
          convert_columns(
              job, first, count, ahead, [&](i64 n) { return schemes.get(n); }, accumulators, left);
        }
      }
    }

    for (i64 half = rows * width / 2; half >= width; half /= 2) {
      GQ_INDEPENDENT
      for (i64 column = 0; column < half; ++column) {
        accumulators.merge(column, accumulators.get(half + column));
      }
    }
    for (i64 n = 0; layout.inner > 1 && n < channels; ++n) {
      Accumulator total;
      for (i64 inner = 0; inner < layout.inner; ++inner) {
        total.merge(accumulators.get(n * layout.inner + inner));
      }
      accumulators.set(n, total);
      schemes.set(n, schemes.get(n * layout.inner));
    }
    finish(schemes, accumulators);
  }
};

template <class Job, class Walk> struct Sweep {
  using Accumulator = AccumulatorIn<Job>;
  Job job;
  Accumulator* partials;  // (parts, channels), if a reduction cuts its slices into parts.
  Workers<Job> workers;
  Layout layout, box_size, boxes;

  void run() const {
    workers.for_each(parts() * boxes.channels, [this](i64 task) { run_box(task); });
    if constexpr (kReduces<typename Job::Scheme>) {
      // In a fixed order, so that float sums do not depend on the threads.
      for (i64 channel = 0; parts() > 1 && channel < layout.channels; ++channel) {
        Accumulator total;
        for (i64 part = 0; part < parts(); ++part) {
          total.merge(partials[part * layout.channels + channel]);
        }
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
      const Box box{outer, {begin, begin + count}, inner};
      Walk::template visit<Accumulator>(
          job, layout, box, [&](const auto& schemes, const auto& accumulators) {
            // With a copy, the compiler knows that no store changes the pointers.
            const Job own = job;
            if constexpr (kReduces<typename Job::Scheme>) {
              for (i64 n = 0; n < count; ++n) {
                if (parts() > 1) partials[part * layout.channels + begin + n] = accumulators.get(n);
                else schemes.get(n).report(accumulators.get(n), own.emitter(begin + n));
              }
            } else if constexpr (Job::kHasReport) {
              if (part != 0) return;
              for (i64 n = 0; n < count; ++n) schemes.get(n).report(own.emitter(begin + n));
            }
          });
    }
  }
};

// Writes rows that lie `gap` elements apart. No run may straddle two rows.
template <class Job> struct SpacedOutput : Job {
  i64 row_length, gap, start;

  GQ_FN auto* output_at(i64 index) const {
    return Job::output_at(start + index + index / row_length * gap);
  }
};

template <class Job, class Walk> using SweepPitched = Sweep<SpacedOutput<Job>, Walk>;

}  // namespace gq
