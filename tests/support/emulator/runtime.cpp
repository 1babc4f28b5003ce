// Runs a kernel's threads as fibers, and checks every memory access that they make.
//
// Kernels are compiled with -fsanitize=thread,undefined only for the calls that this inserts. The
// calls land here; no sanitizer library is linked.
#undef _FORTIFY_SOURCE  // It rejects a longjmp between stacks.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "../../../kernels/cpu/float_mode.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

using Address = uintptr_t;

struct Kernel {  // Export in shim.h.
  void (*call)(const void* argument);
  size_t argument_size;
  Address image_begin, shared_begin, image_end;
};

// ---- The launch in progress

constexpr unsigned kWarp = 32, kMostThreads = 1024;
constexpr size_t kStackSize = 64 << 10;

Kernel kernel;
alignas(16) char argument[4096];
alignas(16) char dynamic_shared[256 << 10];
size_t dynamic_bytes;
bool is_cooperative;
alignas(64) char stacks[kMostThreads][kStackSize];
unsigned blocks, threads, block, thread;
int device;

// Time moves on at each launch, block and barrier, and when a warp passes a barrier of its own.
// A barrier across the grid starts a new phase, in which each block gets a new turn.
uint64_t now = 1, phase_start, turn_start, block_start, last_barrier;
uint64_t last_warp_barrier[kMostThreads / kWarp];

jmp_buf launcher;
char fault[256];

[[noreturn]] void fail(const char* what) {
  snprintf(fault, sizeof fault, "%s (block %u, thread %u)", what, block, thread);
  _longjmp(launcher, 1);
}

// ---- Memory checks

struct Access {
  uint64_t thread : 12, time : 52;  // Time 0 is never, and time 1 is the host.

  // In place of a thread. Several of one warp are any of its threads plus kSeveralOfWarp.
  static constexpr unsigned kSeveralOfWarp = 1024, kSeveral = 4094, kAtomic = 4095;

  bool is_from_this_warp() const {
    return thread < 2 * kSeveralOfWarp && thread % kSeveralOfWarp / kWarp == ::thread / kWarp;
  }
};

// The last accesses to one element. Python allocates these beside each array.
struct Shadow {
  Access write, read;
};

struct Allocation {
  Address begin, end;
  size_t element_size;
  Shadow* shadow;
  int device;
};

std::map<Address, Allocation> allocations;
std::vector<Shadow> shared_shadow;

const Allocation& allocation_at(Address begin, size_t size, bool is_write) {
  auto after = allocations.upper_bound(begin);
  if (after == allocations.begin() || begin + size > (--after)->second.end) {
    fail(is_write ? "write out of bounds" : "read out of bounds");
  }
  if (after->second.device != device) fail("access to another device's memory");
  return after->second;
}

// Only a barrier orders two threads, and nothing orders two blocks.
bool is_unordered(Access earlier, unsigned accessor, bool is_global) {
  if (is_global && phase_start <= earlier.time && earlier.time < turn_start) {
    return accessor != Access::kAtomic || earlier.thread != Access::kAtomic;
  }
  const uint64_t of_warp = earlier.is_from_this_warp() ? last_warp_barrier[thread / kWarp] : 0;
  return earlier.time >= std::max(last_barrier, of_warp) && earlier.thread != accessor;
}

void check_element(Shadow& shadow, bool is_write, unsigned accessor, bool is_global) {
  const bool reads = !is_write || accessor == Access::kAtomic;
  if (reads && shadow.write.time < (is_global ? 1 : block_start)) fail("read of unwritten memory");
  const bool others_read = is_unordered(shadow.read, accessor, is_global);
  if (is_unordered(shadow.write, accessor, is_global) || (is_write && others_read)) {
    fail(is_global ? "race in global memory" : "race in shared memory");
  }
  if (is_write) shadow.write = {accessor, now};
  else if (!others_read) shadow.read = {accessor, now};
  else if (!shadow.read.is_from_this_warp()) shadow.read = {Access::kSeveral, now};
  else shadow.read = {Access::kSeveralOfWarp + thread, now};
}

bool contains(const void* region, size_t size, Address address) {
  return address - Address(region) < size;
}

