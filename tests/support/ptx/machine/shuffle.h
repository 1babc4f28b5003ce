// The exchange of values between the lanes of a warp.
#pragma once
#include "opcodes.h"

enum class Shuffle { kButterfly, kUp, kIndexed };

template <Shuffle kMode> void shuffle(Warp& warp, const Instruction& instruction, Lanes lanes) {
  enum Operand { kResult, kIsInRange, kValue, kLaneMask, kBounds, kMembers };
  ++warp.block->counts.wavefronts;
  // A copy, since the result may be the same register.
  const Register values = warp.operand(instruction, kValue);
  for_each_lane(lanes, [&](u32 lane) {
    const auto operand = [&](Operand which) -> u64& {
      return warp.operand(instruction, which).lane[lane];
    };
    // The bounds pack the lane bits that name a segment, and the last lane within a segment.
    const u32 segment_bits = (operand(kBounds) >> 8) % kWarpSize;
    const u32 last_lane = (lane & segment_bits) | (operand(kBounds) % kWarpSize & ~segment_bits);
    const s32 given = operand(kLaneMask) % kWarpSize;
    const s32 partner = kMode == Shuffle::kButterfly ? lane ^ given
                        : kMode == Shuffle::kUp ? s32(lane) - given
                                                : (lane & segment_bits) | (given & ~segment_bits);
    // Going up, the bound is the first lane.
    const bool is_in_range =
        kMode == Shuffle::kUp ? partner >= s32(last_lane) : partner <= s32(last_lane);
    const u32 source = is_in_range ? partner : lane;
    if ((operand(kMembers) & warp.alive) != lanes) {
      throw Fault{"divergent shuffle: some of its members are elsewhere", instruction.line};
    }
    if (!(lanes >> source & 1)) {
      throw Fault{"divergent shuffle: it reads an inactive lane", instruction.line};
    }
    operand(kResult) = u32(values.lane[source]);
    operand(kIsInRange) = is_in_range;
  });
}

inline void synchronize_warp(Warp& warp, const Instruction& instruction, Lanes lanes) {
  if ((warp.operand(instruction, 0).lane[0] & warp.alive) != lanes) {
    throw Fault{"divergent __syncwarp: some of its members are elsewhere", instruction.line};
  }
  warp.last_barrier = ++warp.block->now;
}

inline void define_shuffles(Opcodes& table) {
  table["bar.warp.sync"] = {synchronize_warp, 1};
  table["shfl.sync.bfly.b32"] = {shuffle<Shuffle::kButterfly>, 6};
  table["shfl.sync.up.b32"] = {shuffle<Shuffle::kUp>, 6};
  table["shfl.sync.idx.b32"] = {shuffle<Shuffle::kIndexed>, 6};
}
