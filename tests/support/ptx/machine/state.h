// The decoded program, and the state of the threads that run it.
//
// A register is 64 bits in each lane. Reads truncate to the instruction's type and writes extend
// from it, which is the ISA's rule for wider operands.
#pragma once
#include <bit>
#include <cstdint>
#include <string>
#include <vector>

// PTX's names for its types.
using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;
using f32 = float;
using f64 = double;
using std::string;

constexpr int kWarpSize = 32;

// One bit for each lane of a warp.
using Lanes = u32;
constexpr Lanes kAllLanes = ~0u;

template <class Visit> void for_each_lane(Lanes lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, Lanes);

// ---- What Python fills in or reads. interface.py repeats each of these, field for field.

enum class Control : s32 { kNone, kBranch, kReturn, kBarrier, kPoll };

// The first registers of every thread.
enum SpecialRegister {
  kThreadIndex,
  kBlockIndex,
  kBlockCount,
  kThreadCount,
  kWorkspaceHigh,
  kWorkspaceLow,
  kDiscarded
};

constexpr s32 kNoGuard = -1;
constexpr int kMostOperands = 6;

struct Opcode {
  Handler handler;
  s32 operand_count;
};

struct Instruction {
  Handler handler;  // Null for an instruction that changes the flow of control.
  Control control;
  s32 operands[kMostOperands];  // Register numbers. Constants have registers too.
  s64 address_offset;
  s32 branch_target;
  s32 guard;  // The predicate register that picks the lanes.
  bool guard_is_negated;
  bool starts_basic_block;
  s32 rank;  // Of its basic block. Among diverged lanes, the lowest rank runs first.
  s32 line;
};

struct AddressRange {
  u64 begin, end;
};

template <class T> struct Span {
  const T* items;
  u64 size;

  const T* begin() const { return items; }
  const T* end() const { return items + size; }
  const T& operator[](u64 index) const { return items[index]; }
};

struct Traffic {
  u64 requests, bytes, transactions, fewest_transactions;
};

struct Counts {
  u64 global_atomics, wavefronts;
  Traffic loads, stores, shared;
};

struct Launch {
  Span<Instruction> code;
  Span<u64> initial_registers;
  Span<AddressRange> shared_variables, allocations;  // Both sorted.
  Span<u8> argument;
  u64 blocks, threads;
  u64 workspace;  // The address of the driver's counter for a cooperative launch, or 0.
  bool only_the_ends;
  u64* executions;  // For each instruction, how often a warp ran it.
};

// ---- What exists only during a launch.

struct alignas(64) Register {
  u64 lane[kWarpSize];
};

// Who last used a byte of shared memory, and between which two barriers.
struct SharedByteUse {
  struct Use {
    u64 time;
    int thread, warp;  // Either is kSeveral if several used the byte with nothing to order them.
  };
  static constexpr int kSeveral = -1;
  Use write, read;
};

struct ThreadBlock {
  const Launch& launch;
  Counts& counts;
  std::vector<u8> shared_memory;
  std::vector<SharedByteUse> shared_uses;
  bool may_poll, has_polled;  // For the other blocks, once those have had their turn.
  u64 now, last_barrier;  // Time moves on at every barrier, a warp's too, and with every new block.
};

// The lanes of a warp that have reached the same instruction.
struct Path {
  s32 position;
  Lanes lanes;
  bool waits_at_barrier;
};

struct Warp {
  ThreadBlock* block;
  Register* registers;
  int first_thread;
  Lanes alive;
  std::vector<Path> paths;
  u64 last_barrier;  // Of its own.

  Register& operand(const Instruction& instruction, int index) {
    return registers[instruction.operands[index]];
  }
};

struct Fault {
  string what;
  s32 line;
};