void check(const void* pointer, size_t size, bool is_write, bool is_atomic = false) {
  const Address begin = Address(pointer);
  const unsigned accessor = is_atomic ? Access::kAtomic : thread;
  if (contains(stacks[thread], kStackSize, begin)) return;
  if (contains(argument, kernel.argument_size, begin)) return;
  if (kernel.image_begin <= begin && begin < kernel.shared_begin) return;  // Constants.
  const bool is_static = kernel.shared_begin <= begin && begin + size <= kernel.image_end;
  if (is_static || contains(dynamic_shared, dynamic_bytes, begin + size - 1)) {
    Shadow* shadow = is_static ? &shared_shadow[dynamic_bytes + begin - kernel.shared_begin]
                               : &shared_shadow[begin - Address(dynamic_shared)];
    for (size_t n = 0; n < size; ++n) check_element(shadow[n], is_write, accessor, false);
    return;
  }
  const Allocation& array = allocation_at(begin, size, is_write);
  if (!array.shadow) return;  // Too large to shadow.
  const size_t last = (begin + size - 1 - array.begin) / array.element_size;
  for (size_t n = (begin - array.begin) / array.element_size; n <= last; ++n) {
    check_element(array.shadow[n], is_write, accessor, true);
  }
}

// ---- Threads

enum class State { kRunning, kAtBarrier, kAtShuffle, kAtWarpBarrier, kInGrid, kDone };

struct Fiber {
  jmp_buf resume;
  State state;
  char* stack_top;
  const char* barrier_file;
  int barrier_line, source_lane;
  unsigned mask, offered, received;
};

Fiber fibers[kMostThreads];
unsigned started_fibers;
jmp_buf scheduler;

__attribute__((noinline)) void wait_as(State state) {
  fibers[thread].state = state;
  fibers[thread].stack_top = static_cast<char*>(__builtin_frame_address(0)) - 256;
  if (!_setjmp(fibers[thread].resume)) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) {
    kernel.call(argument);
    wait_as(State::kDone);
  }
}

// Runs the current thread until it waits. ucontext only starts a fiber: its switch is a system
// call.
__attribute__((noinline)) void resume() {
  if (_setjmp(scheduler)) return;
  if (thread < started_fibers) _longjmp(fibers[thread].resume, 1);
  ++started_fibers;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[thread];
  context.uc_stack.ss_size = kStackSize;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

// Completes every waiting shuffle, and says whether there was one.
bool exchange() {
  bool any = false;
  for (thread = 0; thread < threads; ++thread) {
    Fiber& fiber = fibers[thread];
    if (fiber.state != State::kAtShuffle) continue;
    const unsigned first = thread / kWarp * kWarp;
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      const bool arrived =
          first + lane < threads && fibers[first + lane].state == State::kAtShuffle;
      if (fiber.mask >> lane & 1 && !arrived) fail("divergent shuffle");
    }
    fiber.received = fibers[first + fiber.source_lane].offered;
    any = true;
  }
  for (unsigned n = 0; n < threads; ++n) {
    if (fibers[n].state == State::kAtShuffle) fibers[n].state = State::kRunning;
  }
  return any;
}

// Releases every warp that waits at its own barrier, and says whether there was one.
bool pass_warp_barriers() {
  const uint64_t before = now;
  for (unsigned first = 0; first < threads; first += kWarp) {
    const auto waits = [](const Fiber& fiber) { return fiber.state == State::kAtWarpBarrier; };
    if (std::none_of(fibers + first, fibers + first + kWarp, waits)) continue;
    for (thread = first; thread < first + kWarp; ++thread) {
      if (!waits(fibers[thread])) fail("divergent __syncwarp");
      fibers[thread].state = State::kRunning;
    }
    last_warp_barrier[first / kWarp] = ++now;
  }
  return now != before;
}

// Releases the block from its barrier. False once every thread has finished instead.
bool pass_barrier() {
  const Fiber first = fibers[0];
  for (thread = 0; thread < threads; ++thread) {
    Fiber& fiber = fibers[thread];
    const bool same_place =
        fiber.barrier_line == first.barrier_line && fiber.barrier_file == first.barrier_file;
    if (fiber.state != first.state || (first.state == State::kAtBarrier && !same_place)) {
      fail("divergent barrier");
    }
    fiber.state = State::kRunning;
  }
  last_barrier = ++now;
  return first.state == State::kAtBarrier;
}

