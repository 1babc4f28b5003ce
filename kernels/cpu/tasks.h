// How a host traversal is entered, and how it shares its tasks with other threads.
#pragma once
#include "../types.cuh"
#include "float_mode.h"
#include "streaming.h"

// Defines a variant's entry point, in the last line of its generated source. The caller's bytes may
// be unaligned, hence the copy.
#define GQ_ENTRY(name, ...)                                                        \
  extern "C" __attribute__((visibility("default"))) void name(const char* bytes) { \
    __VA_ARGS__ traversal;                                                         \
    memcpy(&traversal, bytes, sizeof traversal);                                   \
    const gq::FloatMode mode(traversal.workers.kFlushes);                          \
    traversal.run();                                                               \
  }

namespace gq {

using Task = void (*)(const void* context, i64 index);

// The type of `share` in pool.cpp, which is compiled only once there is work for a second thread.
using Share = void (*)(Task task, const void* context, i64 tasks, i64 threads, bool flushes);

template <class Job> struct Workers {
  static constexpr bool kFlushes = !kSame<typename Job::Input, f64>;
  Share share;
  i64 threads;

  // Calls work(index) for every index below `tasks`, in any order.
  template <class Work> void for_each(i64 tasks, const Work& work) const {
    const Task task = [](const void* context, i64 index) __attribute__((noinline)) {
      (*static_cast<const Work*>(context))(index);
      finish_streaming();
    };
    if (threads > 1) return share(task, &work, tasks, threads, kFlushes);
    for (i64 index = 0; index < tasks; ++index) task(&work, index);
  }
};

}  // namespace gq
