// Reduces or maps many tensors of any sizes in one call. Each tensor is one slice, and one task.
#include "runs.h"
#include "tasks.h"

namespace gq {

template <class Job> struct Many {
  Job job;
  void* no_scratch;
  Workers<Job> workers;
  i64 tensors, piece_count;

  void run() const {
    workers.for_each(tensors, [this](i64 tensor) {
      // A tensor's pieces follow each other in memory, so here they are joined again.
      const PieceTable table(job);
      const i64* const first = table.first_pieces(piece_count) + tensor;
      const Piece& last = table.pieces[first[1] - 1];
      Piece piece = table.pieces[first[0]];
      piece.size = last.output_offset + last.size - piece.output_offset;
      const auto accumulator = convert_row(piece.of(job), 0, piece.size, job.scheme(piece.slice));
      if constexpr (Job::kHasOutput) job.report(piece.slice);
      else job.report(piece.slice, accumulator);
    });
  }
};

}  // namespace gq
