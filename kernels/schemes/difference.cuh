// How far restored values are from their originals.
#pragma once
#include "../arithmetic.cuh"

namespace gq {

// No square of a float overflows a double, so `signal` is finite exactly if all originals are.
struct Difference {
  struct Accumulator {
    f64 error = 0, signal = 0, largest = 0;  // All three are of squares.

    GQ_FN void merge(const Accumulator& other) {
      error += other.error, signal += other.signal, largest = maximum(largest, other.largest);
    }
  };

  GQ_FN void operator()(Accumulator& accumulator, f32 original, f32 restored) const {
    const f64 x = original, gap = restored - original;
    accumulator.merge({gap * gap, x * x, gap * gap});
  }

  template <class Emit> GQ_FN void report(const Accumulator& accumulator, Emit emit) const {
    emit(accumulator.error, accumulator.signal, accumulator.largest);
  }
};

}  // namespace gq
