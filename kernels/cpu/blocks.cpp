// Quantization blocks along any axis, and tiles.
#include "slices.h"
#include "tasks.h"

namespace gq {

// A sweep for slices that are the columns of a band.
GQ_FN auto down_columns(i64 first, i64 rows, i64 pitch, i64 width) {
  return [=](const auto& job, auto scheme_at, auto& accumulators) {
    for (i64 n = 0; n < width; ++n) accumulators.set(n, {});
    const i64 ahead = rows_ahead(job, width, pitch);
    for (i64 row = 0; row < rows; ++row) {
      convert_columns(job, first + row * pitch, width, ahead, scheme_at, accumulators);
    }
  };
}

// How the slices lie. kEvenRuns all have the length kRun, a small power of two. kShortRuns all have
// another length, too short for a vector.
enum class Cut { kRuns, kEvenRuns, kShortRuns, kBands };

template <class Job, Cut kCut, int kRun, ScaleOrder kOrder> struct MapBlocks {
  static constexpr int kStrip = 1024, kTable = kStrip + kChunk + 16;
  static constexpr int kGroupElements = 4096;  // A group this large stays in the L1 cache.
  Job job;
  void* no_scratch;
  Workers<Job> workers;
  Blocks shape;
  i64 units, units_per_task;  // A unit is a run, or a strip of a band.
  ScaleStrides scale_strides;

  void run() const {
    workers.for_each((units + units_per_task - 1) / units_per_task, [this](i64 task) {
      const i64 begin = task * units_per_task, end = minimum(begin + units_per_task, units);
      // Runs go in groups, or each would wait for the divisions in its constructor.
      const i64 group =
          kCut == Cut::kBands ? 1 : clamp<i64>(kGroupElements / shape.block_size, 1, kStrip);
      for (i64 unit = begin; unit < end; unit += group) {
        if constexpr (kCut == Cut::kRuns) map_runs(unit, minimum(group, end - unit));
        if constexpr (kCut == Cut::kEvenRuns) map_even_runs(unit, minimum(group, end - unit));
        if constexpr (kCut == Cut::kShortRuns) map_short_runs(unit, minimum(group, end - unit));
        if constexpr (kCut == Cut::kBands) map_strip(unit);
      }
    });
  }

  GQ_FN i64 blocks_along() const {
    return (shape.length + shape.block_size - 1) / shape.block_size;
  }

  GQ_FN auto indices_from(i64 slice) const {
    return [slice, blocks = blocks_along(), strides = scale_strides](i64 n) {
      return scale_index<kOrder>(slice + n, (slice + n) / blocks, blocks, strides);
    };
  }

  GQ_FN void map_runs(i64 slice, i64 count) const {
    i64 row = slice / blocks_along() * shape.length,
        start = slice % blocks_along() * shape.block_size;
    i64 bounds[kStrip + 1];
    for (i64 n = 0; n < count; ++n) {
      bounds[n] = row + start;
      start += shape.block_size;
      if (start >= shape.length) start = 0, row += shape.length;
    }
    bounds[count] = row + start;
    const auto sweep = [&](const auto& job, auto scheme_at, auto& accumulators) {
      for (i64 n = 0; n < count; ++n) {
        const i64 length = bounds[n + 1] - bounds[n];
        accumulators.set(n, convert_row(job, bounds[n], length, scheme_at(n),
                                        ahead_of(job, bounds[count] - bounds[0])));
      }
    };
    map_slices<kTable>(job, count, sweep, indices_from(slice));
  }

  GQ_FN void map_even_runs(i64 slice, i64 count) const {
    constexpr int kMost = kGroupElements / kRun;
    const auto sweep = [&](const auto& job, auto scheme_at, auto& accumulators) {
      convert_even_runs<kRun, kMost>(job, slice * kRun, count, ahead_of(job, kGroupElements),
                                     scheme_at, accumulators);
    };
    map_slices<kMost + 16>(job, count, sweep, indices_from(slice));
  }

  // How many bytes ahead to prefetch. The pass that converts has time to spare, so it fetches the
  // next group for the pass that measures.
  template <class Pass> static GQ_FN i64 ahead_of(const Pass&, i64 group_elements) {
    constexpr bool kFetchesNext = Pass::kHasOutput && kFindsRange<typename Job::Scheme>;
    return kFetchesNext ? group_elements * sizeof(typename Job::Input) : kNearAhead;
  }

  // Copies the runs into the columns of a band, and the results back. A lane is then a slice.
  GQ_FN void map_short_runs(i64 slice, i64 count) const {
    const i64 size = shape.block_size,
              pitch = count | 16;  // A power of two would share cache sets.
    typename Job::Input inputs[2 * kGroupElements];
    typename Job::Output outputs[2 * kGroupElements];
    typename Job::Plain band = job;
    band.inputs[0] = inputs, band.results[0] = outputs;
    transpose(job.inputs[0] + slice * size, size, inputs, pitch, count, size);
    map_slices<kTable>(band, count, down_columns(0, size, pitch, count), indices_from(slice));
    transpose(outputs, pitch, job.output_at(slice * size), size, size, count);
  }

  template <class T>
  static GQ_FN void transpose(const T* from, i64 from_pitch, T* to, i64 to_pitch, i64 rows,
                              i64 columns) {
    for (i64 row = 0; row < rows; ++row) {
#pragma GCC unroll 8
      for (i64 n = 0; n < columns; ++n) to[n * to_pitch + row] = from[row * from_pitch + n];
    }
  }

  GQ_FN void map_strip(i64 unit) const {
    const i64 strips = (shape.inner + kStrip - 1) / kStrip;
    const i64 band = unit / strips, column = unit % strips * kStrip;
    const i64 start = band % blocks_along() * shape.block_size;
    const i64 rows = minimum(shape.block_size, shape.length - start);
    const i64 width = minimum<i64>(kStrip, shape.inner - column);
    const i64 first = (band / blocks_along() * shape.length + start) * shape.inner + column;
    map_slices<kTable>(job, width, down_columns(first, rows, shape.inner, width),
                       indices_from(band * shape.inner + column));
  }
};

template <class Job> struct MapBlocks2D {
  Job job;
  void* no_scratch;
  Workers<Job> workers;
  Blocks2D shape;
  i64 down, across, scale_pitch, tiles_per_task;

  void run() const {
    const i64 tiles = shape.outer * down * across;
    workers.for_each((tiles + tiles_per_task - 1) / tiles_per_task, [&](i64 task) {
      const i64 end = minimum((task + 1) * tiles_per_task, tiles);
      for (i64 tile = task * tiles_per_task; tile < end; ++tile) map_tile(tile);
    });
  }

  GQ_FN void map_tile(i64 tile) const {
    const i64 top = tile / across % down * shape.tile_rows,
              left = tile % across * shape.tile_columns;
    const i64 first = (tile / across / down * shape.rows + top) * shape.columns + left;
    const i64 rows = minimum(shape.tile_rows, shape.rows - top);
    const i64 width = minimum(shape.tile_columns, shape.columns - left);
    const auto sweep = [&](const auto& job, auto scheme_at, auto& accumulators) {
      const i64 next_tile = width * sizeof(typename Job::Input);
      accumulators.set(
          0, convert_row(job, first, width, scheme_at(0), next_tile, rows, shape.columns));
    };
    map_slices<1>(job, 1, sweep, [&](i64) { return tile / across * scale_pitch + tile % across; });
  }
};

}  // namespace gq
