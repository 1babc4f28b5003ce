// The benchmark's limit: memory traffic with no arithmetic, on the threads that do the real work.
#include "streaming.h"
#include "tasks.h"

namespace gq {

// Each step reads kReads cache lines and writes kWrites.
template <int kReads, int kWrites, bool kStreams> struct Copy {
  using Input = Words;
  static constexpr int kVectors = kLine / sizeof(Words);
  const Words* source;
  Words* target;
  Workers<Copy> workers;
  i64 steps, tasks;

  void run() const {
    workers.for_each(tasks, [this](i64 task) {
      const i64 begin = steps * task / tasks, end = steps * (task + 1) / tasks;
      const Words* from = source + begin * kReads * kVectors;
      Words *to = target + begin * kWrites * kVectors, seen{};
      for (i64 step = begin; step < end; ++step) {
        Words mixed{};
        for (int n = 0; n < kReads * kVectors; ++n) mixed ^= *from++;
        for (int n = 0; n < kWrites * kVectors; ++n) {
          if constexpr (kStreams) stream(to++, mixed);
          else *to++ = mixed;
        }
        seen ^= mixed;
      }
      const Words kept = seen;
      // This keeps the compiler from dropping the reads when a step writes nothing.
      asm volatile("" : : "m"(kept));
    });
  }
};

}  // namespace gq
