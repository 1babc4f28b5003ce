// The least and greatest value of a slice.
#pragma once
#include "../arithmetic.cuh"

namespace gq {

// Skips NaN. Empty while low > high.
template <class T>
struct Extremes {
  T low, high;

  GQ_FN Extremes() {
    if constexpr (kSame<T, i32>) low = Codes<i32>::kHighest, high = Codes<i32>::kLowest;
    else low = infinity(), high = -infinity();
  }

  GQ_FN bool is_empty() const { return low > high; }
  GQ_FN void add(T value) { include(value, value); }
  GQ_FN void merge(const Extremes& other) { include(other.low, other.high); }

  GQ_FN void include(T least, T greatest) {
#ifdef __CUDACC__
    // One instruction each, where a comparison and a selection are two.
    low = min(low, least), high = max(high, greatest);
#else
    low = minimum(low, least), high = maximum(high, greatest);
#endif
  }
};

template <class Real>
struct MinMax {
  using Tally = Extremes<Real>;

  GQ_FN void operator()(Tally& tally, Real x) const { tally.add(x); }

  template <class Emit>
  GQ_FN void report(const Tally& tally, Emit emit) const {
    // Adding zero makes -0 and subnormals +0, whichever of them the traversal met first.
    const auto tidy = [&](Real end) { return tally.is_empty() ? Real(0) : end + Real(0); };
    emit(tidy(tally.low), tidy(tally.high));
  }
};

}  // namespace gq
