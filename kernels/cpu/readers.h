// Hands a loop its input, up to a chunk at a time, whether that is dense or in rows that lie apart.
#pragma once
#include "chunks.h"
#include "streaming.h"

namespace gq {

// Rows of `length` elements with a gap after each. To a traversal they look dense.
template <class Job> struct SpacedInputs : Job {
  i64 length, gaps[Job::kInputs];
};

template <class T> struct DenseReader {
  const T* at;

  GQ_FN const T* next(i64 count) { return (at += count) - count; }

  // Fetches the chunk that lies `ahead` bytes further on.
  GQ_FN void fetch(i64 ahead) const { prefetch<kChunk>(at, ahead); }
};

// A chunk that straddles rows is put together in a buffer.
template <class T> struct SpacedReader {
  const T* at;
  i64 left, length, gap;  // `left` counts the elements that remain in the current row.
  T buffer[kChunk];

  GQ_FN const T* next(i64 count) {
    if (left == 0) at += gap, left = length;
    if (count <= left) return left -= count, (at += count) - count;
    for (i64 n = 0; n < count; ++n, --left) {
      if (left == 0) at += gap, left = length;
      buffer[n] = *at++;
    }
    return buffer;
  }

  // Prefetches at most one row ahead, and skips the gap if the target lies in the next row.
  GQ_FN void fetch(i64 ahead) const {
    const i64 row = length * sizeof(T), rows = ahead <= left * i64(sizeof(T)) ? 0 : 1;
    prefetch<kChunk>(at, minimum(ahead, row) + rows * gap * i64(sizeof(T)));
  }
};

template <class Job> GQ_FN auto reader_of(const Job& job, int input, i64 first) {
  using Input = typename Job::Input;
  using Plain = typename Job::Plain;
  if constexpr (__is_base_of(SpacedInputs<Plain>, Job) ||
                __is_base_of(SpacedInputs<Streaming<Plain>>, Job)) {
    const i64 row = first / job.length, gap = job.gaps[input];
    SpacedReader<Input> reader;  // Braces would clear the buffer for nothing.
    reader.at = job.inputs[input] + first + row * gap, reader.left = (row + 1) * job.length - first;
    reader.length = job.length, reader.gap = gap;
    return reader;
  } else {
    return DenseReader<Input>{job.inputs[input] + first};
  }
}

}  // namespace gq
