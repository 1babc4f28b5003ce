// Resizes, crops or pads, and converts pictures of any sizes into one batch.
#include "channels.h"
#include "look_up.h"
#include "stripes.h"
#include "tasks.h"
#include "transposed.h"

namespace gq {

template <class Job, class Sampler, int kChannels, class Colours, Arrangement kArrangement>
struct Resize {
  using Output = typename Job::Output;
  using Result = Places<kChannels, kArrangement>;
  static constexpr bool kHasBytes = kSame<typename Job::Input, u8>;
  static constexpr i64 kMostRows = 256;  // Of a stripe, so that its scratch memory stays small.
  Job jobs[kChannels];
  bool* lacks_memory;
  Workers<Job> workers;
  PictureBatch batch;

  struct Converter : ChannelSchemes<Job, kChannels> {
    using ChannelSchemes<Job, kChannels>::ChannelSchemes;
    Output table[kChannels][256], padding[kChannels];
  };

  void run() const {
    Converter convert(jobs);
    if constexpr (kHasBytes) convert.tabulate(convert.table);
    for (int n = 0; n < kChannels; ++n) {
      convert.padding[n] = batch.padding_of<Output>(n, convert.schemes[n]);
    }
    // Whole images, if there are enough: stripes repeat the rows where they meet, and the weights.
    const i64 cuts = batch.images < 4 * workers.threads ? workers.threads : 1;
    const i64 rows = minimum(vectors_for((batch.height + cuts - 1) / cuts) * kLanes, kMostRows);
    const i64 stripes = (batch.height + rows - 1) / rows;
    workers.for_each(batch.images * stripes, [&](i64 task) {
      const Picture picture = batch.picture(jobs[0].inputs[0], task / stripes);
      const i64 top = task % stripes * rows;
      if (!make_rows(convert, picture, top, minimum(top + rows, picture.rows.size))) {
        __atomic_store_n(lacks_memory, true, __ATOMIC_RELAXED);
      }
    });
  }

  bool make_rows(const Converter& convert, const Picture& picture, i32 top, i32 bottom) const {
    const Result result{picture.target(), batch.patches};
    const i32 left = picture.columns.begin(), right = picture.columns.end();
    for (i32 y = top; y < bottom; ++y) {
      pad(convert, result, y, 0, picture.rows.shows(y) ? left : right);
      pad(convert, result, y, right, picture.columns.size);
    }
    top = maximum(top, picture.rows.begin());
    const Stripe stripe{top, minimum(picture.rows.end(), bottom) - top, left, right - left};
    if (stripe.height <= 0) return true;

    using Reader = RowReader<kChannels, Colours>;
    const auto write = [&](i32 y, const void* row) { write_row(convert, result, y, stripe, row); };
    if constexpr (kHasBytes) {
      if (picture.rows.length == picture.rows.resized &&
          picture.columns.length == picture.columns.resized) {
        return copy_stripe<Reader>(picture, stripe, write);
      }
    }
    if constexpr (Sampler::kMethod == Method::kArea) {
      if (Sampler::averages(picture)) {
        return average_stripe<Sampler, kChannels, Reader>(picture, stripe, write);
      }
    }
    if constexpr (Sampler::kMethod == Method::kAntialiased) {
      return filter_stripe<Sampler, kChannels, Reader>(picture, stripe, write);
    } else {
      return interpolate_stripe<Sampler, kChannels, Reader>(picture, stripe, write);
    }
  }

  // Calls fill(channel, output, x, count) for each run of a row's pixels that lie evenly spaced.
  template <class Fill>
  GQ_FN void for_each_run(const Result& result, i32 y, i32 begin, i32 end, Fill fill) const {
    const i32 side = batch.patches.side;
    for (i32 x = begin, next = Result::kHasPatches ? (x / side + 1) * side : end; x < end;
         x = next, next += side) {
      Output* const first = jobs[0].output_at(result.index(y, x));
      for (int channel = 0; channel < kChannels; ++channel) {
        result.in_each_frame(first + channel * result.channel_stride(), [&](Output* output) {
          fill(channel, output, x, minimum(next, end) - x);
        });
      }
    }
  }

  GQ_FN void pad(const Converter& convert, const Result& result, i32 y, i32 begin, i32 end) const {
    for_each_run(result, y, begin, end, [&](int channel, Output* output, i32, i32 count) {
      const Output value = convert.padding[channel];
      for (i32 n = 0; n < count; ++n) output[n * result.column_stride()] = value;
    });
  }

  __attribute__((noinline)) void write_row(const Converter& convert, const Result result, i32 y,
                                           const Stripe stripe, const void* row) const {
    const i32 stride = result.column_stride(), end = stripe.left + stripe.width;
    for_each_run(result, y, stripe.left, end, [&](int channel, Output* output, i32 x, i32 count) {
      const i32* const pixels = static_cast<const i32*>(row) + (x - stripe.left);
      if constexpr (kHasBytes) {
        look_up_channel(convert.table[channel], pixels, channel, output, stride, count);
      } else {
        const i32* const plane = pixels + channel * vectors_for(stripe.width) * kLanes;
        const auto scheme = convert.schemes[channel];
        GQ_INDEPENDENT
        for (i64 n = 0; n < count; ++n) {
          f32 value;
          memcpy(&value, plane + n, sizeof value);
          output[n * stride] = narrow<Output>(scheme(value));
        }
      }
    });
  }

  static GQ_FN void look_up_channel(const Output* table, const i32* pixels, int channel,
                                    Output* output, i32 stride, i32 count) {
    if (sizeof(Output) == 1 && stride == 1 && !Result::kHasPatches) {
      u8* const codes = reinterpret_cast<u8*>(output);
      GQ_INDEPENDENT
      for (i32 n = 0; n < count; ++n) codes[n] = channel_of(pixels[n], channel);
      return look_up_run(reinterpret_cast<const u8*>(table), codes, codes, count);
    }
    look_up(table, reinterpret_cast<const u8*>(pixels) + channel, 4, output, stride, count);
  }
};

}  // namespace gq
