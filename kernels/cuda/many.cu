// Reduces or maps many tensors of any sizes in one launch. Each tensor is one slice.
#include "merge.cuh"
#include "packs.cuh"

namespace gq {

// At most one tile of one tensor: the work of one block. The host lists them, which spares each
// block a search of ten dependent loads before its first useful one.
struct Piece {
  const void* input;
  i64 output_offset;
  i64 size;
  i64 slice;
};

// prepare(slice) returns the converter, and runs in the shadow of the loads.
template <class Tile, class Job, class Prepare>
GQ_FN void convert_piece(Job job, const Piece piece, Prepare prepare) {
  job.inputs[0] = static_cast<const typename Job::Input*>(piece.input);
  if constexpr (Job::kHasOutput) job.results[0] = job.output_at(piece.output_offset);
  const Batch<Job, Tile> batch(job, threadIdx.x * Tile::kLanes, Tile::kSpan, piece.size);
  const auto convert = prepare(piece.slice);
  batch.convert(convert);
  if (threadIdx.x == 0) convert_edge<Tile>(job, pack_start<Tile>(piece.size), piece.size, convert);
}

template <class Job, class TileType>
struct ReduceMany {
  using Tile = TileType;
  using Tally = typename Job::Scheme::Tally;
  Job job;
  Tally* partials;
  const Piece* pieces;

  GQ_FN void run() const {
    Tally tally;
    convert_piece<Tile>(job, pieces[blockIdx.x], [&](i64 slice) {
      return [&tally, scheme = job.scheme(slice)](i64, int, auto x) { scheme(tally, x); };
    });
    merge_in_team<Tile>(tally, Tile::kThreads);
    if (threadIdx.x == 0) partials[blockIdx.x] = tally;
  }
};

// One block for each tensor.
template <class Job, class TileType>
struct FinishMany {
  using Tile = TileType;
  using Tally = typename Job::Scheme::Tally;
  Job job;
  const Tally* partials;
  const i64* first_piece;  // Of each tensor, and one past the last.

  GQ_FN void run() const {
    Tally tally;
    const i64 end = first_piece[blockIdx.x + 1];
    for (i64 piece = first_piece[blockIdx.x] + threadIdx.x; piece < end; piece += Tile::kThreads) {
      tally.merge(partials[piece]);
    }
    merge_in_team<Tile>(tally, Tile::kThreads);
    if (threadIdx.x == 0) job.report(blockIdx.x, tally);
  }
};

template <class Job, class TileType>
struct MapMany {
  using Tile = TileType;
  Job job;
  const Piece* pieces;

  GQ_FN void run() const {
    // Backwards, to meet first what the reduction left in L2.
    const u32 index = gridDim.x - 1 - blockIdx.x;
    const Piece piece = pieces[index];
    convert_piece<Tile>(job, piece, [&](i64 slice) { return shared_converter(job, slice); });
    if (threadIdx.x == 0 && (index == 0 || pieces[index - 1].slice != piece.slice)) {
      job.report(piece.slice);
    }
  }
};

}  // namespace gq
