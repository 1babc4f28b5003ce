// Each library's arithmetic of resizing, to the bit. Indices here count in the resized image.
#pragma once
#include "pictures.cuh"

namespace gq {

// The shape of each filter. Its radius comes from its row in gpuquant/core/pictures.py.

struct Bilinear {
  static GQ_FN f64 at(f64 distance) { return distance < 1 ? 1 - distance : 0; }
};

struct Bicubic {
  static GQ_FN f64 at(f64 t) {
    const f64 near = (1.5 * t - 2.5) * t * t + 1, far = -0.5 * (((t - 5) * t + 8) * t - 4);
    return t < 1 ? near : t < 2 ? far : 0;
  }
};

// sinc(t) sinc(t / 3). The sine of the triple angle follows from the other, whose series is written
// out: it then vectorises, and every backend gives the same bits.
struct Lanczos {
  static GQ_FN f64 at(f64 t) {
    constexpr f64 kThirdOfPi = 1.0471975511965976, kFourThirds = 1.3333333333333333;
    const f64 angle = t * kThirdOfPi, square = angle * angle;
    // Horner's rule, in whole coefficients that are scaled at the end. The rest is below 2^-60.
    f64 sum = 1, scale = 1;
    for (int term = 14; term > 0; --term) {
      scale *= 2 * term * (2 * term + 1);
      sum = scale - square * sum;
    }
    const f64 sinc = divide(sum, scale);
    return t < 3 ? sinc * sinc * (1 - kFourThirds * square * sinc * sinc) : 0;
  }
};

enum class Method { kAntialiased, kBilinear, kNearest, kArea };

// The source indices from `first` to `end` that make one index of the result.
struct Window {
  f64 centre;
  i32 first, end;
};

// Pillow's resampling, which widens its filter when it shrinks. It makes two passes, and rounds to
// bytes after each. torchvision's is the same, but for weights that must fit 16 bits.
template <class Filter, int kRadius, bool kIsShort> class Antialiased {
 public:
  static constexpr Method kMethod = Method::kAntialiased;
  static constexpr bool kHasShortWeights = kIsShort;

  GQ_FN explicit Antialiased(const Axis& axis)
      : length_(axis.length),
        step_(divide(f64(axis.length), f64(axis.resized))),
        reach_(kRadius * maximum(step_, 1.0)),
        narrowing_(divide(1.0, maximum(step_, 1.0))) {}

  // An upper bound on the length of a window.
  GQ_FN i32 taps() const { return i32(2 * reach_) + 2; }

  GQ_FN Window window(i32 index) const {
    const f64 centre = (index + 0.5) * step_;
    return {centre, maximum(i32(centre - reach_ + 0.5), 0),
            minimum(i32(centre + reach_ + 0.5), length_)};
  }

  // A source index's weight, before those of the window are scaled to add up to 1.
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
  static constexpr Method kMethod = Method::kBilinear;
  using Value = i32;

  GQ_FN OpenCvBilinear(const Picture&, const Axis& axis, bool is_horizontal)
      : step_(divide(1.0, divide(f64(axis.resized), f64(axis.length)))),
        last_(axis.length - 1),
        is_horizontal_(is_horizontal) {}

  GQ_FN Neighbours<i32> neighbours(i32 index) const {
    const f32 position = f32((index + 0.5) * step_ - 0.5), whole = GQ_MATH(floorf)(position);
    return after(i32(whole), position - whole);
  }

  template <class V> static GQ_FN V across(V left, V right, const V (&weights)[2]) {
    return (left * weights[0] + right * weights[1]) >> 4;
  }

  template <class V> static GQ_FN V down(V top, V bottom, const V (&weights)[2]) {
    return ((top * weights[0] >> 16) + (bottom * weights[1] >> 16) + 2) >> 2;
  }

 protected:
  GQ_FN Neighbours<i32> after(i32 low, f32 fraction) const {
    // At the top and the bottom OpenCV keeps the fraction, and that shows in the rounding.
    if (is_horizontal_ && (low < 0 || low >= last_)) fraction = 0;
    return {clamp(low, 0, last_),
            clamp(low + 1, 0, last_),
            {i32(round_even((1 - fraction) * 2048)), i32(round_even(fraction * 2048))}};
  }

  f64 step_;
  i32 last_;
  bool is_horizontal_;
};

// The source indices that one index of the result covers. The first and the last may count less.
struct Cell {
  i32 first, end;
  f32 head, body, tail;

  GQ_FN f32 weight(i32 at) const { return at == first ? head : at == end - 1 ? tail : body; }
};

// If both axes shrink by whole numbers, OpenCV adds integers and scales only their sum.
struct WholeCells {
  f32 share = 0;  // One pixel's share of a cell, or 0 if the cells are not whole.
  bool are_2_by_2 = false;
};

// INTER_AREA. It averages only a picture that grows along neither axis. For any other, it
// interpolates where a pixel of the result straddles two of the source.
class OpenCvArea : public OpenCvBilinear {
 public:
  static constexpr Method kMethod = Method::kArea;

  GQ_FN OpenCvArea(const Picture& picture, const Axis& axis, bool is_horizontal)
      : OpenCvBilinear(picture, axis, is_horizontal),
        growth_(divide(f64(axis.resized), f64(axis.length))) {}

