// Reads rows of any picture as vectors of packed pixels.
#pragma once
#include "../pictures.cuh"
#include "shuffles.h"

namespace gq {

// Pixels that lie kStride bytes apart, each moved to a word of its own. kRepeats pixels in a row
// share their bytes. A byte shuffle stays within 16 bytes, so a shuffle of words comes first.
template <int kStride, bool kReversed = false, int kRepeats = 1> struct Spread {
  static constexpr int start(int group) { return 4 * group * kStride / kRepeats; }
  static constexpr int word(int n) { return start(n / 4) / 4 + n % 4; }
  static constexpr int byte(int n) {
    return n / 16 * 16 + start(n / 16) % 4 + n % 16 / 4 / kRepeats * kStride +
           (kReversed ? (6 - n % 4) % 4 : n % 4);
  }

  static GQ_FN Words load(const u8* bytes) {
    Words loaded;
    memcpy(&loaded, bytes, sizeof loaded);
    const WordBytes groups = WordBytes(shuffle<word>(loaded, loaded));
    return Words(shuffle<byte>(groups, groups));
  }
};

// Reads the columns from `first` to `end`. In a word, the bytes past the channels hold anything.
template <int kChannels, class Colours> class RowReader {
 public:
  RowReader(const Picture& picture, i32 first, i32 end)
      : first(first & ~1),  // Pairs of pixels share their chroma.
        vectors(vectors_for(end - this->first)),
        picture_(picture) {
    const i64 lowest = picture.rows.length - 1, right = picture.columns.length - 1;
    last_bytes_[0] = picture.at(picture.rows.stride > 0 ? lowest : 0, right) +
                     maximum<i64>(picture.channel_stride * (kChannels - 1), 0);
    for (int n = 0; Colours::kIsYuv && n < 2; ++n) {
      last_bytes_[1 + n] =
          picture.chroma_at(n, picture.chroma[n].row_stride > 0 ? lowest : 0, right);
    }
  }

  __attribute__((noinline)) void read(i32 y, Words* pixels) const {
    const i64 done = read_vectors(y, pixels);
    const i32 count = minimum<i64>(vectors * kLanes, picture_.columns.length - first);
    for (i32 n = done * kLanes; n < count; ++n) {
      pixels[n / kLanes][n % kLanes] = picture_.pixel<kChannels, Colours>(y, first + n);
    }
  }

  const i32 first;
  const i64 vectors;

 private:
  // Returns how many vectors it could read. That is none in an unusual layout, and it stops early
  // where a load would leave the picture or the row's last page.
  GQ_FN i64 read_vectors(i32 y, Words* pixels) const {
    const u8* const row = picture_.at(y, first);
    const i64 stride = picture_.columns.stride, between = picture_.channel_stride;
    // How far past `start` a load may begin. It may run on beyond the row, but neither past the
    // picture nor into another page, which a wide pitch may leave unmapped.
    const auto room_until = [&](const u8* start, const u8* row_end, int plane) {
      return i64(minimum(u64(row_end) | 4095, u64(last_bytes_[plane])) + 1 - u64(start) -
                 sizeof(Words));
    };
    const auto room_from = [&](const u8* start) {
      return room_until(start, start + (picture_.columns.length - 1 - first) * stride, 0);
    };
    const auto each = [&](i64 room, auto load) {
      const i64 step = stride * kLanes;
      const i64 count = room >= (vectors - 1) * step ? vectors : room < 0 ? 0 : room / step + 1;
      for (i64 n = 0; n < count; ++n) pixels[n] = load(n * step);
      return count;
    };
    const auto interleaved = [&](const u8* start, auto spread) {
      return each(room_from(start), [=](i64 at) { return spread.load(start + at); });
    };

    if constexpr (Colours::kIsYuv) {
      const u8 *const u = picture_.chroma_at(0, y, first), *const v =
                                                               picture_.chroma_at(1, y, first);
      const i64 step = picture_.chroma[0].column_stride;
      if (stride != 1 || step != picture_.chroma[1].column_stride) return 0;
      const auto room_in = [&](int n, const u8* start) {
        return room_until(start, picture_.chroma_at(n, y, picture_.columns.length - 1), 1 + n);
      };
      const auto with_chroma = [&](auto spread) {
        // Planar chroma advances half as fast as luma.
        const i64 room = minimum(room_in(0, u), room_in(1, v)) * (2 / step);
        return each(minimum(room_from(row), room), [=](i64 at) {
          const i64 along = at / 2 * step;
          return Colours::pixel(channel_of(Spread<1>::load(row + at), 0),
                                channel_of(spread.load(u + along), 0),
                                channel_of(spread.load(v + along), 0));
        });
      };
      if (step == 2) return with_chroma(Spread<2, false, 2>{});
      return step == 1 ? with_chroma(Spread<1, false, 2>{}) : 0;
    }
    if (stride == 1) {
      i64 room = room_from(row);
      for (int n = 1; n < kChannels; ++n) room = minimum(room, room_from(row + n * between));
      return each(room, [=](i64 at) {
        Words packed{};
        for (int n = 0; n < kChannels; ++n) {
          packed |= channel_of(Spread<1>::load(row + n * between + at), 0) << 8 * n;
        }
        return packed;
      });
    }
    if (between == 1 || kChannels == 1) {
      if (stride == 3) return interleaved(row, Spread<3>{});
      if (stride == 4) return interleaved(row, Spread<4>{});
    } else if (between == -1 && kChannels == 3) {
      if (stride == 3) return interleaved(row - 2, Spread<3, true>{});
      if (stride == 4) return interleaved(row - 2, Spread<4, true>{});
    }
    return 0;
  }

  const Picture picture_;
  // The last byte of the picture, or those of its luma and its two planes of chroma.
  const u8* last_bytes_[3];
};

}  // namespace gq
