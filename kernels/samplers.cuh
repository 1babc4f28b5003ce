// Each library's arithmetic of resizing, to the bit. Indices here count in the resized image.
#pragma once
#include "pictures.cuh"

namespace gq {

struct Bilinear {
  static constexpr f64 kRadius = 1;

  static GQ_FN f64 at(f64 distance) { return distance < 1 ? 1 - distance : 0; }
};

struct Bicubic {
  static constexpr f64 kRadius = 2;

  static GQ_FN f64 at(f64 t) {
    const f64 near = (1.5 * t - 2.5) * t * t + 1, far = -0.5 * (((t - 5) * t + 8) * t - 4);
    return t < 1 ? near : t < 2 ? far : 0;
  }
};

// The source indices from `first` to `end` that make one index of the result.
struct Window {
  f64 centre;
  i32 first, end;
};

// Pillow's resampling, which widens its filter when it shrinks. It makes two passes, and rounds to
// bytes after each. torchvision's is the same, but for weights that must fit 16 bits.
template <class Filter, bool kIsShort> class Antialiased {
 public:
  static constexpr bool kIsAntialiased = true, kHasShortWeights = kIsShort;
  static constexpr f64 kRadius = Filter::kRadius;

  GQ_FN explicit Antialiased(const Axis& axis)
      : length_(axis.length),
        step_(divide(f64(axis.length), f64(axis.resized))),
        reach_(kRadius * maximum(step_, 1.0)),
        narrowing_(divide(1.0, maximum(step_, 1.0))) {}

  // No window is longer.
  GQ_FN i32 taps() const { return i32(2 * reach_) + 2; }

  GQ_FN Window window(i32 index) const {
    const f64 centre = (index + 0.5) * step_;
    return {centre, maximum(i32(centre - reach_ + 0.5), 0),
            minimum(i32(centre + reach_ + 0.5), length_)};
  }

  // Before the weights of the window are scaled to add up to 1.
  GQ_FN f64 raw_weight(const Window& window, i32 source) const {
    const f64 weight = Filter::at(absolute((source - window.centre + 0.5) * narrowing_));
    return source < window.end ? weight : 0;
  }

  // Whether the precision depends on every weight of the axis, even those that a crop drops. When
  // enlarging it does not, since the first weight is always the largest that can matter: 1 or more.
  GQ_FN bool needs_largest_weight() const { return kHasShortWeights && step_ > 1; }

  // The bits of a weight after the binary point.
  static GQ_FN i32 precision(f64 largest_weight = 1) {
    i32 bits = kHasShortWeights ? 0 : 22;
    while (bits < 22 && i32(0.5 + largest_weight * (2 << bits)) < 1 << 15) ++bits;
    return bits;
  }

  static GQ_FN i32 to_fixed(f64 raw_weight, f64 sum, i32 precision) {
    const f64 scaled = divide(raw_weight, sum) * (1 << precision);
    return i32(scaled + (scaled < 0 ? -0.5 : 0.5));
  }

 private:
  i32 length_;
  f64 step_, reach_, narrowing_;
};

// The two source indices around one index of the result.
template <class Weight> struct Neighbours {
  i32 low, high;
  Weight weights[2];
};

// INTER_LINEAR on bytes, with weights of 11 bits.
class OpenCvBilinear {
 public:
  static constexpr bool kIsAntialiased = false;
  using Value = i32;

  GQ_FN OpenCvBilinear(const Axis& axis, bool is_horizontal)
      : step_(divide(1.0, divide(f64(axis.resized), f64(axis.length)))),
        last_(axis.length - 1),
        is_horizontal_(is_horizontal) {}

  GQ_FN Neighbours<i32> neighbours(i32 index) const {
    const f32 position = f32((index + 0.5) * step_ - 0.5), whole = GQ_MATH(floorf)(position);
    const i32 low = i32(whole);
    // At the top and the bottom OpenCV keeps the fraction, and that shows in the rounding.
    const f32 fraction = is_horizontal_ && (low < 0 || low >= last_) ? 0 : position - whole;
    return {clamp(low, 0, last_),
            clamp(low + 1, 0, last_),
            {i32(round_even((1 - fraction) * 2048)), i32(round_even(fraction * 2048))}};
  }

  template <class V> static GQ_FN V across(V left, V right, const V (&weights)[2]) {
    return (left * weights[0] + right * weights[1]) >> 4;
  }

  template <class V> static GQ_FN V down(V top, V bottom, const V (&weights)[2]) {
    return ((top * weights[0] >> 16) + (bottom * weights[1] >> 16) + 2) >> 2;
  }

 private:
  f64 step_;
  i32 last_;
  bool is_horizontal_;
};

// tf.image.resize, which never rounds to bytes. It uses only the second weight.
class TensorFlowBilinear {
 public:
  static constexpr bool kIsAntialiased = false;
  using Value = f32;

  GQ_FN TensorFlowBilinear(const Axis& axis, bool)
      : step_(divide(f32(axis.length), f32(axis.resized))), last_(axis.length - 1) {}

  GQ_FN Neighbours<f32> neighbours(i32 index) const {
    const f32 position = (f32(index) + 0.5f) * step_ - 0.5f, whole = GQ_MATH(floorf)(position);
    const i32 low = i32(whole);
    return {clamp(low, 0, last_), clamp(low + (position > whole), 0, last_), {0, position - whole}};
  }

  template <class V> static GQ_FN V across(V left, V right, const V (&weights)[2]) {
    return left + (right - left) * weights[1];
  }

  template <class V> static GQ_FN V down(V top, V bottom, const V (&weights)[2]) {
    return across(top, bottom, weights);
  }

 private:
  f32 step_;
  i32 last_;
};

}  // namespace gq