  static GQ_FN bool averages(const Picture& picture) {
    return picture.rows.resized <= picture.rows.length &&
           picture.columns.resized <= picture.columns.length;
  }

  GQ_FN Neighbours<i32> neighbours(i32 index) const {
    const i32 low = i32(index * step_);
    const f32 past = f32((index + 1) - (low + 1) * growth_);
    return after(low, past <= 0 ? 0 : past - GQ_MATH(floorf)(past));
  }

  static GQ_FN WholeCells whole_cells(const Picture& picture) {
    const i32 down = OpenCvArea(picture, picture.rows, false).whole_step();
    const i32 across = OpenCvArea(picture, picture.columns, true).whole_step();
    return {down && across ? divide(1.f, f32(down) * across) : 0, down == 2 && across == 2};
  }

  GQ_FN Cell cell(i32 index, WholeCells whole) const {
    if (whole.share) return {index * whole_step(), (index + 1) * whole_step(), 1, 1, 1};
    const f64 from = index * step_, to = from + step_, width = minimum(step_, last_ + 1 - from);
    const i32 end = minimum(i32(to), last_), first = minimum(i32(from) + (i32(from) < from), end);
    const bool has_head = first - from > 1e-3, has_tail = to - end > 1e-3;
    const f32 body = f32(divide(1.0, width));
    const f32 tail = has_tail ? f32(divide(minimum(minimum(to - end, 1.0), width), width)) : body;
    const f32 head = has_head ? f32(divide(first - from, width)) : first < end ? body : tail;
    return {first - has_head, end + has_tail, head, body, tail};
  }

 private:
  // The source indices in each cell if that is a whole number, and else 0.
  GQ_FN i32 whole_step() const {
    return absolute(step_ - round_even(step_)) < 0x1p-52 ? i32(round_even(step_)) : 0;
  }

  f64 growth_;
};

template <class To, class From> GQ_FN To convert_lanes(From value) {
  if constexpr (sizeof value == 4) return To(value);
#ifndef __CUDACC__
  else return __builtin_convertvector(value, To);
#endif
}

// One channel of a cell, added up from the weighted sums of its rows.
template <class Float, class Word> struct CellSum {
  Float weighted{};
  Word whole{};

  // Python refuses cells so large that the whole sum would overflow.
  GQ_FN void add(Float row, f32 weight) {
    weighted += row * weight, whole += convert_lanes<Word>(row);
  }

  GQ_FN Word mean(WholeCells cells) const {
    if (cells.are_2_by_2) return (whole + 2) >> 2;
    const Float mean = cells.share ? convert_lanes<Float>(whole) * cells.share : weighted;
    return to_byte(convert_lanes<Word>(mean + 0x1p23f - 0x1p23f));  // The sum rounds to even.
  }
};

// tf.image.resize, which never rounds to bytes. It uses only the second weight.
class TensorFlowBilinear {
 public:
  static constexpr Method kMethod = Method::kBilinear;
  using Value = f32;

  GQ_FN TensorFlowBilinear(const Picture&, const Axis& axis, bool)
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

// Each library finds the nearest pixel with roundings of its own.

struct OpenCvNearest {
  static GQ_FN f64 position(const Picture&, const Axis& axis, i32 index) {
    return index * divide(1.0, divide(f64(axis.resized), f64(axis.length)));
  }
};

// torch's "nearest-exact". It has one kernel for small results, and another that rounds elsewhere.
struct TorchNearest {
  static GQ_FN f64 position(const Picture& picture, const Axis& axis, i32 index) {
    const f64 centre = (index + 0.5) * divide(f32(axis.length), f32(axis.resized));
    const bool is_small = picture.rows.resized + picture.columns.resized <= 128;
    return is_small ? f32(centre) : f32(centre - 0.5) + 0.5f;
  }
};

// Pillow adds the step again and again, and the errors of those sums decide a centre that falls
// between two pixels. From one power of two to the next, all sums but the first add the same.
struct PillowNearest {
  static GQ_FN f64 position(const Picture&, const Axis& axis, i32 index) {
    const f64 step = divide(f64(axis.length), f64(axis.resized));
    f64 at = 0.5 * step;
    while (index > 0) {
      const f64 limit = 2 * bit_cast<f64>(bit_cast<u64>(at) & 0x7ffULL << 52);
      at += step, --index;
      const f64 added = (at + step) - at;
      if (at + 3 * step >= limit) continue;
      const i32 sums = i32(minimum(divide(limit - at, added) - 2, f64(index)));
      at += sums * added, index -= sums;
    }
    return at;
  }
};

template <class Rule> class Nearest {
 public:
  static constexpr Method kMethod = Method::kNearest;
  using Value = i32;

  GQ_FN Nearest(const Picture& picture, const Axis& axis, bool) : picture_(picture), axis_(axis) {}

  GQ_FN Neighbours<i32> neighbours(i32 index) const {
    const i32 at = minimum(i32(Rule::position(picture_, axis_, index)), i32(axis_.length) - 1);
    return {at, at, {1, 0}};
  }

  template <class V> static GQ_FN V across(V left, V, const V (&)[2]) { return left; }
  template <class V> static GQ_FN V down(V top, V, const V (&)[2]) { return top; }

 private:
  const Picture& picture_;
  const Axis& axis_;
};

}  // namespace gq
