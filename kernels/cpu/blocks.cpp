// Converts each quantization block with a scheme of its own. A scheme that finds its own range
// does so just before, so that the second read comes from the cache.
#include "runs.h"
#include "tasks.h"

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

// kAlongLastAxis: blocks are runs in memory. Otherwise they are bands of rows, with one slice in
// each column.
template <class Job, bool kAlongLastAxis> struct MapBlocks {
  using Scheme = typename Job::Scheme;
  static constexpr int kStrip = 1024, kTable = kStrip + 16;
  static constexpr int kGroupElements = 4096;  // They stay in the L1 cache.
  Job job;
  void* no_scratch;
  Workers<Job> workers;
  Blocks shape;
  i64 units, units_per_task;  // A unit is a run, or a strip of a band.

  void run() const {
    workers.for_each((units + units_per_task - 1) / units_per_task, [this](i64 task) {
      const i64 begin = task * units_per_task, end = minimum(begin + units_per_task, units);
      if constexpr (kAlongLastAxis) map_runs(begin, end);
      else
        for (i64 unit = begin; unit < end; ++unit) map_strip(unit);
    });
  }

  GQ_FN i64 blocks_along() const {
    return (shape.length + shape.block_size - 1) / shape.block_size;
  }

  // The schemes of `count` slices. measure(all_stats) gathers their statistics, if needed.
  template <class Measure>
  GQ_FN void build(i64 slice, i64 count, Transposed<Scheme, kTable>& schemes,
                   Measure measure) const {
    if constexpr (kFindsRange<Scheme>) {
      Transposed<typename Scheme::BlockStats, kTable> all_stats;
      measure(all_stats);
      for (i64 n = 0; n < count; ++n) schemes.set(n, Scheme(all_stats.get(n)));
      const Job own = job;
      for (i64 n = 0; n < count; ++n) schemes.get(n).report(own.emitter(slice + n));
    } else {
      build_schemes(job, slice, count, schemes);
    }
  }

  // Short runs go in groups, or each would wait for the divisions in its constructor.
  GQ_FN void map_runs(i64 begin, i64 end) const {
    const i64 group = clamp<i64>(kGroupElements / shape.block_size, 1, kStrip);
    i64 row = begin / blocks_along() * shape.length,
        start = begin % blocks_along() * shape.block_size;
    for (; begin < end; begin += group) {
      const i64 count = minimum(group, end - begin);
      i64 bounds[kStrip + 1];
      for (i64 n = 0; n < count; ++n) {
        bounds[n] = row + start;
        start += shape.block_size;
        if (start >= shape.length) start = 0, row += shape.length;
      }
      bounds[count] = row + start;

      Transposed<Scheme, kTable> schemes;
      build(begin, count, schemes, [&](auto& all_stats) {
        using Measuring = StatsJob<Job, decltype(all_stats.get(0))>;
        for (i64 n = 0; n < count; ++n) {
          all_stats.set(n, convert_row(Measuring{job}, bounds[n], bounds[n + 1] - bounds[n], {}));
        }
      });
      for (i64 n = 0; n < count; ++n) {
        const auto total = convert_row(job, bounds[n], bounds[n + 1] - bounds[n], schemes.get(n));
        if constexpr (kReduces<Scheme>) schemes.get(n).report(total, job.emitter(begin + n));
      }
    }
  }

  GQ_FN void map_strip(i64 unit) const {
    const i64 strips = (shape.inner + kStrip - 1) / kStrip;
    const i64 band = unit / strips, column = unit % strips * kStrip;
    const i64 start = band % blocks_along() * shape.block_size;
    const i64 rows = minimum(shape.block_size, shape.length - start);
    const i64 width = minimum<i64>(kStrip, shape.inner - column);
    const i64 first = (band / blocks_along() * shape.length + start) * shape.inner + column;

    Transposed<Scheme, kTable> schemes;
    build(band * shape.inner + column, width, schemes, [&](auto& all_stats) {
      using Measuring = StatsJob<Job, decltype(all_stats.get(0))>;
      const auto measurer = [](i64) { return typename Measuring::Scheme{}; };
      for (i64 n = 0; n < width; ++n) all_stats.set(n, {});
      for (i64 row = 0; row < rows; ++row) {
        convert_run(Measuring{job}, first + row * shape.inner, width, measurer, all_stats);
      }
    });
    Transposed<typename AccumulatorOf<Scheme>::Type, kTable> totals;
    for (i64 n = 0; n < width; ++n) totals.set(n, {});
    for (i64 row = 0; row < rows; ++row) {
      convert_run(
          job, first + row * shape.inner, width, [&](i64 n) { return schemes.get(n); }, totals);
    }
    if constexpr (kReduces<Scheme>) {
      const i64 slice = band * shape.inner + column;
      for (i64 n = 0; n < width; ++n) schemes.get(n).report(totals.get(n), job.emitter(slice + n));
    }
  }
};

}  // namespace gq
