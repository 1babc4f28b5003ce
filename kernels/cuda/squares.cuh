// A resize is made in squares of the result. A thread block takes a few, one below the other.
#pragma once
#include "../pictures.cuh"
#include "kernel.cuh"

namespace gq {

constexpr int kSide = 32;

// One axis of a square. Where that reaches into the padding or past the result, it repeats the
// nearest index that shows the picture, so that only the store needs to know.
struct Side {
  i32 start, begin, end;

  GQ_FN Side(const Axis& axis, i32 start) : start(start), begin(axis.begin()), end(axis.end()) {}

  GQ_FN i32 index(int n) const { return clamp(start + n, begin, end - 1); }
  GQ_FN i32 entry(int n) const { return index(n) - begin; }  // In the axis's table of weights.
  GQ_FN bool shows(int n) const { return index(n) == start + n; }
  GQ_FN bool is_padding() const { return start >= end || start + kSide <= begin; }
};

struct Squares {
  Target target;
  Side rows, columns;  // The sides of the first square.
  i32 bottom;
};

struct SquareGrid {
  ResizeBatch batch;
  Divisor across, down;  // How many thread blocks a picture has.
  i64 block_height;

  GQ_FN i64 image() const { return down.small_quotient(across.small_quotient(blockIdx.x)); }

  GQ_FN Squares squares(const Picture& picture) const {
    const u32 band = across.small_quotient(blockIdx.x);
    const i32 top = (band - image() * down.value) * block_height;
    const i32 left = (blockIdx.x - band * across.value) * kSide;
    // The grid suits the largest result, so a smaller one leaves some thread blocks no rows.
    const i32 bottom =
        left < picture.columns.size ? minimum(top + block_height, picture.rows.size) : 0;
    return {picture.target(), Side(picture.rows, top), Side(picture.columns, left), bottom};
  }
};

// Has one thread make what all need, and keeps it in shared memory. That spares each thread the
// work and some thirty registers. Every thread of the thread block must call this.
template <class Make> GQ_FN const auto& made_once(Make make) {
  __shared__ Uninitialized<decltype(make()), 1> shared;
  if (threadIdx.x == 0) shared[0] = make();
  __syncthreads();
  return shared[0];
}

}  // namespace gq
