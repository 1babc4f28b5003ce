// Quantization blocks along the last axis, which are runs in memory, and tiles.
#include "runs.cuh"
#include "slices.cuh"
#include "staging.cuh"
#include "strides.cuh"

namespace gq {

// Each run gets a team, which holds it in registers if it fits (kFits).
template <class Job, class TileType, int kTeam, bool kFits, bool kRagged, ScaleOrder kOrder>
struct MapRuns {
  using Tile = TileType;
  Job job;
  BlockGrid grid;
  i64 slices;
  ScaleStrides scale_strides;

  GQ_FN void run() const {
    const i64 slice = i64(blockIdx.x) * (Tile::kThreads / kTeam) + threadIdx.x / kTeam;
    const bool has_slice = kTeam == Tile::kThreads || slice < slices;
    const auto [begin, length] = grid.place_of(slice);
    const auto map = [&](const auto& run) {
      map_slice<Tile, kTeam>(job, run, has_slice,
                             index_of<kOrder>(slice, grid.blocks, scale_strides));
    };
    if constexpr (kFits) map(Run<Job, Tile, kTeam, kRagged>(job, begin, has_slice ? length : 0));
    else map(LongRun<Job, Tile, kTeam, kRagged>(job, begin, length));
  }
};

// Short runs that all fill a team's batches exactly, so that there is no edge to mind. Each team
// takes kRounds of them, to have enough loads in flight.
template <class Job, class TileType, int kTeam, int kRounds, ScaleOrder kOrder> struct MapEvenRuns {
  using Tile = TileType;
  static constexpr int kTeams = Tile::kThreads / kTeam, kStride = kTeam * Tile::kLanes;
  static constexpr int kLength = kStride * Tile::kPacks, kRuns = kTeams * kRounds;
  Job job;
  i64 slices;
  Divisor blocks_in_row;
  ScaleStrides scale_strides;

  GQ_FN void run() const {
    const i64 first = i64(blockIdx.x) * kRuns;
    if (first + kRuns <= slices) map<true>(first);
    else map<false>(first);
  }

  template <bool kIsFull> GQ_FN void map(i64 first) const {
    const auto own = job.from(first * kLength);
    const auto run_in = [](int round) { return round * kTeams + int(threadIdx.x / kTeam); };
    const auto exists = [&](int round) { return kIsFull || first + run_in(round) < slices; };
    const auto index = [&](int round) {
      return index_of<kOrder>(first + run_in(round), blocks_in_row, scale_strides);
    };
    Batch<Job, Tile> runs[kRounds];
    typename Job::Scheme schemes[kRounds];
#pragma unroll
    for (int n = 0; n < kRounds; ++n) {
      const int start = run_in(n) * kLength + member_of_team<kTeam>() * Tile::kLanes;
      runs[n] = {own, start, kStride, 0, exists(n)};
    }
#pragma unroll
    for (int n = 0; n < kRounds; ++n) {
      schemes[n] = scheme_of_slice<Tile, kTeam>(job, runs[n], exists(n), index(n));
    }
#pragma unroll
    for (int n = 0; n < kRounds; ++n) {
      convert_slice<Tile, kTeam>(job, schemes[n], runs[n], exists(n), index(n));
    }
  }
};

// Short runs of kTeam * kChunk elements that are no whole packs, such as rows of 3. They pass
// through shared memory, where each thread takes a chunk of its own, in each of kRounds rounds.
template <class Job, class TileType, int kTeam, int kChunk, int kRounds, ScaleOrder kOrder>
struct MapShortRuns {
  using Tile = TileType;
  using Input = typename Job::Input;
  using Output = typename Job::Output;
  static constexpr int kElements = Tile::kThreads * kChunk * kRounds;
  // The widest pack that divides a chunk.
  static constexpr int kLanes = (kChunk | Tile::kLanes) & -(kChunk | Tile::kLanes);
  using ChunkTile = gq::Tile<Tile::kThreads, kLanes, kChunk / kLanes, Memory::kShared>;
  using Chunk = Batch<Job, ChunkTile>;
  Job job;
  i64 size;
  Divisor blocks_in_row;
  ScaleStrides scale_strides;

