// Jobs whose inputs or whose output are rows with a gap after each. To a traversal they look dense.
// The host chooses packs that lie within one row.
#pragma once
#include "kernel.cuh"

namespace gq {

// kIsSmall says that every index and gap fits 31 bits, which saves two thirds of the arithmetic.
template <class Job, bool kIsSmall> struct SpacedInputs : Job {
  Divisor length;
  i64 gaps[Job::kInputs];
  i64 first;  // The index that this job's element 0 has in the whole tensor.

  GQ_FN SpacedInputs from(i64 skipped) const {
    SpacedInputs rest = *this;
    rest.first += skipped;
    if constexpr (Job::kHasOutput) rest.results[0] = Job::output_at(skipped);
    return rest;
  }

  GQ_FN auto* input_at(int input, i64 index) const {
    index += first;
    if constexpr (kIsSmall) {
      const i32 row = length.small_quotient(u32(index));
      return Job::inputs[input] + u32(index) + i64(row) * i32(gaps[input]);
    } else {
      return Job::inputs[input] + index + length.quotient(index) * gaps[input];
    }
  }
};

template <class Job> struct SpacedOutput : Job {
  Rows rows;
  i64 gap, start;

  struct InTile : Job {
    RowsInTile rows;
    i64 gap;
    bool has_single_elements;  // Rows needs a length of at least 2.

    GQ_FN InTile from(int offset) const {
      InTile rest = *this;
      static_cast<Job&>(rest) = Job::from(offset);
      rest.rows.skipped += offset;
      return rest;
    }

    GQ_FN auto* output_at(int offset) const {
      const u32 row = has_single_elements ? rows.skipped + offset : rows.of(offset);
      return Job::output_at(offset) + row * gap;
    }
  };

  GQ_FN InTile from(i64 first) const {
    InTile tile{Job::from(first), rows.from(first), gap, rows.length.value == 1};
    tile.results[0] = Job::output_at(start + first + tile.rows.first * gap);
    return tile;
  }
};

}  // namespace gq
