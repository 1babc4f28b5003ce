// The floating-point mode that schemes assume: round to nearest and trap on nothing. A GPU
// flushes only float32 subnormals, but a processor has one switch for both widths, so jobs in
// float64 run with it off.
#pragma once

namespace gq {

// Sets that mode for its lifetime, then restores the thread's own, exception flags included.
class FloatMode {
 public:
  explicit FloatMode(bool flushes) : saved_(read()) { write(flushes ? kFlushing : kGradual); }
  ~FloatMode() { write(saved_); }

 private:
#if defined(__x86_64__)
  using State = unsigned;
  static constexpr State kGradual = 0x1f80;              // All six exception masks.
  static constexpr State kFlushing = kGradual | 0x8040;  // FTZ and DAZ.

  static State read() { return __builtin_ia32_stmxcsr(); }
  static void write(State state) { asm volatile("ldmxcsr %0" : : "m"(state) : "memory"); }
#elif defined(__aarch64__)
  struct State {
    unsigned long control, status;
  };
  static constexpr State kGradual = {0, 0};
  static constexpr State kFlushing = {1 << 24, 0};  // FZ.

  static State read() {
    State state;
    asm volatile("mrs %0, fpcr\n mrs %1, fpsr" : "=r"(state.control), "=r"(state.status));
    return state;
  }
  static void write(State state) {
    asm volatile("msr fpcr, %0\n msr fpsr, %1"
                 :
                 : "r"(state.control), "r"(state.status)
                 : "memory");
  }
#else
#error "gpuquant cannot make this processor flush subnormals"
#endif

  const State saved_;
};

}  // namespace gq
