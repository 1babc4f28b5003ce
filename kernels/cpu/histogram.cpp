// Adds each element to its bin's 64-bit count. Integer sums are the same in any order.
#include "runs.h"
#include "tasks.h"

namespace gq {

template <class Job> struct Histogram {
  using Scheme = typename Job::Scheme;
  static constexpr int kBatch = 512;
  // Increments of one counter wait for each other, so elements outside the window, most of them
  // in the crowded bin, are spread over slots that are never read.
  static constexpr int kSpare = 16;
  Job job;
  void* no_scratch;
  Workers<Job> workers;
  i64 size, task_size;

  void run() const {
    workers.for_each((size + task_size - 1) / task_size, [this](i64 task) {
      count(task * task_size, minimum((task + 1) * task_size, size));
    });
  }

  GQ_FN void add(i32 bin, u64 count) const {
    __atomic_fetch_add(static_cast<u64*>(job.results[0]) + bin, count, __ATOMIC_RELAXED);
  }

  static GQ_FN bool in_window(i32 bin) {
    return u32(bin - Scheme::kWindowStart) < Scheme::kWindowSize;
  }
  static GQ_FN bool is_rare(i32 bin) {
    return !in_window(bin) & (bin != Scheme::kCrowded) & (bin != Scheme::kSkipped);
  }

  GQ_FN void count(i64 begin, i64 end) const {
    const Scheme scheme = job.scheme(0);
    if (end - begin < Scheme::kWindowSize / 4) {  // Too few to repay clearing and adding a window.
      for (; begin < end; ++begin) {
        const i32 bin = scheme(widen(job.inputs[0][begin]));
        if (bin != Scheme::kSkipped) add(bin, 1);
      }
      return;
    }
    u32 window[Scheme::kWindowSize + kSpare] = {}, crowd = 0;
    for (; begin < end; begin += kBatch) {
      const auto* const x = job.inputs[0] + begin;
      const int length = int(minimum<i64>(kBatch, end - begin));
      i32 slots[kBatch], rare = 0;
      for (int n = 0; n < length; ++n) {
        const i32 bin = scheme(widen(x[n]));
        slots[n] =
            in_window(bin) ? bin - Scheme::kWindowStart : Scheme::kWindowSize + (n & (kSpare - 1));
        crowd += bin == Scheme::kCrowded;
        rare += is_rare(bin);
      }
#pragma GCC unroll 8
      for (int n = 0; n < length; ++n) ++window[slots[n]];
      for (int n = 0; rare && n < length; ++n) {
        if (const i32 bin = scheme(widen(x[n])); is_rare(bin)) add(bin, 1);
      }
    }
    add(Scheme::kCrowded, crowd);
    for (int slot = 0; slot < Scheme::kWindowSize; ++slot) {
      if (window[slot]) add(Scheme::kWindowStart + slot, window[slot]);
    }
  }
};

}  // namespace gq
