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

GQ_FN u32 saturated_bytes(const i32 (&values)[4]) {
  u32 word = 0;
#ifdef __CUDACC_RTC__
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(values[3]), "r"(values[2]));
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(values[1]), "r"(values[0]));
#else
  for (int n = 0; n < 4; ++n) word |= u32(to_byte(values[n])) << 8 * n;
#endif
  return word;
}

// The words that begin at `first_byte` of `aligned`. The loads touch up to three bytes before
// them, and four after.
template <int kCount>
GQ_FN void read_words(const u32* aligned, u32 first_byte, u32 (&words)[kCount]) {
  u32 loaded[kCount + 1];
#pragma unroll
  for (int n = 0; n <= kCount; ++n) loaded[n] = __ldg(aligned + first_byte / 4 + n);
#pragma unroll
  for (int n = 0; n < kCount; ++n)
    words[n] = __funnelshift_r(loaded[n], loaded[n + 1], 8 * first_byte);
}

// A picture of a usual form: its pixels are packed or its channels lie in planes, its rows go
// forwards, and 32 bits reach all of it. Bytes are counted from the word that holds its first.
struct alignas(16) UsualForm {
  const u32* words;
  u32 first_byte, row_stride;
  u32 step;  // The bytes between pixels, or 0 if the form is not usual.
  u32 last_row, plane_stride, last_byte;  // `last_byte` is that of the first plane.
  bool is_reversed;                       // As in BGR.

  template <int kChannels> static GQ_FN UsualForm of(const Picture& picture) {
    const i64 step = picture.columns.stride, apart = picture.channel_stride;
    const i64 distance = apart < 0 ? -apart : apart;
    const i64 last_row = picture.rows.length - 1, row_stride = picture.rows.stride;
    const bool is_packed =
        (step == 3 || step == 4) && step >= kChannels && (kChannels == 1 || distance == 1);
    const i64 last_byte = last_row * row_stride + (picture.columns.length - 1) * step +
                          (is_packed ? kChannels - 1 : 0);
    const i64 others = (kChannels - 1) * distance;
    if (!(is_packed || step == 1) || row_stride < 0 || last_byte + others >= 1LL << 31) return {};
    const u64 lowest = picture.address - (apart < 0 ? others : 0);
    const u32 first = lowest % 4;
    return {reinterpret_cast<const u32*>(lowest - first),
            first,
            u32(row_stride),
            u32(step),
            u32(last_row),
            u32(distance),
            first + u32(last_byte),
            apart < 0};
  }

  GQ_FN u32 start_of(u32 y, u32 x) const { return y * row_stride + (x * step + first_byte); }

  // Whether read_words stays inside, for `count` words from each start between these two.
  GQ_FN bool holds(u32 first_start, u32 last_start, u32 count) const {
    return step != 0 && first_start >= first_byte + 3 && last_start + 4 * count + 3 <= last_byte;
  }
};

// The usual forms are read in aligned words, which may hold bytes beside the patch, but none
// outside the picture. Any other form, and a patch at either end of the picture, goes byte by byte.
template <int kChannels, class Colours> class PatchReader {
 public:
  // For each channel, a word for each row. Pixels past the picture's edges are arbitrary.
  using Patch = u32[kChannels][4];

  GQ_FN explicit PatchReader(const Picture& picture)
      : form_(UsualForm::of<Colours::kIsYuv ? 1 : kChannels>(picture)), picture_(picture) {}

  GQ_FN const Picture& picture() const { return picture_; }

  // Puts the channels in the result's order, since `read` gives them as they lie in memory.
  GQ_FN void restore_order(u32 (&channels)[kChannels]) const {
#pragma unroll
    for (int n = 0; n < kChannels / 2; ++n) {
      const u32 front = channels[n], back = channels[kChannels - 1 - n];
      if (form_.is_reversed) channels[n] = back, channels[kChannels - 1 - n] = front;
    }
  }

  GQ_FN void read(i32 top, i32 left, Patch& patch) const {
    const UsualForm form = form_;
    u32 starts[4];
#pragma unroll
    for (int n = 0; n < 4; ++n)
      starts[n] = form.start_of(minimum<u32>(top + n, form.last_row), left);
    if (!form.holds(starts[0], starts[3], form.step) || (Colours::kIsYuv && form.step != 1)) {
      read_bytes(top, left, patch);
    } else if constexpr (Colours::kIsYuv) {
      read_yuv(form, starts, top, left, patch);
    } else if (form.step == 3) {
      read_packed<3>(form, starts, patch);
    } else if (form.step == 4) {
      read_packed<4>(form, starts, patch);
    } else {
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
#pragma unroll
        for (int row = 0; row < 4; ++row) {
          u32 word[1];
          read_words(form.words, starts[row] + channel * form.plane_stride, word);
          patch[channel][row] = word[0];
        }
      }
    }
  }

 private:
  template <int kStep>
  static GQ_FN void read_packed(const UsualForm& form, const u32 (&starts)[4], Patch& patch) {
    u32 rows[4][kStep];
#pragma unroll
    for (int row = 0; row < 4; ++row) read_words(form.words, starts[row], rows[row]);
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

  // Luma comes in words, and each sample of chroma is read once for its four pixels.
  GQ_FN void read_yuv(const UsualForm& form, const u32 (&starts)[4], i32 top, i32 left,
                      Patch& patch) const {
    i32 chroma[4][2];
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const i32 y = minimum(top + n / 4 * 2, i32(form.last_row));
      const i32 x = minimum(left + (n & 2), i32(picture_.columns.length) - 1);
      chroma[n / 2][n % 2] = load(picture_.chroma_at(n % 2, y, x));
    }
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      u32 luma[1];
      read_words(form.words, starts[row], luma);
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
        i32 values[4];
#pragma unroll
        for (int n = 0; n < 4; ++n) {
          const auto [u, v] = chroma[row / 2 * 2 + n / 2];
          values[n] = Colours::channel(channel, channel_of(i32(luma[0]), n), u, v);
        }
        patch[channel][row] = saturated_bytes(values);
      }
    }
  }

  GQ_FN void read_bytes(i32 top, i32 left, Patch& patch) const {
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      u32 words[kChannels] = {};
#pragma unroll 1
      for (i32 x = left; x < left + 4; ++x) {
        const i32 pixel =
            picture_.pixel<kChannels, Colours>(minimum(top + row, i32(picture_.rows.length) - 1),
                                               minimum(x, i32(picture_.columns.length) - 1));
#pragma unroll
        for (int n = 0; n < kChannels; ++n) {
          words[n] = words[n] >> 8 | u32(channel_of(pixel, n)) << 24;
        }
      }
      restore_order(words);  // The swap is its own inverse, so this gives the order in memory.
#pragma unroll
      for (int n = 0; n < kChannels; ++n) patch[n][row] = words[n];
    }
  }

  UsualForm form_;
  Picture picture_;
};

}  // namespace gq
