// Kernels in two phases, with a barrier across the whole grid between them.
#pragma once
#include "kernel.cuh"

namespace gq {

// The driver gives each cooperative launch a counter, and leaves its address in two registers.
// cooperative_groups' grid.sync() uses the same, but its header takes five times as long to compile
// as a whole kernel of ours, and makes every block wait. The emulator has its own barrier.
#ifdef __CUDACC_RTC__
// One thread of each block calls this. Together they add 2^31, so the top bit flips when the last
// one arrives.
GQ_FN void arrive_in_grid(bool waits) {
  u32 high, low, before, now;
  asm("mov.u32 %0, %%envreg1;" : "=r"(high));
  asm("mov.u32 %0, %%envreg2;" : "=r"(low));
  const u64 counter = (u64(high) << 32 | low) + 4;
  const u32 share = blockIdx.x == 0 ? 0x80000000 - (gridDim.x - 1) : 1;
  asm volatile("atom.add.release.gpu.global.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(share)
               : "memory");
  if (!waits) return;
  do {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
  } while (i32(before ^ now) >= 0);
}
#endif

// The phases that a launch runs: both if it is cooperative, and else one at a time.
struct Phases {
  i64 bits;

  GQ_FN bool has_first() const { return bits & 1; }
  GQ_FN bool has_second() const { return bits & 2; }

  // Whether this block goes on to the second phase, in which it then sees all that the first wrote.
  // Every thread of the grid must call this.
  GQ_FN bool enter_second(bool has_work = true) const {
    if (has_first() && has_second()) {
      __syncthreads();
      if (gridDim.x > 1 && threadIdx.x == 0) arrive_in_grid(has_work);
      __syncthreads();
    }
    return has_second() && has_work;
  }
};

}  // namespace gq
