// For data that is far larger than the caches: loads ahead of time, and stores that bypass the
// caches. An ordinary store first reads the line that it will overwrite, here for nothing.
#pragma once
#include "../arithmetic.cuh"
#include "vectors.h"

namespace gq {

constexpr int kLine = 64;  // In bytes.
// Loads are prefetched this many bytes ahead: about what one core reads while a load from memory is
// under way.
constexpr i64 kNearAhead = 4096;

// Marks a job whose data is far larger than the caches.
template <class Job> struct Streaming : Job {};

template <class Job> constexpr bool kStreams = __is_base_of(Streaming<typename Job::Plain>, Job);

// Fetches the lines of kCount elements, `ahead` bytes further on. A prefetch never faults, so they
// may lie outside the array.
template <int kCount, class T> GQ_FN void prefetch(const T* elements, i64 ahead) {
  for (u64 n = 0; n < kCount * sizeof(T); n += kLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(u64(elements) + ahead + n));
  }
}

// How far ahead to fetch, where only `width` elements of each row are read.
template <class Job> GQ_FN i64 rows_ahead(const Job&, i64 width, i64 pitch) {
  constexpr i64 kSize = sizeof(typename Job::Input);
  return ((kNearAhead - 1) / (width * kSize) + 1) * pitch * kSize;
}

// Stores a vector past the caches. The target must be aligned to a vector.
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

// Streaming stores are not ordered with other stores, so every task ends with this fence.
GQ_FN void finish_streaming() {
#if defined(__x86_64__)
  asm volatile("sfence" ::: "memory");
#endif
}

// Copies whole lines, past the caches if kStreaming and the target starts a line.
template <bool kStreaming, u64 kBytes> GQ_FN void store_lines(void* target, const void* source) {
  static_assert(kBytes % kLine == 0);
#pragma GCC unroll 8
  for (u64 at = 0; at < kBytes; at += sizeof(Words)) {
    Words words;
    memcpy(&words, static_cast<const u8*>(source) + at, sizeof words);
    u8* const place = static_cast<u8*>(target) + at;
    if (kStreaming && u64(target) % kLine == 0) stream(reinterpret_cast<Words*>(place), words);
    else memcpy(place, &words, sizeof words);
  }
}

// How many of `count` elements to write before the rest can stream.
template <bool kStreaming, class T> GQ_FN i64 head_of(const T* target, i64 count) {
  return kStreaming ? minimum<i64>(-u64(target) % kLine / sizeof(T), count) : 0;
}

// Writes `count` bytes that fill(target, begin, count) produces. To stream, they pass through a
// small buffer.
template <bool kStreaming, class Fill> GQ_FN void write_bytes(u8* output, i64 count, Fill fill) {
  constexpr i64 kBytes = 512;
  i64 done = kStreaming ? head_of<true>(output, count) : count;
  fill(output, 0, done);
  for (; kStreaming && done + kBytes <= count; done += kBytes) {
    alignas(kLine) u8 buffer[kBytes];
    fill(buffer, done, kBytes);
    store_lines<true, kBytes>(output + done, buffer);
  }
  if (kStreaming) fill(output + done, done, count - done);
}

}  // namespace gq
