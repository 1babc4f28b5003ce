// Finds the range of a whole tensor, and converts the tensor with it, in one launch.
//
// The grid has at most one thread block for each SM, so that all can wait for each other. Meanwhile
// a thread keeps its last batch in registers, and its first few in shared memory. Only what the
// chip cannot hold is read again, backwards, to start with what is still in L2.
#include "grid.cuh"
#include "shared_converter.cuh"
#include "slices.cuh"

namespace gq {

// The Finder's reports become the job's parameters from kFirstFound on. With kPacksAreBlocks, each
// pack is a quantization block that also has a scale of its own.
template <class Job, class TileType, int kFirstFound, bool kPacksAreBlocks, ScaleOrder kOrder,
          class Finder>
struct MapFoundRange {
  using Tile = TileType;
  using Accumulator = typename Finder::Scheme::Accumulator;
  using Part = Batch<Job, Tile, i64>;
  using Packs = typename Part::Packs;
  Finder finder;
  Job job;
  Accumulator* partials;  // One for each thread block, unless there is only one.
  i64 size, batches;      // `batches` is the number that each thread takes.
  i64 most_staged;        // This many of a thread's batches fit shared memory.
  Divisor blocks_in_row;
  Phases phases;

  GQ_FN void run() const {
    const int staged = phases.has_first() && phases.has_second() ? int(most_staged) : 0;
    Part held;
    Accumulator total;
    if (phases.has_first()) {
      total = measure(staged, held);
      if (gridDim.x > 1 && threadIdx.x == 0) partials[blockIdx.x] = total;
    } else {
      held = load(batches - 1);
    }
    if (gridDim.x > 1) {
      if (!phases.enter_second()) return;
      // One scheme for the whole tensor is built by the first thread.
      if (kPacksAreBlocks || threadIdx.x < kWarp)
        total = merge_all<Tile, kWarp>(partials, gridDim.x);
    }

    if constexpr (kPacksAreBlocks) {
      const Job informed = with_range(total);
      revisit(staged, held, [&](const Part& part) { map_blocks(informed, part); });
    } else {
      const auto convert = shared_converter<Tile, Job>([&] {
        const auto scheme = with_range(total).scheme(0);
        if constexpr (Job::kHasReport) {
          if (blockIdx.x == 0) scheme.report(job.emitter(0));
        }
        return scheme;
      });
      revisit(staged, held, [&](const Part& part) { part.convert(convert); });
      convert_tail(convert);
    }
  }

  // The thread block's total. It leaves the thread's last batch in `held`.
  GQ_FN Accumulator measure(int staged, Part& held) const {
    const auto scheme = finder.element_scheme(0);
    Accumulator total;
    const auto add = [&](int, auto x) {
      if constexpr (kSame<typename Job::Input, typename Finder::Input>) scheme(total, x);
      else scheme(total, x.first), scheme(total, x.second);
    };
    reduce_with<Job, Tile, typename Finder::Scheme>(add, [&](auto look) {
#pragma unroll 1
      for (i64 batch = 0; batch < batches; ++batch) {
        held = load(batch);
        held.convert(look);
        if (batch < staged) {
          held.visit_packs([&](int n, i64, const Packs& packs) { stage(batch, n) = packs; });
        }
      }
      convert_tail(look);
    });
    merge_in_team<Tile, Tile::kThreads>(total);
    return total;
  }

  template <class Visit> GQ_FN void revisit(int staged, Part& part, Visit visit) const {
#pragma unroll 1
    for (i64 batch = batches - 1;;) {
      visit(part);
      if (--batch < 0) return;
      if (batch >= staged) part = load(batch);
      else part = load(batch, [&](int n, Packs& packs) { packs = stage(batch, n); });
    }
  }

  // Neighbouring thread blocks take neighbouring spans, so that all have as much to do.
  template <class... Fetch> GQ_FN Part load(i64 batch, Fetch... fetch) const {
    const i64 stride = i64(gridDim.x) * Tile::kSpan;
    const i64 first = batch * Tile::kPacks * stride + thread_in_grid<Tile>() * Tile::kLanes;
    return {job, first, stride, size, (batch + 1) * Tile::kPacks * stride <= size, fetch...};
  }

  static GQ_FN Packs& stage(int batch, int pack) {
    return static_cast<Packs*>(
        dynamic_shared())[(batch * Tile::kPacks + pack) * Tile::kThreads + threadIdx.x];
  }

  template <class Convert> GQ_FN void convert_tail(Convert convert) const {
    if (!kPacksAreBlocks && thread_in_grid<Tile>() < (size & (Tile::kLanes - 1))) {
      convert_element(job, pack_start<Tile>(size), threadIdx.x, convert);
    }
  }

  // Returns the job with the finder's reports as parameters. The reports are also stored, if the
  // caller wants them.
  GQ_FN Job with_range(const Accumulator& total) const {
    Job informed = job;
    finder.scheme(0).report(total, [&](auto... values) {
      if (finder.results[0] && thread_in_grid<Tile>() == 0) finder.emitter(0)(values...);
      int next = kFirstFound;
      ((informed.parameters[next++] = {nullptr, f64(values)}), ...);
    });
    return informed;
  }

  GQ_FN void map_blocks(const Job& informed, const Part& part) const {
    using OnePack = gq::Tile<Tile::kThreads, Tile::kLanes, 1, Tile::kMemory>;
    part.visit_packs([&](int, i64 index, const Packs& packs) {
      const Batch<Job, OnePack, i64> block(job, index, 0, 0, true,
                                           [&](int, Packs& own) { own = packs; });
      const i64 slice = u64(index) / Tile::kLanes;
      map_slice<OnePack, 1>(informed, block, true, index_of<kOrder>(slice, blocks_in_row, {}));
    });
  }
};

}  // namespace gq
