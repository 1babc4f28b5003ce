// Reads a picture of any form as patches of 4 x 4 pixels, with four bytes of one channel in a word.
#pragma once
#include "../pictures.cuh"
#include "kernel.cuh"

namespace gq {

// Byte n of word k becomes byte k of word n.
GQ_FN void transpose_bytes(u32 (&words)[4]) {
  const u32 a = __byte_perm(words[0], words[1], 0x5140),
            b = __byte_perm(words[2], words[3], 0x5140);
  const u32 c = __byte_perm(words[0], words[1], 0x7362),
            d = __byte_perm(words[2], words[3], 0x7362);
  words[0] = __byte_perm(a, b, 0x5410), words[1] = __byte_perm(a, b, 0x7632);
  words[2] = __byte_perm(c, d, 0x5410), words[3] = __byte_perm(c, d, 0x7632);
}

// The usual forms are read in aligned words, which may hold bytes beside the patch, but none
// outside the picture. Any other form, and a patch at either end of the picture, goes byte by byte.
template <int kChannels, bool kIsNv12> class PatchReader {
 public:
  // For each channel, a word for each row. Pixels past the picture's edges are arbitrary.
  using Patch = u32[kChannels][4];

  GQ_FN explicit PatchReader(const Picture& picture) : picture_(picture) {
    const i64 step = picture.columns.stride, apart = picture.channel_stride;
    const bool is_packed = (step == 3 || step == 4) && step >= kChannels &&
                           (kChannels == 1 || apart == 1 || apart == -1);
    const bool is_usual = !kIsNv12 && (is_packed || step == 1) && picture.rows.stride >= 0;
    step_ = is_usual ? i32(step) : 0;
    is_reversed_ = is_usual && is_packed && apart < 0;
    lowest_ = picture.address - (is_reversed_ ? kChannels - 1 : 0);
    const i64 last_pixel =
        (picture.rows.length - 1) * picture.rows.stride + (picture.columns.length - 1) * step;
    last_start_ = last_pixel + (is_packed ? kChannels : 1) - 4 * (step + 1);
  }

  GQ_FN const Picture& picture() const { return picture_; }

  // The channel that `read` puts nth.
  GQ_FN int channel_at(int n) const { return is_reversed_ ? kChannels - 1 - n : n; }

  GQ_FN void read(i32 top, i32 left, Patch& patch) const {
    const i32 below = i32(picture_.rows.length) - 1 - top;
    i64 starts[4] = {top * picture_.rows.stride + left * step_};
#pragma unroll
    for (int n = 1; n < 4; ++n) starts[n] = starts[n - 1] + (n <= below ? picture_.rows.stride : 0);
    if (kIsNv12 || step_ == 0 || starts[0] < 3 || starts[3] > last_start_) {
      read_bytes(top, left, patch);
    } else if (step_ == 1) {
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
#pragma unroll
        for (int row = 0; row < 4; ++row) {
          u32 word[1];
          read_words(starts[row] + channel * picture_.channel_stride, word);
          patch[channel][row] = word[0];
        }
      }
    } else if (step_ == 3) {
      read_packed<3>(starts, patch);
    } else {
      read_packed<4>(starts, patch);
    }
  }

 private:
  template <int kCount> GQ_FN void read_words(i64 start, u32 (&words)[kCount]) const {
    const u64 address = lowest_ + start;
    const u32* const aligned = reinterpret_cast<const u32*>(address & ~3ULL);
    u32 loaded[kCount + 1];
#pragma unroll
    for (int n = 0; n <= kCount; ++n) loaded[n] = __ldg(aligned + n);
#pragma unroll
    for (int n = 0; n < kCount; ++n)
      words[n] = __funnelshift_r(loaded[n], loaded[n + 1], 8 * u32(address));
  }

  template <int kStep> GQ_FN void read_packed(const i64 (&starts)[4], Patch& patch) const {
    u32 rows[4][kStep];
#pragma unroll
    for (int row = 0; row < 4; ++row) read_words(starts[row], rows[row]);
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      u32(&words)[kStep] = rows[row];
      if constexpr (kStep == 4) {
        transpose_bytes(words);
      } else {                                                      // From RGBR GBRG BRGB.
        const u32 front = __byte_perm(words[0], words[1], 0x5241);  // GGBB
        const u32 back = __byte_perm(words[1], words[2], 0x6352);   // RRGG
        words[0] = __byte_perm(words[0], back, 0x5430);
        words[1] = __byte_perm(front, back, 0x7610);
        words[2] = __byte_perm(front, words[2], 0x7432);
      }
#pragma unroll
      for (int n = 0; n < kChannels && n < kStep; ++n) patch[n][row] = words[n];
    }
  }

  GQ_FN void read_bytes(i32 top, i32 left, Patch& patch) const {
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      u32 words[kChannels] = {};
#pragma unroll 1
      for (i32 x = left; x < left + 4; ++x) {
        const i32 pixel =
            picture_.pixel<kChannels, kIsNv12>(minimum(top + row, i32(picture_.rows.length) - 1),
                                               minimum(x, i32(picture_.columns.length) - 1));
#pragma unroll
        for (int n = 0; n < kChannels; ++n)
          words[n] = words[n] >> 8 | u32(channel_of(pixel, channel_at(n))) << 24;
      }
#pragma unroll
      for (int n = 0; n < kChannels; ++n) patch[n][row] = words[n];
    }
  }

  Picture picture_;
  i64 lowest_;      // The address of the first pixel's first byte.
  i64 last_start_;  // The furthest from that at which a row of a patch can be read in words.
  i32 step_;        // Between pixels, or 0 for an unusual form.
  bool is_reversed_;
};

}  // namespace gq
