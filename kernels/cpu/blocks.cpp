// Converts each block of a tensor with a scheme of its own. A scheme that surveys its block first
// does so just before, so that the second read comes from the cache.
#include "runs.h"
#include "tasks.h"

namespace gq {

// The survey as a job of its own, which tallies and has no output.
template <class Job>
struct SurveyJob : Job {
  struct Scheme {
    using Tally = typename Job::Scheme::Survey;

    template <class Input> GQ_FN void operator()(Tally& survey, Input x) const { survey.add(x); }
  };
  static constexpr bool kHasOutput = false;
};

// kAlongLastAxis: blocks are runs in memory. Otherwise they are bands of rows, with one slice in
// each column.
template <class Job, bool kAlongLastAxis>
struct MapBlocks {
  using Scheme = typename Job::Scheme;
  static constexpr int kStrip = 1024;
  Job job;
  void* no_scratch;
  Workers workers;
  Blocks shape;
  i64 units, units_per_task;  // A unit is a run, or a strip of a band.

  void run() const {
    workers.for_each((units + units_per_task - 1) / units_per_task, [this](i64 task) {
      run_units(task * units_per_task, minimum((task + 1) * units_per_task, units));
    });
  }

  GQ_FN void run_units(i64 begin, i64 end) const {
    const i64 strips = kAlongLastAxis ? 1 : (shape.inner + kStrip - 1) / kStrip;
    const i64 blocks = maximum<i64>((shape.length + shape.block_size - 1) / shape.block_size, 1);
    i64 outer = begin / strips / blocks, block = begin / strips % blocks, strip = begin % strips;
    for (i64 unit = begin; unit < end; ++unit) {
      const i64 start = block * shape.block_size, rows = minimum(shape.block_size, shape.length - start);
      const i64 first = (outer * shape.length + start) * shape.inner + strip * kStrip;
      const i64 slice = (outer * blocks + block) * shape.inner + strip * kStrip;
      if constexpr (kAlongLastAxis) map_run(slice, first, rows);
      else map_strip(slice, first, rows, minimum<i64>(kStrip, shape.inner - strip * kStrip));
      if (++strip < strips) continue;
      strip = 0;
      if (++block == blocks) block = 0, ++outer;
    }
  }

  template <class Survey>
  GQ_FN Scheme surveyed(i64 slice, const Survey& survey) const {
    const Scheme scheme(survey);
    scheme.report(job.emitter(slice));
    return scheme;
  }

  GQ_FN void map_run(i64 slice, i64 first, i64 count) const {
    if constexpr (kSurveys<Scheme>) {
      const auto survey = convert_row(SurveyJob<Job>{job}, first, count, {});
      convert_row(job, first, count, surveyed(slice, survey));
    } else {
      convert_row(job, first, count, job.scheme(slice));
    }
  }

  GQ_FN void map_strip(i64 slice, i64 first, i64 rows, i64 width) const {
    Transposed<Scheme, kStrip + 16> schemes;
    if constexpr (kSurveys<Scheme>) {
      Transposed<typename Scheme::Survey, kStrip + 16> surveys;
      const auto surveyor = [](i64) { return typename SurveyJob<Job>::Scheme{}; };
      for (i64 column = 0; column < width; ++column) surveys.set(column, {});
      for (i64 row = 0; row < rows; ++row) {
        convert_run(SurveyJob<Job>{job}, first + row * shape.inner, width, surveyor, surveys);
      }
      for (i64 column = 0; column < width; ++column) {
        schemes.set(column, surveyed(slice + column, surveys.get(column)));
      }
    } else {
      for (i64 column = 0; column < width; ++column) schemes.set(column, job.scheme(slice + column));
    }
    Transposed<NoTally, 1> none;
    for (i64 row = 0; row < rows; ++row) {
      const auto scheme_at = [&](i64 column) { return schemes.get(column); };
      convert_run(job, first + row * shape.inner, width, scheme_at, none);
    }
  }
};

}  // namespace gq