// Until the block is done, or its first thread waits for the grid. True in the first case.
bool take_turn() {
  turn_start = last_barrier = ++now;
  for (;;) {
    for (thread = 0; thread < threads; ++thread) {
      if (fibers[thread].state == State::kRunning) resume();
    }
    if (exchange() || pass_warp_barriers()) continue;
    if (fibers[0].state == State::kInGrid) return false;
    if (!pass_barrier()) return true;
  }
}

// All that is a block's own, copied aside while other blocks use the same memory.
class WaitingBlock {
 public:
  WaitingBlock() : index_(block), start_(block_start), shadow_(shared_shadow) {
    keep(fibers, threads * sizeof(Fiber));
    keep(dynamic_shared, dynamic_bytes);
    keep(reinterpret_cast<void*>(kernel.shared_begin), kernel.image_end - kernel.shared_begin);
    for (unsigned n = 0; n < threads; ++n) {
      keep(fibers[n].stack_top, stacks[n] + kStackSize - fibers[n].stack_top);
    }
  }

  void go_on() const {
    for (const auto& [place, bytes] : copies_) memcpy(place, bytes.data(), bytes.size());
    block = index_, block_start = start_, shared_shadow = shadow_, started_fibers = threads;
    fibers[0].state = State::kRunning;
    if (!take_turn()) fail("a second barrier across the grid");
  }

 private:
  void keep(void* place, size_t size) {
    copies_.emplace_back(place, std::string(static_cast<char*>(place), size));
  }

  unsigned index_;
  uint64_t start_;
  std::vector<Shadow> shadow_;
  std::vector<std::pair<void*, std::string>> copies_;
};

std::vector<WaitingBlock> waiting;
unsigned arrivals;

void run_block() {
  block_start = ++now;
  for (unsigned n = 0; n < threads; ++n) fibers[n].state = State::kRunning;
  if (take_turn()) return;
  waiting.emplace_back();
  started_fibers = 0;  // The next block needs them from their beginning.
}

}  // namespace

// ---- Called by Python

EXPORT void emulator_register(Address begin, size_t count, size_t element_size, Shadow* shadow,
                              int owner) {
  allocations[begin] = {begin, begin + count * element_size, element_size, shadow, owner};
}

EXPORT void emulator_release(Address begin) { allocations.erase(begin); }

// Returns the first fault, or an empty string. Two blocks are enough to test a huge grid's indices.
EXPORT const char* emulator_launch(void (*describe)(Kernel*), unsigned grid, unsigned block_size,
                                   const char* bytes, size_t size, int current_device,
                                   size_t shared_bytes, bool cooperates, bool only_the_ends,
                                   bool flushes) {
  describe(&kernel);
  if (size != kernel.argument_size) return "the argument and the parameter differ in size";
  if (size > sizeof argument) return "the argument exceeds 4 KiB";
  if (grid == 0 || block_size == 0 || block_size > kMostThreads) return "invalid launch shape";
  if (kernel.image_end - kernel.shared_begin > 48 << 10) return "over 48 KiB of shared memory";
  memcpy(argument, bytes, size);
  blocks = grid, threads = block_size, device = current_device, phase_start = ++now;
  dynamic_bytes = shared_bytes, is_cooperative = cooperates, arrivals = 0;
  waiting.clear();
  shared_shadow.assign(dynamic_bytes + kernel.image_end - kernel.shared_begin, {});

  const gq::FloatMode as_under_cupy(flushes);
  if (_setjmp(launcher)) {
    started_fibers = 0;  // They stopped in mid-kernel.
    return fault;
  }
  for (block = 0; block < blocks; ++block) {
    if (only_the_ends && block == 1) block = blocks - 1;
    run_block();
  }
  if (arrivals && arrivals != blocks) fail("some blocks never reach the barrier across the grid");
  phase_start = ++now;
  for (const WaitingBlock& one : waiting) one.go_on();
  return "";
}

// ---- Called by kernels

