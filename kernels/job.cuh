// A job binds a scheme to memory. It is all that a traversal knows of an operation.
//
// A scheme is one formula: a trivially copyable struct of equally wide fields, with
//
//   Scheme(parameters...)      the constants of one slice
//   operator()(inputs...)      one element
//   report(emit)               emit(values...): what the slice really used; optional
//
// A scheme that reduces has an Accumulator, which starts empty and has merge(other). Its call
// operator and its report take the slice's accumulator as their first argument.
//
// A scheme that finds its own range has BlockStats, which start empty and have add(input) and
// merge(other). The block traversals construct the scheme from those of a slice, followed by its
// parameters. If it has several kCandidates, they pass each one's number too, and keep the first
// with the least handicap() plus sum of squared_error(input).
#pragma once
#include "types.cuh"

namespace gq {

// A contiguous tensor seen as (outer, channels, inner). A slice is all of one channel.
struct Layout {
  i64 outer, channels, inner;
};

// A tensor seen as (outer, length, inner), cut along `length` into quantization blocks, of which
// the last may be short. Slices are numbered in the order (outer, block, inner).
struct Blocks {
  i64 outer, length, inner, block_size;
};

// A tensor seen as (outer, rows, columns), cut into tiles, of which those at the edges may be
// short. Slices are numbered in the order (outer, down, across).
struct Blocks2D {
  i64 outer, rows, columns, tile_rows, tile_columns;
};

// Which elements of a transposed matrix share a scheme: those of a short run, of a tile, or of a
// longer slice, whose parameters are then known.
enum class Sharing { kRun, kTile, kSlice };

// Where tensor cores expect the scale of a row's block: in 512-byte tiles of 128 rows and 4 blocks.
GQ_FN i64 swizzled(i64 row, i64 block, i64 blocks_in_row) {
  const i64 tile = (row >> 7) * ((blocks_in_row + 3) >> 2) + (block >> 2);
  return tile * 512 + (row & 31) * 16 + (row >> 5 & 3) * 4 + (block & 3);
}

// How the scales of blocks lie: row after row, in those tiles, or with strides of their own.
enum class ScaleOrder { kRows, kSwizzled, kStrided };

struct ScaleStrides {
  i64 row, block;
};

template <ScaleOrder kOrder>
GQ_FN i64 scale_index(i64 slice, i64 row, i64 blocks_in_row, ScaleStrides strides) {
  const i64 block = slice - row * blocks_in_row;
  if constexpr (kOrder == ScaleOrder::kSwizzled) return swizzled(row, block, blocks_in_row);
  return kOrder == ScaleOrder::kStrided ? row * strides.row + block * strides.block : slice;
}

template <class Scheme, class = void> constexpr bool kFindsRange = false;
template <class Scheme>
constexpr bool kFindsRange<Scheme, decltype(void(sizeof(typename Scheme::BlockStats)))> = true;

template <class Scheme> constexpr int kCandidates = 1;

// Says which values decide the result of a reducing scheme or a BlockStats. A traversal may drop
// all others.
enum class Needs { kAll, kExtremes, kFiniteExtremes, kFiniteMagnitude };
template <class Reduction> constexpr Needs kNeeds = Needs::kAll;

struct SquaredError {
  i32 sum = 0;

  GQ_FN void merge(const SquaredError& other) { sum += other.sum; }
};

template <class Scheme> constexpr bool kOnlyReportsParameters = false;

template <class Scheme, class = void> constexpr int kAccumulatorBytes = 0;
template <class Scheme>
constexpr int kAccumulatorBytes<Scheme, decltype(void(sizeof(typename Scheme::Accumulator)))> =
    sizeof(typename Scheme::Accumulator);

template <class Scheme> constexpr bool kReduces = kAccumulatorBytes<Scheme> > 0;

// Python chooses launches by these traits, and the generated source asserts that it has them right.
template <class Scheme, int kBytes, bool kFinds, bool kSearches>
constexpr bool kHasTraits = kAccumulatorBytes<Scheme> == kBytes && kFindsRange<Scheme> == kFinds &&
                            (kCandidates<Scheme> > 1) == kSearches;

// The type of a parameter that has one value for all slices, even if that lies in memory.
template <class T> struct Shared {};

// One value for each slice, or else one for all. Every parameter type fits a double exactly.
struct Parameter {
  const void* per_slice;
  f64 uniform;

  template <class T> GQ_FN T at(i64, Shared<T>) const { return at(0, T{}); }

  template <class T> GQ_FN T at(i64 slice, T) const {
    return flush(per_slice ? load<T>(slice) : convert(uniform, T{}));
  }

