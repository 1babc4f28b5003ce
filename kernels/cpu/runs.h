// The vectorised loops: a run of consecutive elements, under one scheme or one for each element.
#pragma once
#include "../arithmetic.cuh"
#include "../job.cuh"

// An output is either apart from the inputs or exactly in place, so iterations are independent.
#ifdef __clang__
#define GQ_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define GQ_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace gq {

// Stands in for the accumulator of a scheme that only maps.
struct NoAccumulator {
  GQ_FN void merge(NoAccumulator) {}
};

template <class Scheme, class = void> struct AccumulatorOf {
  using Type = NoAccumulator;
};
template <class Scheme>
struct AccumulatorOf<Scheme, decltype(void(sizeof(typename Scheme::Accumulator)))> {
  using Type = typename Scheme::Accumulator;
};

template <int kBytes> struct FieldOf {
  using Type = f32;
};
template <> struct FieldOf<8> {
  using Type = f64;
};

// An array of structs stored field by field, so that a loop over it loads whole vectors.
template <class T, int kCount> class Transposed {
 public:
  GQ_FN T get(i64 index) const {
    if constexpr (kFields == 0) {
      return {};
    } else {
      Fields item;
#pragma GCC unroll 16
      for (int field = 0; field < kFields; ++field) item.at[field] = fields_[field][index];
      return __builtin_bit_cast(T, item);
    }
  }

  GQ_FN void set(i64 index, const T& value) {
    if constexpr (kFields > 0) {
      const Fields item = __builtin_bit_cast(Fields, value);
#pragma GCC unroll 16
      for (int field = 0; field < kFields; ++field) fields_[field][index] = item.at[field];
    }
  }

  GQ_FN void merge(i64 index, const T& other) {
    T item = get(index);
    item.merge(other);
    set(index, item);
  }

 private:
  using Field = typename FieldOf<alignof(T)>::Type;
  static constexpr int kFields = sizeof(T) / sizeof(Field);
  struct Fields {
    Field at[kFields ? kFields : 1];
  };
  alignas(64) Field fields_[kFields ? kFields : 1][kCount];
};

// The schemes of `count` consecutive slices. The job is a copy, so that the loop can be vectorised.
template <class Job, class Schemes>
GQ_FN void build_schemes(const Job job, i64 first, i64 count, Schemes& schemes) {
  GQ_INDEPENDENT
  for (i64 n = 0; n < count; ++n) schemes.set(n, job.scheme(first + n));
}

// Converts `count` elements from `first` on. The nth uses scheme_at(n) and, if any,
// accumulators[n].
template <class Job, class SchemeAt, class Accumulators>
GQ_FN void convert_run(const Job& job, i64 first, i64 count, SchemeAt scheme_at,
                       Accumulators& accumulators) {
  // Copies, because a store through a char pointer could change the job for all the compiler knows.
  const auto* const x = job.inputs[0] + first;
  const auto* const y = job.inputs[Job::kInputs - 1] + first;
  [[maybe_unused]] auto* const output = job.output_at(Job::kHasOutput ? first : 0);
  GQ_INDEPENDENT
  for (i64 n = 0; n < count; ++n) {
    const auto scheme = scheme_at(n);
    auto accumulator = accumulators.get(n);
    const auto read = [&](int input) { return input == 0 ? x[n] : y[n]; };
    const auto convert = [&](auto... values) __attribute__((always_inline)) {
      if constexpr (kSame<decltype(accumulator), NoAccumulator>) return scheme(values...);
      else return scheme(accumulator, values...);
    };
    if constexpr (Job::kHasOutput)
      output[n] = narrow<typename Job::Output>(Job::apply(read, convert));
    else Job::apply(read, convert);
    accumulators.set(n, accumulator);
  }
}

// Merges the first 2 * kHalf accumulators, by halves so that this too is done in vectors.
template <int kHalf, class Accumulators> GQ_FN auto total_of(Accumulators& accumulators) {
  if constexpr (kHalf == 0) {
    return accumulators.get(0);
  } else {
#pragma GCC unroll 1
    for (int lane = 0; lane < kHalf; ++lane)
      accumulators.merge(lane, accumulators.get(lane + kHalf));
    return total_of<kHalf / 2>(accumulators);
  }
}

// Converts a run under one scheme, and returns its accumulator.
template <class Job>
GQ_FN auto convert_row(const Job& job, i64 first, i64 count, const typename Job::Scheme scheme) {
  using Accumulator = typename AccumulatorOf<typename Job::Scheme>::Type;
  // A compiler may not reorder one running float total, so each vector lane gets its own.
  constexpr int kLanes = 32;
  Transposed<Accumulator, kLanes> accumulators;
  const auto same = [scheme](i64) { return scheme; };
  if constexpr (!kSame<Accumulator, NoAccumulator>) {
    for (int lane = 0; lane < kLanes; ++lane) accumulators.set(lane, Accumulator{});
    for (; count >= kLanes; first += kLanes, count -= kLanes) {
      convert_run(job, first, kLanes, same, accumulators);
    }
  }
  convert_run(job, first, count, same, accumulators);
  return total_of<kLanes / 2>(accumulators);
}

}  // namespace gq
