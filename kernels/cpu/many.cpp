// Reduces or maps many tensors of any sizes in one call. Each tensor is one slice, and one task.
#include "runs.h"
#include "tasks.h"

namespace gq {

template <class Job> struct Many {
  Job job;
  const Piece* pieces;
  Workers<Job> workers;
  i64 count;

  void run() const {
    workers.for_each(count, [this](i64 index) {
      const Piece piece = pieces[index];
      const auto tally = convert_row(piece.of(job), 0, piece.size, job.scheme(piece.slice));
      if constexpr (Job::kHasOutput) job.report(piece.slice);
      else job.report(piece.slice, tally);
    });
  }
};

}  // namespace gq