  GQ_FN void run() const {
    __shared__ Uninitialized<Input, kElements> inputs;
    __shared__ Uninitialized<Output, Job::kHasOutput ? kElements : 1> outputs;
    const i64 start = i64(blockIdx.x) * kElements;
    const int count = int(minimum<i64>(size - start, kElements));
    Transfer<Input, Tile> incoming;
    incoming.template load<Tile::kMemory>(job.inputs[0] + start, count);
    incoming.template store<Memory::kShared>(&inputs[0], count);
    __syncthreads();

    Job staged = job;
#pragma unroll 1
    for (u32 chunk = threadIdx.x; chunk < Tile::kThreads * kRounds; chunk += Tile::kThreads) {
      const bool has_slice = chunk * kChunk < u32(count);
      const i64 slice = i64(blockIdx.x) * (kElements / (kTeam * kChunk)) + chunk / kTeam;
      // A thread without a slice converts the first again, into a place that nobody reads. That
      // spares the others a test for each pack.
      staged.inputs[0] = &inputs[has_slice ? chunk * kChunk : 0];
      if constexpr (Job::kHasOutput) staged.results[0] = &outputs[chunk * kChunk];
      map_slice<ChunkTile, kTeam>(job, Chunk(staged, 0, kLanes, kChunk, true), has_slice,
                                  index_of<kOrder>(slice, blocks_in_row, scale_strides));
    }

    if constexpr (Job::kHasOutput) {
      __syncthreads();
      Transfer<Output, Tile> outgoing;
      outgoing.template load<Memory::kShared>(&outputs[0], count);
      outgoing.template store<Tile::kMemory>(job.output_at(start), count);
    }
  }
};

// A few runs, so long that a team for each would leave the card idle. A thread block takes one part
// of a run. If the scheme finds its own range, a first launch (kMeasures) leaves that of each part.
template <class Job, class TileType, bool kMeasures> struct MapLongRuns {
  using Tile = TileType;
  using Scheme = typename Job::Scheme;
  Job job;
  void* scratch;
  BlockGrid grid;
  i64 part_size;
  Divisor parts;

  GQ_FN void run() const {
    const i64 slice = parts.quotient(blockIdx.x), part = blockIdx.x - slice * parts.value;
    const auto [begin, length] = grid.place_of(slice);
    const i64 skipped = minimum(part * part_size, length);
    const LongRun<Job, Tile, Tile::kThreads, true> run(job, begin + skipped,
                                                       minimum(part_size, length - skipped));
    if constexpr (kFindsRange<Scheme>) {
      auto* const partials = static_cast<typename Scheme::BlockStats*>(scratch);
      if constexpr (kMeasures) {
        const auto stats = stats_of<Tile, Tile::kThreads, Job>(run);
        if (threadIdx.x == 0) partials[blockIdx.x] = stats;
      } else {
        const Scheme scheme =
            job.scheme_for(merge_all<Tile>(partials + slice * parts.value, parts.value));
        if (part == 0 && threadIdx.x == 0) scheme.report(job.emitter(slice));
        run.convert([&](int, int, auto x) { return scheme(x); });
      }
    } else {
      map_slice<Tile, Tile::kThreads>(job, run, true, slice);
    }
  }
};

// A thread block takes one tile, and deals its rows out to groups of kWidth threads. Rows begin and
// end at multiples of kLanes.
template <class Job, class TileType, int kWidth, bool kFits> struct MapBlocks2D {
  using Tile = TileType;
  Job job;
  BlockGrid down, across;
  i64 scale_pitch;  // From one row of tiles to the next.

  GQ_FN void run() const {
    const i64 band = across.blocks.quotient(blockIdx.x);
    const auto [top, height] = down.place_of(band);
    const i64 nth = blockIdx.x - band * across.blocks.value, left = nth * across.block_size;
    const int column = threadIdx.x % kWidth * Tile::kLanes;
    const bool is_inside = column < minimum(across.block_size, across.length - left);
    const Column<Job, Tile, kFits> packs(
        job.from(top * across.length + left), threadIdx.x / kWidth * across.length + column,
        Tile::kThreads / kWidth * across.length, is_inside ? height * across.length : 0);
    map_slice<Tile, Tile::kThreads>(job, packs, true, band * scale_pitch + nth);
  }
};

}  // namespace gq
