// Reduces or maps many tensors of any sizes in one launch. Each tensor is one slice.
//
// A thread block takes one piece of a few tiles. The host lists the pieces, which spares it a
// search of ten dependent loads before its first useful one.
#include "extremes.cuh"
#include "merge.cuh"
#include "runs.cuh"
#include "shared_converter.cuh"

namespace gq {

// prepare(slice) returns the converter, and runs while the first loads are in flight.
template <class Tile, class Job, class Prepare>
GQ_FN void convert_piece(const Job& whole, const Piece piece, Prepare prepare) {
  const Job job = piece.of(whole);
  // The compiler cannot tell that an address from the table is in global memory.
  __builtin_assume(__isGlobal(job.inputs[0]));
  const LongRun<Job, Tile, Tile::kThreads, true> run(job, 0, piece.size);
  run.convert(prepare(piece.slice));
}

template <class Job, class TileType> struct ReduceMany {
  using Tile = TileType;
  using Accumulator = typename Job::Scheme::Accumulator;
  Job job;
  Accumulator* partials;

  GQ_FN void run() const {
    Accumulator accumulator;
    const Piece piece = PieceTable(job).pieces[blockIdx.x];
    const auto scheme = job.scheme(piece.slice);
    reduce_with<Job, Tile, typename Job::Scheme>(
        [&](int, auto x) { scheme(accumulator, x); },
        [&](auto convert) { convert_piece<Tile>(job, piece, [&](i64) { return convert; }); });
    merge_in_team<Tile, Tile::kThreads>(accumulator);
    if (threadIdx.x == 0) partials[blockIdx.x] = accumulator;
  }
};

// One thread block for each tensor.
template <class Job, class TileType> struct FinishMany {
  using Tile = TileType;
  using Accumulator = typename Job::Scheme::Accumulator;
  Job job;
  const Accumulator* partials;
  i64 piece_count;

  GQ_FN void run() const {
    const i64* const first = PieceTable(job).first_pieces(piece_count) + blockIdx.x;
    const Accumulator total = merge_all<Tile>(partials + first[0], first[1] - first[0]);
    if (threadIdx.x == 0) job.report(blockIdx.x, total);
  }
};

template <class Job, class TileType> struct MapMany {
  using Tile = TileType;
  Job job;

  GQ_FN void run() const {
    // Backwards, to start with the data that the reduction left in L2.
    const u32 index = gridDim.x - 1 - blockIdx.x;
    const Piece* const pieces = PieceTable(job).pieces;
    const Piece piece = pieces[index];
    convert_piece<Tile>(job, piece, [&](i64 slice) { return shared_converter<Tile>(job, slice); });
    if (threadIdx.x == 0 && (index == 0 || pieces[index - 1].slice != piece.slice)) {
      job.report(piece.slice);
    }
  }
};

}  // namespace gq
