// Reduces or maps many tensors of any sizes in one launch. Each tensor is one slice.
//
// A block takes one piece of at most a tile. The host lists the pieces, which spares each block a
// search of ten dependent loads before its first useful one.
#include "merge.cuh"
#include "packs.cuh"
#include "shared_converter.cuh"

namespace gq {

// prepare(slice) returns the converter, and runs in the shadow of the loads.
template <class Tile, class Job, class Prepare>
GQ_FN void convert_piece(const Job& whole, const Piece piece, Prepare prepare) {
  const Job job = piece.of(whole);
  __builtin_assume(__isGlobal(job.inputs[0]));  // The compiler cannot tell of a loaded address.
  const Batch<Job, Tile> batch(job, threadIdx.x * Tile::kLanes, Tile::kSpan, piece.size);
  const auto convert = prepare(piece.slice);
  batch.convert(convert);
  if (threadIdx.x == 0) convert_edge<Tile>(job, pack_start<Tile>(piece.size), piece.size, convert);
}

template <class Job, class TileType> struct ReduceMany {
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
template <class Job, class TileType> struct FinishMany {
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

template <class Job, class TileType> struct MapMany {
  using Tile = TileType;
  Job job;
  const Piece* pieces;

  GQ_FN void run() const {
    // Backwards, to meet first what the reduction left in L2.
    const u32 index = gridDim.x - 1 - blockIdx.x;
    const Piece piece = pieces[index];
    convert_piece<Tile>(job, piece, [&](i64 slice) { return shared_converter<Tile>(job, slice); });
    if (threadIdx.x == 0 && (index == 0 || pieces[index - 1].slice != piece.slice)) {
      job.report(piece.slice);
    }
  }
};

}  // namespace gq
