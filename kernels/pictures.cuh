// Images as decoders leave them, and where each goes in a batch. Pixels travel packed in a word,
// with a byte for each channel. A `Word` is an i32, or on the host a vector of them.
#pragma once
#include "arithmetic.cuh"

namespace gq {

template <class Word> GQ_FN Word channel_of(Word pixel, int channel) {
  return pixel >> 8 * channel & 255;
}

template <class Word> GQ_FN Word to_byte(Word value) { return clamp(value, Word{}, Word{} + 255); }

// BT.601 with limited range, in OpenCV's fixed point.
template <class Word> GQ_FN Word from_yuv(Word y, Word u, Word v) {
  const Word luma = maximum(y - 16, Word{}) * 1220542 + (1 << 19);
  u -= 128, v -= 128;
  const Word red = luma + 1673527 * v, green = luma - 852492 * v - 409993 * u;
  return to_byte(red >> 20) | to_byte(green >> 20) << 8 | to_byte((luma + 2116026 * u) >> 20) << 16;
}

// Of an address that is a plain number, a GPU's compiler cannot tell where it points.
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
  i64 first;    // Where the result starts in that. It is negative if padding comes first.

  // The indices of the result that show the image, out of `size`. There is at least one.
  GQ_FN i32 begin() const { return maximum<i64>(-first, 0); }
  GQ_FN i32 end(i32 size) const { return minimum<i64>(resized - first, size); }
  GQ_FN bool shows(i32 index) const { return u64(first + index) < u64(resized); }
};

// Strides alone describe every order of channels: BGR starts at its red and steps backwards, and
// grey repeats its one value.
struct Picture {
  i64 address;
  i64 lengths_before;  // The heights and widths of all earlier pictures, added up.
  Axis rows, columns;
  i64 channel_stride;
  i64 is_vertical_first;

  GQ_FN const u8* at(i64 y, i64 x) const {
    return reinterpret_cast<const u8*>(address) + y * rows.stride + x * columns.stride;
  }

  // In NV12 the rows of chroma follow those of luma, with a U and a V for each 2 x 2 pixels.
  GQ_FN const u8* chroma_at(i64 y, i64 x) const { return at(rows.length + (y >> 1), x & ~1); }

  template <int kChannels, bool kIsNv12> GQ_FN i32 pixel(i32 y, i32 x) const {
    const u8* const bytes = at(y, x);
    if constexpr (kIsNv12) {
      return from_yuv<i32>(load(bytes), load(chroma_at(y, x)),
                           load(chroma_at(y, x) + columns.stride));
    } else {
      i32 packed = 0;
      for (int n = 0; n < kChannels; ++n) packed |= load(bytes + n * channel_stride) << 8 * n;
      return packed;
    }
  }
};

// The job's input is a table of Pictures, or else an array of images that are all like `stacked`.
struct PictureBatch {
  i64 images, height, width, padding;
  i64 is_list, image_stride;
  Picture stacked;  // Its address counts from the start of the array.

  GQ_FN Picture picture(const void* input, i64 image) const {
    if (is_list) return static_cast<const Picture*>(input)[image];
    Picture one = stacked;
    one.address += reinterpret_cast<i64>(input) + image * image_stride;
    return one;
  }

  template <int kChannels, bool kPlanar>
  GQ_FN i64 output_index(i64 image, int channel, i64 y, i64 x) const {
    return kPlanar ? ((image * kChannels + channel) * height + y) * width + x
                   : ((image * height + y) * width + x) * kChannels + channel;
  }
};

}  // namespace gq
