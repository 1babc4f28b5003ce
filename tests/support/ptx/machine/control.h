// Runs a grid: one block at a time, and in it one warp at a time, from barrier to barrier.
// A block that polls for the others is put aside until they have all come as far.
#pragma once
#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "state.h"

// Moves lanes to an instruction, where they join any that are there already.
inline void arrive(Warp& warp, s32 position, Lanes lanes, bool waits_at_barrier = false) {
  if (!lanes) return;
  for (Path& path : warp.paths) {
    if (path.position == position && path.waits_at_barrier == waits_at_barrier) {
      path.lanes |= lanes;
      return;
    }
  }
  warp.paths.push_back({position, lanes, waits_at_barrier});
}

inline Lanes passing_guard(const Warp& warp, const Instruction& instruction) {
  if (instruction.guard == kNoGuard) return kAllLanes;
  Lanes holds = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    holds |= Lanes(warp.registers[instruction.guard].lane[lane] & 1) << lane;
  }
  return instruction.guard_is_negated ? ~holds : holds;
}

inline void run_basic_block(Warp& warp, Path path) {
  const Span<Instruction> code = warp.block->launch.code;
  do {
    if (code[path.position].control == Control::kPoll && !warp.block->may_poll) {
      return arrive(warp, path.position, path.lanes, true);
    }
    ++warp.block->launch.executions[path.position];
    const Instruction& instruction = code[path.position++];
    const Lanes lanes = path.lanes & passing_guard(warp, instruction);
    switch (instruction.control) {
      case Control::kNone:
        if (lanes) instruction.handler(warp, instruction, lanes);
        continue;
      case Control::kBranch:
        arrive(warp, instruction.branch_target, lanes);
        break;
      case Control::kBarrier:
        arrive(warp, path.position, lanes, true);
        break;
      case Control::kPoll:
        if (std::exchange(warp.block->has_polled, true)) {
          throw Fault{"deadlock: some blocks never reach the barrier across the grid",
                      instruction.line};
        }
        instruction.handler(warp, instruction, lanes);
        continue;
      case Control::kReturn:
        warp.alive &= ~lanes;
        break;
    }
    path.lanes &= ~lanes;
  } while (path.lanes && !code[path.position].starts_basic_block);
  arrive(warp, path.position, path.lanes);
}

// Until every lane has returned or waits at a barrier. Diverged lanes run in the order of their
// basic blocks' ranks, so they meet again as early as they can.
inline void run_warp(Warp& warp) {
  const Span<Instruction> code = warp.block->launch.code;
  const auto runs_before = [&](const Path& a, const Path& b) {
    return std::tie(a.waits_at_barrier, code[a.position].rank) <
           std::tie(b.waits_at_barrier, code[b.position].rank);
  };
  while (!warp.paths.empty()) {
    const auto first = std::min_element(warp.paths.begin(), warp.paths.end(), runs_before);
    if (first->waits_at_barrier) return;
    const Path path = *first;
    warp.paths.erase(first);
    run_basic_block(warp, path);
  }
}

// False if no thread was waiting, and so the block is done.
inline bool release_barrier(std::vector<Warp>& warps) {
  const Path* first = nullptr;
  for (Warp& warp : warps) {
    for (Path& path : warp.paths) {
      if (!first) first = &path;
      if (path.position != first->position) {
        const Instruction& barrier = warp.block->launch.code[path.position - 1];
        throw Fault{"divergent barrier: threads wait at different ones", barrier.line};
      }
      path.waits_at_barrier = false;
    }
  }
  return first != nullptr;
}

inline void fill(Register& target, u64 value) { std::fill_n(target.lane, kWarpSize, value); }

