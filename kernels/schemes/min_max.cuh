// The least and greatest value of a slice.
#pragma once
#include "../arithmetic.cuh"
#include "../job.cuh"

namespace gq {

// Skips NaN. Empty while low > high.
template <class T> struct MinMax {
  T low, high;

  GQ_FN MinMax() {
    if constexpr (kSame<T, i32>) low = Codes<i32>::kHighest, high = Codes<i32>::kLowest;
    else low = infinity(), high = -infinity();
  }

  GQ_FN bool is_empty() const { return low > high; }
  GQ_FN void add(T value) { include(value, value); }
  GQ_FN void merge(const MinMax& other) { include(other.low, other.high); }

  GQ_FN void include(T least, T greatest) {
    low = lesser_number(low, least), high = greater_number(high, greatest);
  }
};

// NaN in place of an infinity, so that MinMax skips it too.
template <class Real> GQ_FN Real nan_if_infinite(Real x) { return x + x * Real(0); }
#if defined(__CUDACC__) || defined(__FP_FAST_FMAF)
GQ_FN f32 nan_if_infinite(f32 x) { return GQ_MATH(fmaf)(x, 0.0f, x); }
#endif

template <class T, bool kFiniteOnly> struct FindMinMax {
  using Accumulator = MinMax<T>;
  T if_empty;

  GQ_FN void operator()(Accumulator& accumulator, T x) const {
    if constexpr (kFiniteOnly) x = nan_if_infinite(x);
    accumulator.add(x);
  }

  template <class Emit> GQ_FN void report(const Accumulator& accumulator, Emit emit) const {
    // Adding zero makes -0 and subnormals +0, whichever of them the traversal met first.
    const auto finish = [&](T end) { return accumulator.is_empty() ? if_empty : end + T(0); };
    emit(finish(accumulator.low), finish(accumulator.high));
  }
};

template <bool kFiniteOnly>
constexpr Needs kNeeds<FindMinMax<f32, kFiniteOnly>> =
    kFiniteOnly ? Needs::kFiniteExtremes : Needs::kExtremes;

// Widens the finite extremes found so far. They stay inverted infinities until there is a value.
struct RunningMinMax {
  using Accumulator = MinMax<f32>;
  f32 low, high;

  GQ_FN void operator()(Accumulator& accumulator, f32 x) const {
    accumulator.add(nan_if_infinite(x));
  }

  template <class Emit> GQ_FN void report(Accumulator accumulator, Emit emit) const {
    accumulator.include(low, high);
    emit(accumulator.low + 0.0f, accumulator.high + 0.0f);
  }
};

template <> constexpr Needs kNeeds<RunningMinMax> = Needs::kFiniteExtremes;
// A calibrator has its extremes widened in place.
template <> constexpr bool kOnlyReportsParameters<RunningMinMax> = true;

}  // namespace gq
