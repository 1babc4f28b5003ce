// The least and greatest value of a slice.
#pragma once
#include "../arithmetic.cuh"

namespace gq {

// Skips NaN. Empty while low > high.
template <class T> struct Extremes {
  T low, high;

  GQ_FN Extremes() {
    if constexpr (kSame<T, i32>) low = Codes<i32>::kHighest, high = Codes<i32>::kLowest;
    else low = infinity(), high = -infinity();
  }

  GQ_FN bool is_empty() const { return low > high; }
  GQ_FN void add(T value) { include(value, value); }
  GQ_FN void merge(const Extremes& other) { include(other.low, other.high); }

  GQ_FN void include(T least, T greatest) {
    low = lesser_number(low, least), high = greater_number(high, greatest);
  }
};

// NaN in place of an infinity, so that Extremes skips it too.
template <class Real> GQ_FN Real nan_if_infinite(Real x) { return x + x * Real(0); }

template <class Real, bool kFiniteOnly> struct MinMax {
  using Tally = Extremes<Real>;

  GQ_FN void operator()(Tally& tally, Real x) const {
    tally.add(kFiniteOnly ? nan_if_infinite(x) : x);
  }

  template <class Emit> GQ_FN void report(const Tally& tally, Emit emit) const {
    // Adding zero makes -0 and subnormals +0, whichever of them the traversal met first.
    const auto tidy = [&](Real end) { return tally.is_empty() ? Real(0) : end + Real(0); };
    emit(tidy(tally.low), tidy(tally.high));
  }
};

// Widens the extremes found so far. They stay inverted infinities until there is a value.
template <bool kFiniteOnly> struct RunningMinMax {
  using Tally = Extremes<f32>;
  f32 low, high;

  GQ_FN void operator()(Tally& tally, f32 x) const {
    tally.add(kFiniteOnly ? nan_if_infinite(x) : x);
  }

  template <class Emit> GQ_FN void report(Tally tally, Emit emit) const {
    tally.include(low, high);
    emit(tally.low + 0.0f, tally.high + 0.0f);
  }
};

}  // namespace gq
