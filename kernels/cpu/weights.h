// Fills the weight tables of an antialiased sampler, for many indices at a time.
#pragma once
#include "../samplers.cuh"

namespace gq {

// The windows and fixed-point weights of `count` consecutive indices of the result.
struct WeightTable {
  i32* words;
  i32 count;

  GQ_FN i32& precision() const { return words[0]; }
  GQ_FN i32& first(i32 n) const { return words[1 + n]; }
  GQ_FN i32& end(i32 n) const { return words[1 + count + n]; }
  GQ_FN i32& weight(i32 n, i32 tap) const { return words[1 + (2 + tap) * count + n]; }

  template <class Sampler> static GQ_FN i64 room(const Axis& axis, i64 count) {
    return 1 + (2 + Sampler(axis).taps()) * count;
  }
};

// One pixel of an antialiased pass.
template <class Word, int kChannels> struct WeightedSum {
  Word sums[kChannels] = {};

  GQ_FN void add(Word pixel, i32 weight) {
    for (int n = 0; n < kChannels; ++n) sums[n] += channel_of(pixel, n) * weight;
  }

  GQ_FN Word pixel(i32 precision) const {
    Word packed{};
    for (int n = 0; n < kChannels; ++n) {
      packed |= to_byte((sums[n] + (1 << (precision - 1))) >> precision) << 8 * n;
    }
    return packed;
  }
};

// Consecutive windows, laid out so that the loops over them vectorise.
template <class Sampler> struct Windows {
  static constexpr int kCount = 16;
  f64 centres[kCount], sums[kCount] = {}, peaks[kCount] = {};
  i32 firsts[kCount], ends[kCount];

  // Takes kCount windows from `index` on. Those past `last` repeat the last one.
  GQ_FN Windows(const Sampler& sampler, i32 index, i32 last) {
    for (int n = 0; n < kCount; ++n) {
      const Window window = sampler.window(minimum(index + n, last));
      centres[n] = window.centre, firsts[n] = window.first, ends[n] = window.end;
    }
    for (i32 tap = 0; tap < sampler.taps(); ++tap) {
#pragma GCC unroll 1
      for (int n = 0; n < kCount; ++n) {
        const f64 weight = raw_weight(sampler, n, tap);
        sums[n] += weight, peaks[n] = maximum(peaks[n], weight);
      }
    }
  }

  GQ_FN f64 raw_weight(const Sampler& sampler, int n, i32 tap) const {
    return sampler.raw_weight({centres[n], firsts[n], ends[n]}, firsts[n] + tap);
  }
};

template <class Sampler> i32 precision_of(const Sampler sampler, i32 resized) {
  if (!sampler.needs_largest_weight()) return Sampler::precision();
  f64 largest = 0;
  for (i32 index = 0; index < resized; index += Windows<Sampler>::kCount) {
    const Windows<Sampler> windows(sampler, index, resized - 1);
    for (int n = 0; n < windows.kCount; ++n) {
      largest = maximum(largest, divide(windows.peaks[n], windows.sums[n]));
    }
  }
  return Sampler::precision(largest);
}

// Fills the table for the result's indices from `begin` on.
template <class Sampler> void fill_weights(const WeightTable table, const Axis& axis, i32 begin) {
  const Sampler sampler(axis);
  const i32 precision = table.precision() = precision_of(sampler, axis.resized);
  for (i32 start = 0; start < table.count; start += Windows<Sampler>::kCount) {
    const Windows<Sampler> windows(sampler, axis.first + begin + start, axis.resized - 1);
    const int count = minimum(table.count - start, windows.kCount);
    for (int n = 0; n < count; ++n) {
      table.first(start + n) = windows.firsts[n], table.end(start + n) = windows.ends[n];
    }
    for (i32 tap = 0; tap < sampler.taps(); ++tap) {
      i32* const weights = &table.weight(start, tap);
      for (int n = 0; n < count; ++n) {
        weights[n] =
            Sampler::to_fixed(windows.raw_weight(sampler, n, tap), windows.sums[n], precision);
      }
    }
  }
}

}  // namespace gq
