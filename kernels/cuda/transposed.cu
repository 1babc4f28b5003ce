// Matrices that lie column by column, converted into a result that lies row by row.
//
// A thread block reads kRows rows and kColumns columns, each thread a square that it turns in its
// registers. In shared memory the rows are then runs, which teams take as if they were dense.
#include "runs.cuh"
#include "slices.cuh"

namespace gq {

// Counts and strides are in `Element`s, of which a job's input may be a pair.
template <class Job, class TileType, int kTeam, int kRows, Sharing kSharing, ScaleOrder kOrder>
struct MapTransposed {
  using Tile = TileType;
  using Input = typename Job::Input;
  using Element = typename HalfOf<Input>::Type;
  static constexpr int kColumns = 128, kSide = 16 / sizeof(Element);
  static constexpr int kInInput = sizeof(Input) / sizeof(Element);
  static constexpr int kRun = kTeam * Tile::kLanes * Tile::kPacks * kInInput;
  static constexpr int kSquaresDown = kRows / kSide, kSquaresAcross = kColumns / kSide;
  using Line = Pack<Element, kSide>;
  // The odd pitch spreads the same place of neighbouring rows over the banks.
  using Staged = Line[kRows][kSquaresAcross + 1];
  Job job;
  i64 rows, columns, column_stride, matrix_stride;
  Divisor down, across;  // How many tiles a matrix has.
  Divisor slice_size, slices;
  Divisor blocks_in_row;
  ScaleStrides scale_strides;

  // The rows of a square lie apart, so that neighbouring threads write to neighbouring places.
  static GQ_FN int row_at(int place) { return place % kSquaresDown * kSide + place / kSquaresDown; }

  GQ_FN void run() const {
    // Neighbouring thread blocks fill the same sectors of scales.
    const i64 band = across.quotient(blockIdx.x), matrix = down.quotient(band);
    const i64 top = (band - matrix * down.value) * kRows;
    const i64 left = (blockIdx.x - band * across.value) * kColumns;
    const int height = int(minimum<i64>(rows - top, kRows));
    const int width = int(minimum<i64>(columns - left, kColumns));
    __shared__ Staged staged;
    const Element* const source = reinterpret_cast<const Element*>(job.inputs[0]);
    stage(source + matrix * matrix_stride + left * column_stride + top, height, width, staged);
    __syncthreads();

    constexpr int kRunsAcross = kColumns / kRun, kTeams = Tile::kThreads / kTeam;
    static_assert(kRows * kRunsAcross % kTeams == 0);
    static_assert(kSharing != Sharing::kTile || kRows * kRunsAcross == kTeams);
#pragma unroll 1
    for (u32 run = threadIdx.x / kTeam; run < kRows * kRunsAcross; run += kTeams) {
      const int place = run / kRunsAcross, row = row_at(place), column = run % kRunsAcross * kRun;
      const bool exists = row < height && column < width;
      const i64 start = (matrix * rows + top + row) * columns + left + column;
      Job own = job.from(u64(start) / kInInput);
      own.inputs[0] = reinterpret_cast<const Input*>(&staged[place][column / kSide]);
      const Batch<Job, Tile> elements(own, member_of_team<kTeam>() * Tile::kLanes,
                                      kTeam * Tile::kLanes, 0, exists);
      map_run(elements, exists, start);
    }
  }

  GQ_FN void stage(const Element* source, int height, int width, Staged& staged) const {
#pragma unroll
    for (int first = 0; first < kSquaresDown * kSquaresAcross; first += Tile::kThreads) {
      const int down = threadIdx.x % kSquaresDown, across = (first + threadIdx.x) / kSquaresDown;
      if (down * kSide >= height || across * kSide >= width) continue;
      Line square[kSide];
#pragma unroll
      for (int n = 0; n < kSide; ++n) {
        square[n].template load<Tile::kMemory>(source + (across * kSide + n) * column_stride +
                                               down * kSide);
      }
#pragma unroll
      for (int n = 0; n < kSide; ++n) staged[n * kSquaresDown + down][across] = row_of(square, n);
    }
  }

  static GQ_FN Line row_of(const Line (&square)[kSide], int row) {
    u32 words[4];
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if constexpr (kSide == 4) {
        words[n] = square[n].word(row);
      } else {
        words[n] = __byte_perm(square[2 * n].word(row / 2), square[2 * n + 1].word(row / 2),
                               row % 2 ? 0x7632 : 0x5410);
      }
    }
    return bit_cast<Line>(words);
  }

  GQ_FN void map_run(const Batch<Job, Tile>& elements, bool exists, i64 start) const {
    if constexpr (kSharing == Sharing::kRun) {
      map_slice<Tile, kTeam>(job, elements, exists,
                             index_of<kOrder>(u64(start) / kRun, blocks_in_row, scale_strides));
    } else if constexpr (kSharing == Sharing::kTile) {
      map_slice<Tile, Tile::kThreads>(job, elements, true, blockIdx.x);
    } else if (exists) {
      const i64 nth = slice_size.quotient(start), slice = slices.remainder(nth);
      const auto scheme = job.scheme(slice);
      if constexpr (Job::kHasReport) {
        const bool is_first = nth == slice && start == nth * slice_size.value;
        if (reports<kTeam>(is_first)) scheme.report(job.emitter(slice));
      }
      elements.convert([&](int, int, auto x) { return scheme(x); });
    }
  }
};

}  // namespace gq
