// Vectors of words, as wide as the processor's, in the compilers' portable notation.
#pragma once
#include "../types.cuh"

namespace gq {

#if defined(__AVX512BW__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Words = i32 __attribute__((vector_size(4 * kLanes)));
using Floats = f32 __attribute__((vector_size(4 * kLanes)));
using WordBytes = u8 __attribute__((vector_size(4 * kLanes)));

GQ_FN i64 vectors_for(i64 words) { return (words + kLanes - 1) / kLanes; }

// Uninitialised vectors on the heap. It is null if there is no memory.
class Scratch {
 public:
  explicit Scratch(i64 vectors) : memory_(__builtin_malloc((vectors + 1) * sizeof(Words))) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { __builtin_free(memory_); }

  explicit operator bool() const { return memory_; }
  Words* get() const { return reinterpret_cast<Words*>((u64(memory_) | (sizeof(Words) - 1)) + 1); }

 private:
  void* memory_;
};

}  // namespace gq
