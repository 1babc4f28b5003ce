// Tables of schemes and of accumulators, laid out for vector loops.
#pragma once
#include "../job.cuh"

// An output is either apart from the inputs or exactly in place, so iterations are independent.
#ifdef __clang__
#define GQ_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define GQ_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace gq {

template <int kCount, class Body> GQ_FN void vector_loop(Body body) {
  if constexpr (kCount > 16) {
    GQ_INDEPENDENT
    for (int n = 0; n < kCount; ++n) body(n);
  } else {
    // g++ would unroll so short a loop first, and then fail to vectorise it.
    GQ_INDEPENDENT
#pragma GCC unroll 1
    for (int n = 0; n < kCount; ++n) body(n);
  }
}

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

}  // namespace gq