EXPORT unsigned emulator_thread() { return thread; }
EXPORT unsigned emulator_block() { return block; }
EXPORT unsigned emulator_grid() { return blocks; }

EXPORT void emulator_barrier(const char* file, int line) {
  fibers[thread].barrier_file = file, fibers[thread].barrier_line = line;
  wait_as(State::kAtBarrier);
}

EXPORT void emulator_warp_barrier() { wait_as(State::kAtWarpBarrier); }

EXPORT void* emulator_dynamic_shared() { return dynamic_shared; }

EXPORT void emulator_arrive_in_grid(bool waits) {
  if (!is_cooperative) fail("a barrier across the grid in an ordinary launch");
  if (thread != 0) fail("only a block's first thread may arrive in the grid");
  ++arrivals;
  if (waits) wait_as(State::kInGrid);
}

EXPORT unsigned emulator_shuffle(unsigned mask, unsigned value, int source_lane) {
  if (!(mask >> source_lane & 1) || !(mask >> thread % kWarp & 1)) fail("lane outside the mask");
  Fiber& fiber = fibers[thread];
  fiber.mask = mask, fiber.offered = value, fiber.source_lane = source_lane;
  wait_as(State::kAtShuffle);
  return fiber.received;
}

EXPORT uint64_t emulator_atomic_add(void* target, uint64_t value, int size) {
  check(target, size, true, true);
  uint64_t before = 0;
  memcpy(&before, target, size);
  const uint64_t after = before + value;
  memcpy(target, &after, size);
  return before;
}

EXPORT float __half2float(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }
EXPORT uint16_t __float2half_rn(float value) {
  return __builtin_bit_cast(uint16_t, _Float16(value));
}

EXPORT uint16_t __float2bfloat16_rn(float value) {
  if (std::isnan(value)) return 0x7fff;
  int exponent;
  const double eight_bits = std::rint(std::frexp(double(value), &exponent) * 256);
  return __builtin_bit_cast(uint32_t, float(std::ldexp(eight_bits, exponent - 8))) >> 16;
}

EXPORT uint8_t __nv_cvt_float_to_fp8(float value, int, int is_e5m2) {
  const int mantissa_bits = is_e5m2 ? 2 : 3, least_exponent = is_e5m2 ? -14 : -6;
  const int sign = std::signbit(value) << 7;
  if (std::isnan(value)) return 0x7f | sign;
  const double magnitude = std::fmin(std::fabs(value), is_e5m2 ? 57344 : 448);
  const int exponent = int(std::fmax(std::logb(magnitude), least_exponent));
  const int significand = int(std::rint(std::ldexp(magnitude, mantissa_bits - exponent)));
  return (((exponent - least_exponent) << mantissa_bits) + significand) | sign;
}

// ---- Inserted by the compiler

#define ACCESS_HOOKS(size)                                                    \
  EXPORT void __tsan_read##size(void* p) { check(p, size, false); }           \
  EXPORT void __tsan_write##size(void* p) { check(p, size, true); }           \
  EXPORT void __tsan_unaligned_read##size(void* p) { check(p, size, false); } \
  EXPORT void __tsan_unaligned_write##size(void* p) { check(p, size, true); }
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
EXPORT void __tsan_read_range(void* p, size_t size) { check(p, size, false); }
EXPORT void __tsan_write_range(void* p, size_t size) { check(p, size, true); }
EXPORT void __tsan_init() {}
EXPORT void __tsan_func_entry(void*) {}
EXPORT void __tsan_func_exit() {}

#define UNDEFINED(name, what) \
  EXPORT void __ubsan_handle_##name() { fail(what); }
UNDEFINED(type_mismatch_v1, "misaligned access")
UNDEFINED(out_of_bounds, "array index out of bounds")
UNDEFINED(add_overflow, "integer overflow")
UNDEFINED(sub_overflow, "integer overflow")
UNDEFINED(mul_overflow, "integer overflow")
UNDEFINED(negate_overflow, "integer overflow")
UNDEFINED(divrem_overflow, "integer overflow")
UNDEFINED(shift_out_of_bounds, "shift out of range")
UNDEFINED(float_cast_overflow, "float out of the integer's range")
