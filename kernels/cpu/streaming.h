// Stores that bypass the caches. An ordinary store first reads the line that it will overwrite,
// which for a result far larger than the caches is traffic for nothing.
#pragma once
#include "vectors.h"

namespace gq {

constexpr int kLine = 64;  // In bytes.

// The target is aligned to a vector.
GQ_FN void stream(Words* target, Words words) {
#if defined(__clang__)
  __builtin_nontemporal_store(words, target);
#elif defined(__AVX__)
  asm volatile("vmovntdq %1, %0" : "=m"(*target) : "v"(words));
#elif defined(__x86_64__)
  asm volatile("movntdq %1, %0" : "=m"(*target) : "x"(words));
#else
  *target = words;
#endif
}

// Such stores are not ordered with others, so a task ends with this.
GQ_FN void finish_streaming() {
#if defined(__x86_64__)
  asm volatile("sfence" ::: "memory");
#endif
}

}  // namespace gq
