// Reduces every slice, and writes an output on the way if the job has one.
#include "columns.cuh"
#include "extremes.cuh"
#include "finish.cuh"
#include "runs.cuh"

namespace gq {

// A team of threads works on one channel. Its rows are cut into pieces of one batch per thread,
// which the channel's teams take in turn. A lone team reports at once, and needs no second phase.
template <class Job, class TileType, int kTeam, bool kRagged> struct ReduceRows {
  using Tile = TileType;
  using Accumulator = typename Job::Scheme::Accumulator;
  Job job;
  Accumulator* partials;
  i64 inner, pieces;
  Divisor pieces_per_row, channels;
  Finish finish;

  GQ_FN void run() const {
    if (finish.phases.has_first()) reduce_part(finish.parts);
    __shared__ Uninitialized<Accumulator, Tile::kThreads> merged;
    finish.run<Tile>(job, partials, merged);
  }

  GQ_FN void reduce_part(i64 parts) const {
    using Piece = Run<Job, Tile, kTeam, kRagged>;
    const i64 team_index = i64(blockIdx.x) * (Tile::kThreads / kTeam) + threadIdx.x / kTeam;
    const i64 part = channels.quotient(team_index), channel = team_index - part * channels.value;
    const bool has_work = part < parts;
    const auto load = [&](i64 piece) {
      const i64 outer = pieces == pieces_per_row.value ? 0 : pieces_per_row.quotient(piece);
      const i64 skipped = (piece - outer * pieces_per_row.value) * Piece::kCapacity;
      const bool exists = has_work && piece < pieces;
      return Piece(job, (outer * channels.value + channel) * inner + skipped,
                   exists ? minimum<i64>(inner - skipped, Piece::kCapacity) : 0);
    };

    const Piece first = load(part);
    const auto scheme = job.element_scheme(channel);
    Accumulator accumulator;
    const auto add = [&](int, auto... x) { return scheme(accumulator, x...); };
    reduce_with<Job, Tile, typename Job::Scheme>(add, [&](auto convert) {
      first.convert(convert);
#pragma unroll 1
      for (i64 piece = part + parts; piece < pieces; piece += parts) load(piece).convert(convert);
    });
    merge_in_team<Tile, kTeam>(accumulator);

    if (!has_work || member_of_team<kTeam>() != 0) return;
    if (parts == 1) job.report(channel, accumulator);
    else partials[team_index] = accumulator;
  }
};

// Each lane reduces its own column. A thread block that spans the period several times folds it
// into one.
template <class Job, class TileType> struct ReduceColumns {
  using Tile = TileType;
  using Accumulator = typename Job::Scheme::Accumulator;
  Job job;
  Accumulator* partials;
  Columns columns;
  Finish finish;

  GQ_FN void run() const {
    __shared__ Uninitialized<Accumulator, Tile::kSpan> accumulators;
    if (finish.phases.has_first()) reduce_part(accumulators);
    finish.run<Tile>(job, partials, accumulators);
  }

  GQ_FN void reduce_part(Uninitialized<Accumulator, Tile::kSpan>& accumulators) const {
    Accumulator of_lane[Tile::kLanes];
    columns.walk<Tile>(
        job, [&](const auto& scheme, int lane, auto... x) { return scheme(of_lane[lane], x...); });

#pragma unroll
    for (int lane = 0; lane < Tile::kLanes; ++lane) {
      accumulators[threadIdx.x * Tile::kLanes + lane] = of_lane[lane];
    }
    const i64 period = columns.channels.value * columns.inner.value;
    const int kept = int(minimum<i64>(period, Tile::kSpan));
    fold<Tile>(accumulators, Tile::kSpan, kept);

    for (int index = threadIdx.x; index < kept; index += Tile::kThreads) {
      const i64 column = i64(blockIdx.x) * Tile::kSpan + index;
      const i64 row = columns.inner.quotient(column), within = column - row * columns.inner.value;
      const i64 lap = columns.channels.quotient(row), channel = row - lap * columns.channels.value;
      const bool folded = period <= Tile::kSpan;
      if (!folded && column >= columns.strides.stride) break;
      const i64 part = (folded ? blockIdx.x : lap) * columns.inner.value + within;
      // Storing the accumulator in one access fills whole sectors.
      bit_cast<Pack<u32, sizeof(Accumulator) / 4>>(accumulators[index])
          .template store<Memory::kGlobal>(
              reinterpret_cast<u32*>(partials + part * columns.channels.value + channel));
    }
  }
};

}  // namespace gq
