// Adds each element to its bin's 64-bit count. Integer sums are the same in any order.
#include "runs.h"
#include "tasks.h"
#include "vectors.h"

namespace gq {

template <class Job> struct Histogram {
  using Scheme = typename Job::Scheme;
  static constexpr int kBatch = 256;
  Job job;
  void* no_scratch;
  Workers<Job> workers;
  i64 size, task_size;

  void run() const {
    workers.for_each((size + task_size - 1) / task_size, [this](i64 task) {
      count(task * task_size, minimum((task + 1) * task_size, size));
    });
  }

  GQ_FN void add(i32 key, u64 count) const {
    const i32 bin = Scheme::bin_of(key);
    if (bin == Scheme::kSkipped) return;
    u64* const total = static_cast<u64*>(job.results[0]) + bin;
    if (workers.threads > 1) __atomic_fetch_add(total, count, __ATOMIC_RELAXED);
    else *total += count;
  }

  GQ_FN void count(i64 begin, i64 end) const {
    const Scheme scheme = job.scheme(0);
    const auto* const x = job.inputs[0];
    // With few elements, clearing a counter for each key would cost more than it saves.
    const bool has_many = end - begin >= Scheme::kKeys / 4;
    const Scratch memory(has_many ? vectors_for(Scheme::kKeys) : 0);
    if (!has_many || !memory) {
      for (; begin < end; ++begin) add(scheme(widen(x[begin])), 1);
      return;
    }
    u32* const counters = reinterpret_cast<u32*>(memory.get());
    __builtin_memset(counters, 0, Scheme::kKeys * sizeof *counters);
#pragma GCC unroll 16
    for (; begin < end; ++begin) ++counters[u32(scheme(widen(x[begin])))];
    for (i32 group = 0; group < Scheme::kKeys; group += Scheme::kGroupSize) {
      u32 any = 0;
      for (i32 key = group; key < group + Scheme::kGroupSize; ++key) any |= counters[key];
      for (i32 key = group; any && key < group + Scheme::kGroupSize; ++key) {
        if (counters[key]) add(key, counters[key]);
      }
    }
  }
};

}  // namespace gq
