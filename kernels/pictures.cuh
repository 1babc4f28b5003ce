// Images as decoders leave them, and where each goes in a batch. Pixels travel packed in a word,
// with a byte for each channel. A `Word` is an i32, or on the host a vector of them.
#pragma once
#include "arithmetic.cuh"

namespace gq {

template <class Word> GQ_FN Word channel_of(Word pixel, int channel) {
  return pixel >> 8 * channel & 255;
}

template <class Word> GQ_FN Word to_byte(Word value) { return clamp(value, Word{}, Word{} + 255); }

// The colours of a picture whose bytes are its channels.
struct StoredColours {
  static constexpr bool kIsYuv = false;
};

// The colours of video. The factors have 20 bits after the binary point: one for luma, and then one
// for U and one for V in each channel. Luma below kDarkest counts as kDarkest.
template <i32 kBlack, i32 kDarkest, i32 kLuma, i32... kChroma> struct YuvColours {
  static constexpr bool kIsYuv = true;

  template <class Word> static GQ_FN Word channel(int n, Word y, Word u, Word v) {
    constexpr i32 kFactors[] = {kChroma...};
    const Word luma = ((kDarkest ? maximum(y, Word{} + kDarkest) : y) - kBlack) * kLuma + (1 << 19);
    return (luma + kFactors[2 * n] * (u - 128) + kFactors[2 * n + 1] * (v - 128)) >> 20;
  }

  template <class Word> static GQ_FN Word pixel(Word y, Word u, Word v) {
    return to_byte(channel(0, y, u, v)) | to_byte(channel(1, y, u, v)) << 8 |
           to_byte(channel(2, y, u, v)) << 16;
  }
};

// A picture's address is a plain integer, so a GPU's compiler must be told that it is global.
GQ_FN u8 load(const u8* byte) {
#ifdef __CUDACC__
  return __ldg(byte);
#else
  return *byte;
#endif
}

// The rows or the columns of one image.
struct Axis {
  i64 stride, length;
  i64 resized;  // The length before any crop or padding.
  i64 first;    // The result's start in the resized image. It is negative if padding comes first.
  i64 size;     // The result's length.

  // The indices of the result that show the image. There is at least one.
  GQ_FN i32 begin() const { return maximum<i64>(-first, 0); }
  GQ_FN i32 end() const { return minimum(resized - first, size); }
  GQ_FN bool shows(i32 index) const { return u64(first + index) < u64(resized); }
};

// The U or the V of video, with one sample for each 2 x 2 pixels.
struct ChromaPlane {
  i64 offset;  // From the first luma.
  i64 row_stride, column_stride;
};

// Where one picture's result lies, in elements of the output.
struct Target {
  i64 start;
  i32 height, width;
};

// Strides alone describe every order of channels: BGR starts at its red and steps backwards, and
// grey repeats its one value.
struct Picture {
  i64 address;
  i64 lengths_before;  // The heights and widths of all earlier pictures, added up.
  i64 output;
  Axis rows, columns;
  i64 channel_stride;
  i64 is_vertical_first;
  ChromaPlane chroma[2];

  GQ_FN Target target() const { return {output, i32(rows.size), i32(columns.size)}; }

  GQ_FN const u8* at(i64 y, i64 x) const {
    return reinterpret_cast<const u8*>(address) + y * rows.stride + x * columns.stride;
  }

  GQ_FN const u8* chroma_at(int n, i64 y, i64 x) const {
    const auto [offset, row_stride, column_stride] = chroma[n];
    return at(0, 0) + offset + (y >> 1) * row_stride + (x >> 1) * column_stride;
  }

  template <int kChannels, class Colours> GQ_FN i32 pixel(i32 y, i32 x) const {
    const u8* const bytes = at(y, x);
    if constexpr (Colours::kIsYuv) {
      return Colours::template pixel<i32>(load(bytes), load(chroma_at(0, y, x)),
                                          load(chroma_at(1, y, x)));
    } else {
      i32 packed = 0;
      for (int n = 0; n < kChannels; ++n) packed |= load(bytes + n * channel_stride) << 8 * n;
      return packed;
    }
  }
};

// A result as a sequence of square patches, as vision transformers take it. Groups of `merge` x
// `merge` patches stay together, and a patch holds the same pixels once for each of its frames.
struct Patches {
  i64 side, merge, frames, elements;
  i64 channel_stride, frame_stride, row_stride, column_stride;  // Within a patch.
  // These are 2^32 / side and 2^32 / merge, rounded up, so that a multiplication can divide.
  u64 over_side, over_merge;

  GQ_FN i64 index(i32 width, u32 y, u32 x) const {
    const u32 down = y * over_side >> 32, across = x * over_side >> 32;
    const u32 group_down = down * over_merge >> 32, group_across = across * over_merge >> 32;
    const u32 m = merge, in_row = width * over_side >> 32;
    const u32 patch = (group_down * in_row + group_across * m + down - group_down * m) * m +
                      (across - group_across * m);
    return i64(patch) * i32(elements) + (y - down * u32(side)) * u32(row_stride) +
           (x - across * u32(side)) * u32(column_stride);
  }
};

enum class Arrangement { kInterleaved, kPlanar, kPatches };

// The job's input is a table with a Picture for each image, or else an array of images that are all
// like `stacked`.
struct ResizeBatch {
  i64 images, height, width;  // No picture's result is larger.
  i64 padding;  // A packed pixel. If it is negative, the padding is 0 after normalising.
  i64 is_list, image_stride, output_stride;
  Picture stacked;  // Its address counts from the start of the array.
  Patches patches;

  GQ_FN Picture picture(const void* input, i64 image) const {
    if (is_list) return static_cast<const Picture*>(input)[image];
    Picture one = stacked;
    one.address += reinterpret_cast<i64>(input) + image * image_stride;
    one.output = image * output_stride;
    return one;
  }

  template <class Output, class Scheme>
  GQ_FN Output padding_of(int channel, const Scheme& scheme) const {
    return narrow<Output>(padding < 0 ? scheme.quantized(0) : scheme(channel_of(padding, channel)));
  }
};

// The places of one picture's values in the output.
template <int kChannels, Arrangement kArrangement> struct Places {
  static constexpr bool kIsPlanar = kArrangement == Arrangement::kPlanar;
  static constexpr bool kHasPatches = kArrangement == Arrangement::kPatches;
  static constexpr bool kIsInterleaved = !kIsPlanar && !kHasPatches;
  const Target target;
  const Patches& patches;

  // The output index of a pixel's first channel, in the first frame.
  GQ_FN i64 index(i32 y, i32 x) const {
    if constexpr (kHasPatches) return target.start + patches.index(target.width, y, x);
    return target.start + (y * target.width + x) * column_stride();
  }

  GQ_FN i32 column_stride() const {
    return kHasPatches ? patches.column_stride : kIsPlanar ? 1 : kChannels;
  }

  GQ_FN i32 channel_stride() const {
    return kHasPatches ? patches.channel_stride : kIsPlanar ? target.height * target.width : 1;
  }

  // Calls store(place) for the first frame's place and for each of its copies.
  template <class Output, class Store> GQ_FN void in_each_frame(Output* place, Store store) const {
    store(place);
    for (i32 n = 1; kHasPatches && n < patches.frames; ++n) store(place + n * patches.frame_stride);
  }
};

}  // namespace gq
