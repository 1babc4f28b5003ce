// Matrices that lie column by column, converted into a result that lies row by row. A task turns
// one panel at a time into a buffer that stays in the cache, and converts its rows from there.
#include "shuffles.h"
#include "slices.h"
#include "tasks.h"

namespace gq {

// Counts and strides are in `Element`s, of which a job's input may be a pair. A slice is a run of
// kRun inputs, a whole panel, or a longer stretch whose parameters are known: see Sharing.
template <class Job, int kRows, int kColumns, Sharing kSharing, int kRun, ScaleOrder kOrder>
struct MapPanels {
  using Input = typename Job::Input;
  using Element = typename HalfOf<Input>::Type;
  static constexpr int kInInput = sizeof(Input) / sizeof(Element), kInWord = 4 / sizeof(Element);
  static constexpr int kSide = kLanes * kInWord;
  // The pitch is not a power of two, so that the rows do not compete for the same cache sets.
  static constexpr int kPitch = kColumns + kLine / sizeof(Element);
  Job job;
  void* no_scratch;
  Workers<Job> workers;
  i64 matrices, rows, columns, column_stride, matrix_stride;
  i64 slice_size, slices, blocks_in_row, panels_per_task;
  ScaleStrides scale_strides;

  void run() const {
    const i64 down = (rows + kRows - 1) / kRows, across = (columns + kColumns - 1) / kColumns;
    const i64 panels = matrices * down * across;
    workers.for_each((panels + panels_per_task - 1) / panels_per_task, [&](i64 task) {
      // Panels go downwards first, so that consecutive ones read the same pages of the input.
      for (i64 n = task * panels_per_task; n < minimum((task + 1) * panels_per_task, panels); ++n) {
        const i64 matrix = n / down / across, band = n % down, strip = n / down % across;
        map_panel(matrix, band * kRows, strip * kColumns, (matrix * down + band) * across + strip);
      }
    });
  }

  GQ_FN void map_panel(i64 matrix, i64 top, i64 left, i64 tile) const {
    const i64 height = minimum<i64>(kRows, rows - top),
              width = minimum<i64>(kColumns, columns - left);
    alignas(kLine) Element panel[kRows][kPitch];
    const Element* const source = reinterpret_cast<const Element*>(job.inputs[0]);
    turn(source + matrix * matrix_stride + left * column_stride + top, height, width, panel);

    const auto start_of = [&](i64 row) { return (matrix * rows + top + row) * columns + left; };
    const auto on_row = [&](auto pass, i64 row) {
      pass.inputs[0] = reinterpret_cast<const Input*>(panel[row]);
      pass.results[0] = job.output_at(start_of(row) / kInInput);
      return pass;
    };
    const i64 length = width / kInInput;
    if constexpr (kSharing == Sharing::kTile) {
      const auto sweep = [&](const auto& pass, auto scheme_at, auto& totals) {
        totals.set(0, {});
        for (i64 row = 0; row < height; ++row)
          totals.merge(0, convert_row(on_row(pass, row), 0, length, scheme_at(0)));
      };
      return map_slices<1>(job, 1, sweep, [=](i64) { return tile; });
    }
    for (i64 row = 0; row < height; ++row) {
      if constexpr (kSharing == Sharing::kRun) {
        constexpr int kMost = kColumns / kInInput / kRun;
        const auto sweep = [&](const auto& pass, auto scheme_at, auto& totals) {
          convert_even_runs<kRun, kMost>(on_row(pass, row), 0, length / kRun, 0, scheme_at, totals);
        };
        const i64 first = start_of(row) / kInInput / kRun;
        map_slices<kMost + 16>(job, length / kRun, sweep, [=](i64 n) {
          return scale_index<kOrder>(first + n, (first + n) / blocks_in_row, blocks_in_row,
                                     scale_strides);
        });
      } else if constexpr (kSharing == Sharing::kSlice) {
        const i64 nth = start_of(row) / slice_size;
        if (nth < slices && start_of(row) % slice_size == 0) job.report(nth);
        convert_row(on_row(job, row), 0, length, job.scheme(nth % slices));
      }
    }
  }

  GQ_FN void turn(const Element* source, i64 height, i64 width,
                  Element (&panel)[kRows][kPitch]) const {
    const i64 whole_rows = height / kSide * kSide, whole_columns = width / kSide * kSide;
    for (i64 column = 0; column < whole_columns; column += kSide) {
      for (int n = 0; n < kSide; ++n)
        prefetch<kRows>(source + (column + n) * column_stride,
                        kSide * column_stride * sizeof(Element));
      for (i64 row = 0; row < whole_rows; row += kSide) {
        turn_square(source + column * column_stride + row, &panel[row][column]);
      }
    }
    for (i64 column = 0; column < width; ++column) {
      for (i64 row = column < whole_columns ? whole_rows : 0; row < height; ++row) {
        panel[row][column] = source[column * column_stride + row];
      }
    }
  }

  // With 16 bits, the even and the odd rows are turned apart, as words of two columns.
  GQ_FN void turn_square(const Element* source, Element* target) const {
    for (int half = 0; half < kInWord; ++half) {
      Words lines[kLanes];
#pragma GCC unroll 16
      for (int n = 0; n < kLanes; ++n) {
        Words first, second;
        memcpy(&first, source + kInWord * n * column_stride, sizeof first);
        memcpy(&second, source + (kInWord * (n + 1) - 1) * column_stride, sizeof second);
        lines[n] = kInWord == 1 ? first
                   : half       ? (first >> 16 & 0xffff) | (second & ~0xffff)
                                : (first & 0xffff) | second << 16;
      }
      swap_blocks<kLanes / 2>(lines);
#pragma GCC unroll 16
      for (int n = 0; n < kLanes; ++n)
        memcpy(target + (kInWord * n + half) * kPitch, &lines[n], sizeof(Words));
    }
  }
};

}  // namespace gq
