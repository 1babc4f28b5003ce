// Adds each element to its bin's 64-bit count. Integer sums are the same in any order.
#include "../job.cuh"
#include "tasks.h"
#include "vectors.h"

namespace gq {

template <class Job> struct Histogram {
  using Scheme = typename Job::Scheme;
  static constexpr int kBatch = 128, kSpare = 16, kSamples = 32;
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

  GQ_FN i32 commonest_key(const Scheme& scheme, i64 begin, i64 end) const {
    i32 keys[kSamples], best = 0, most = 0;
    for (int n = 0; n < kSamples; ++n) {
      keys[n] = scheme(widen(job.inputs[0][begin + n * ((end - begin) / kSamples - 1 | 1)]));
    }
    for (const i32 key : keys) {
      i32 count = 0;
      for (const i32 other : keys) count += other == key;
      if (count > most) most = count, best = key;
    }
    return best;
  }

  GQ_FN void count(i64 begin, i64 end) const {
    const Scheme scheme = job.scheme(0);
    const auto* const x = job.inputs[0];
    // With few elements, clearing a counter for each key would cost more than it saves.
    const bool has_many = end - begin >= Scheme::kKeys / 4;
    const Scratch memory(has_many ? vectors_for(Scheme::kKeys + kSpare) : 0);
    if (!has_many || !memory) {
      for (; begin < end; ++begin) add(scheme(widen(x[begin])), 1);
      return;
    }
    u32* const counters = reinterpret_cast<u32*>(memory.get());
    __builtin_memset(counters, 0, (Scheme::kKeys + kSpare) * sizeof *counters);
    // Increments of one counter wait for each other, so the commonest key, such as a zero or a
    // mask, is spread over spare counters.
    const i32 common = commonest_key(scheme, begin, end);
    for (; begin < end; begin += kBatch) {
      const int length = int(minimum<i64>(kBatch, end - begin));
      if constexpr (kStreams<Job>) prefetch<kBatch>(x + begin, kNearAhead);
      u32 slots[kBatch];
      for (int n = 0; n < length; ++n) {
        const i32 key = scheme(widen(x[begin + n]));
        slots[n] = key == common ? Scheme::kKeys + (n & (kSpare - 1)) : key;
      }
#pragma GCC unroll 8
      for (int n = 0; n < length; ++n) ++counters[slots[n]];
    }
    for (int n = 0; n < kSpare; ++n) counters[common] += counters[Scheme::kKeys + n];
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
