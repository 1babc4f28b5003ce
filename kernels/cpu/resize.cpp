// Resizes, crops or pads, and converts pictures of any sizes into one batch.
#include "channels.h"
#include "look_up.h"
#include "stripes.h"
#include "tasks.h"
#include "transposed.h"

namespace gq {

template <class Job, class Sampler, int kChannels, bool kIsNv12, bool kPlanar> struct Resize {
  using Output = typename Job::Output;
  static constexpr bool kHasBytes = kSame<typename Job::Input, u8>;
  static constexpr int kPixelStride = kPlanar ? 1 : kChannels;  // In the output.
  static constexpr i64 kMostRows = 256;  // Of a stripe, so that its scratch memory stays small.
  Job jobs[kChannels];
  bool* lacks_memory;
  Workers<Job> workers;
  PictureBatch batch;

  struct Converter : ChannelSchemes<Job, kChannels> {
    using ChannelSchemes<Job, kChannels>::ChannelSchemes;
    Output table[kChannels][256];
  };

  void run() const {
    Converter convert(jobs);
    if constexpr (kHasBytes) convert.tabulate(convert.table);
    // Whole images, if there are enough: stripes repeat the rows where they meet, and the weights.
    const i64 cuts = batch.images < 4 * workers.threads ? workers.threads : 1;
    const i64 rows = minimum(vectors_for((batch.height + cuts - 1) / cuts) * kLanes, kMostRows);
    const i64 stripes = (batch.height + rows - 1) / rows;
    workers.for_each(batch.images * stripes, [&](i64 task) {
      const i64 top = task % stripes * rows;
      if (!make_rows(convert, task / stripes, top, minimum(top + rows, batch.height))) {
        __atomic_store_n(lacks_memory, true, __ATOMIC_RELAXED);
      }
    });
  }

  bool make_rows(const Converter& convert, i64 image, i32 top, i32 bottom) const {
    const Picture picture = batch.picture(jobs[0].inputs[0], image);
    const i32 left = picture.columns.begin(), right = picture.columns.end(batch.width);
    for (i32 y = top; y < bottom; ++y) {
      const bool shows = picture.rows.shows(y);
      pad(convert, image, y, 0, shows ? left : right), pad(convert, image, y, right, batch.width);
    }
    top = maximum(top, picture.rows.begin());
    const Stripe stripe{top, picture.rows.end(bottom) - top, left, right - left};
    if (stripe.height <= 0) return true;

    using Reader = RowReader<kChannels, kIsNv12>;
    const auto write = [&](i32 y, const void* row) { write_row(convert, image, y, stripe, row); };
    if constexpr (kHasBytes) {
      if (picture.rows.length == picture.rows.resized &&
          picture.columns.length == picture.columns.resized) {
        return copy_stripe<Reader>(picture, stripe, write);
      }
    }
    if constexpr (Sampler::kIsAntialiased) {
      return filter_stripe<Sampler, kChannels, Reader>(picture, stripe, write);
    } else {
      return interpolate_stripe<Sampler, kChannels, Reader>(picture, stripe, write);
    }
  }

  GQ_FN Output* output_at(i64 image, int channel, i32 y, i32 x) const {
    return jobs[0].output_at(batch.output_index<kChannels, kPlanar>(image, channel, y, x));
  }

  GQ_FN void pad(const Converter& convert, i64 image, i32 y, i32 begin, i32 end) const {
    for (int channel = 0; begin < end && channel < kChannels; ++channel) {
      Output *const row = output_at(image, channel, y, 0), value = convert(channel, batch.padding);
      for (i32 x = begin; x < end; ++x) row[x * kPixelStride] = value;
    }
  }

  __attribute__((noinline)) void write_row(const Converter& convert, i64 image, i32 y,
                                           const Stripe stripe, const void* row) const {
    for (int channel = 0; channel < kChannels; ++channel) {
      Output* const output = output_at(image, channel, y, stripe.left);
      if constexpr (kHasBytes && kPixelStride == 1 && sizeof(Output) == 1) {
        u8* const codes = reinterpret_cast<u8*>(output);
        const i32* const pixels = static_cast<const i32*>(row);
        GQ_INDEPENDENT
        for (i32 x = 0; x < stripe.width; ++x) codes[x] = channel_of(pixels[x], channel);
        look_up_run(reinterpret_cast<const u8*>(convert.table[channel]), codes, codes,
                    stripe.width);
      } else if constexpr (kHasBytes) {
        look_up<4, kPixelStride>(convert.table[channel], static_cast<const u8*>(row) + channel,
                                 output, stripe.width);
      } else {
        const u8* const plane =
            static_cast<const u8*>(row) + channel * vectors_for(stripe.width) * sizeof(Words);
        const auto scheme = convert.schemes[channel];
        GQ_INDEPENDENT
        for (i64 x = 0; x < stripe.width; ++x) {
          f32 value;
          memcpy(&value, plane + x * sizeof value, sizeof value);
          output[x * kPixelStride] = narrow<Output>(scheme(value));
        }
      }
    }
  }
};

}  // namespace gq