class Grid {
 public:
  Grid(const Launch& launch, Counts& counts)
      : block_{launch, counts}, warps_((launch.threads + kWarpSize - 1) / kWarpSize) {
    const Span<AddressRange> variables = launch.shared_variables;
    const u64 shared_bytes = variables.size ? variables[variables.size - 1].end : 0;
    block_.shared_memory.resize(shared_bytes);
    block_.shared_uses.resize(shared_bytes);

    // Kept between launches, as allocating megabytes would take longer than a small launch.
    static thread_local std::vector<Register> register_file;
    const u64 registers_per_warp = launch.initial_registers.size;
    register_file.resize(std::max(register_file.size(), warps_.size() * registers_per_warp));
    for (u64 k = 0; k < warps_.size(); ++k) {
      warps_[k] = {&block_, &register_file[k * registers_per_warp], int(k * kWarpSize)};
      initialize_registers(warps_[k]);
    }
  }

  // What a block needs in order to go on.
  struct Waiting {
    u64 index;
    std::vector<u8> shared_memory;
    std::vector<Warp> warps;
    std::vector<Register> registers;
  };

  // Returns nothing if the block is done.
  std::optional<Waiting> run_block(u64 index) {
    constexpr u8 kJunk = 0xcd;
    std::fill(block_.shared_memory.begin(), block_.shared_memory.end(), kJunk);
    for (Warp& warp : warps_) {
      const u64 threads = std::min<u64>(block_.launch.threads - warp.first_thread, kWarpSize);
      fill(warp.registers[kBlockIndex], index);
      warp.alive = kAllLanes >> (kWarpSize - threads);
      arrive(warp, 0, warp.alive);
    }
    const Path* const polling = run_to_poll();
    if (!polling) return {};
    if (kept_.empty()) kept_ = registers_across(block_.launch.code[polling->position].rank);
    Waiting waiting{index, block_.shared_memory, warps_};
    for (Warp& warp : warps_) {
      for (const s32 kept : kept_) waiting.registers.push_back(warp.registers[kept]);
      warp.paths.clear();
    }
    return waiting;
  }

  void go_on(const Waiting& waiting) {
    block_.shared_memory = waiting.shared_memory, warps_ = waiting.warps;
    auto saved = waiting.registers.begin();
    for (Warp& warp : warps_) {
      for (const s32 kept : kept_) warp.registers[kept] = *saved++;
      fill(warp.registers[kBlockIndex], waiting.index);
    }
    block_.may_poll = true, block_.has_polled = false;
    polling_path()->waits_at_barrier = false;
    run_to_poll();
  }

 private:
  Path* polling_path() {
    for (Path& path : warps_[0].paths) {
      if (block_.launch.code[path.position].control == Control::kPoll) return &path;
    }
    return nullptr;
  }

  const Path* run_to_poll() {
    do {
      block_.last_barrier = ++block_.now;
      for (Warp& warp : warps_) run_warp(warp);
      if (const Path* polling = polling_path()) return polling;
    } while (release_barrier(warps_));
    return nullptr;
  }

  // Those that are named both up to that rank and from it on. All would take gigabytes.
  std::vector<s32> registers_across(s32 rank) const {
    std::vector<u8> sides(block_.launch.initial_registers.size);
    for (const Instruction& instruction : block_.launch.code) {
      const u8 side = (instruction.rank <= rank) | (instruction.rank >= rank) << 1;
      for (const s32 operand : instruction.operands) sides[operand] |= side;
      if (instruction.guard != kNoGuard) sides[instruction.guard] |= side;
    }
    std::vector<s32> both;
    for (u64 k = 0; k < sides.size(); ++k) {
      if (sides[k] == 3) both.push_back(k);
    }
    return both;
  }

  void initialize_registers(Warp& warp) const {
    const Launch& launch = block_.launch;
    for (u64 k = 0; k < launch.initial_registers.size; ++k) {
      fill(warp.registers[k], launch.initial_registers[k]);
    }
    fill(warp.registers[kBlockCount], launch.blocks);
    fill(warp.registers[kThreadCount], launch.threads);
    fill(warp.registers[kWorkspaceHigh], launch.workspace >> 32);
    fill(warp.registers[kWorkspaceLow], u32(launch.workspace));
    for (int lane = 0; lane < kWarpSize; ++lane) {
      warp.registers[kThreadIndex].lane[lane] = warp.first_thread + lane;
    }
  }

  ThreadBlock block_;
  std::vector<Warp> warps_;
  std::vector<s32> kept_;
};