 private:
  template <class T> GQ_FN T load(i64 slice) const {
#ifdef __CUDACC__
    __builtin_assume(__isGlobal(per_slice));  // From sm_100 on, NVRTC can lose track of that.
#endif
    return static_cast<const T*>(per_slice)[slice];
  }

  template <class T> static GQ_FN T convert(f64 value, T) { return T(value); }
  template <class T> static GQ_FN Pair<T> convert(f64 value, Pair<T>) {
    return {T(value), T(value)};
  }
};

// All fields are 8 bytes wide, so the caller packs them with no padding rules.
template <class SchemeType, class InputType, int kInputCount, class OutputType, int kReportCount,
          class... ParameterTypes>
struct Job {
  using Plain = Job;  // Wrappers such as Streaming<Job> inherit this name for the unwrapped job.
  using Scheme = SchemeType;
  using Input = InputType;
  using Output = OutputType;
  static constexpr int kInputs = kInputCount;
  static constexpr bool kHasOutput = !kSame<Output, Nothing>;
  static constexpr bool kHasReport = kReportCount > 0;

  const Input* inputs[kInputs];
  // The output, then one array for each reported value.
  void* results[kHasOutput + kReportCount];
  // C++ has no empty array.
  Parameter parameters[sizeof...(ParameterTypes) ? sizeof...(ParameterTypes) : 1];

  GQ_FN const Input* input_at(int input, i64 index) const { return inputs[input] + index; }
  GQ_FN Output* output_at(i64 index) const { return static_cast<Output*>(results[0]) + index; }

  // The same job on the elements from `first` on.
  GQ_FN Job from(i64 first) const {
    Job rest = *this;
    for (int n = 0; n < kInputs; ++n) rest.inputs[n] += first;
    if constexpr (kHasOutput) rest.results[0] = output_at(first);
    return rest;
  }

  GQ_FN Scheme scheme([[maybe_unused]] i64 slice) const {
    [[maybe_unused]] int next = 0;  // Braces evaluate left to right.
    return Scheme{parameters[next++].at(slice, ParameterTypes{})...};
  }

  // Builds a scheme that finds its own range, from a slice's stats. All slices share the
  // parameters.
  template <class BlockStats, class... Candidate>
  GQ_FN Scheme scheme_for(const BlockStats& stats, Candidate... candidate) const {
    [[maybe_unused]] int next = 0;
    return Scheme{stats, parameters[next++].at(0, ParameterTypes{})..., candidate...};
  }

  // The scheme for a thread that goes through elements. Where only the report needs the parameters,
  // such a thread does not read them, and the report may then overwrite them.
  GQ_FN Scheme element_scheme(i64 slice) const {
    if constexpr (kOnlyReportsParameters<Scheme>) return {};
    else return scheme(slice);
  }

  // Calls convert on one element of each input, which read(input number) fetches.
  template <class Read, class Convert> static GQ_FN auto apply(Read read, Convert convert) {
    static_assert(kInputs == 1 || kInputs == 2);
    if constexpr (kInputs == 1) return convert(widen(read(0)));
    else return convert(widen(read(0)), widen(read(1)));
  }

  template <class... Accumulator>
  GQ_FN void report(i64 slice, const Accumulator&... accumulator) const {
    if constexpr (kHasReport) scheme(slice).report(accumulator..., emitter(slice));
  }

  GQ_FN auto emitter(i64 slice) const {
    return [this, slice](auto... values) {
      static_assert(sizeof...(values) == kReportCount);
      int next = kHasOutput;
      ((static_cast<decltype(values)*>(results[next++])[slice] = values), ...);
    };
  }
};

// One of a job's many tensors, or a part of one.
struct Piece {
  const void* input;
  i64 output_offset, size, slice;

  template <class Job> GQ_FN Job of(Job job) const {
    job.inputs[0] = static_cast<const typename Job::Input*>(input);
    if constexpr (Job::kHasOutput) job.results[0] = job.output_at(output_offset);
    return job;
  }
};

// A job on many tensors has this table as its input: all the pieces in order, and then the index
// of each tensor's first piece, and one past the last.
struct PieceTable {
  const Piece* pieces;

  template <class Job>
  GQ_FN explicit PieceTable(const Job& job)
      : pieces(reinterpret_cast<const Piece*>(job.inputs[0])) {}

  GQ_FN const i64* first_pieces(i64 piece_count) const {
    return reinterpret_cast<const i64*>(pieces + piece_count);
  }
};

}  // namespace gq
