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
  ResizeBatch batch;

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
    i64 rows = minimum(vectors_for((batch.height + cuts - 1) / cuts) * kLanes, kMostRows);
    rows += (batch.patches.side - rows % batch.patches.side) % batch.patches.side;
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
    if constexpr (Result::kHasPatches) {
      // A patch is written whole, once its last row has come. A row alone would scatter.
      const i32 side = batch.patches.side;
      const Scratch held(vectors_for(i64(side) * stripe.width));
      i32* const pixels = reinterpret_cast<i32*>(held.get());
      return held && resize(picture, stripe, [&](i32 y, const void* row) {
               memcpy(pixels + y % side * stripe.width, row, stripe.width * sizeof(i32));
               if (y % side == side - 1) write_patches(convert, result, y + 1 - side, pixels);
             });
    } else {
      return resize(picture, stripe,
                    [&](i32 y, const void* row) { write_row(convert, result, y, stripe, row); });
    }
  }

  template <class Write>
  static bool resize(const Picture& picture, const Stripe stripe, const Write& write) {
    using Reader = RowReader<kChannels, Colours>;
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

  GQ_FN Output* output_at(const Result& result, int channel, i32 y, i32 x) const {
    return jobs[0].output_at(result.index(y, x) + channel * result.channel_stride());
  }

  GQ_FN void pad(const Converter& convert, const Result& result, i32 y, i32 begin, i32 end) const {
    for (int channel = 0; begin < end && channel < kChannels; ++channel) {
      Output *const row = output_at(result, channel, y, 0), value = convert.padding[channel];
      for (i32 x = begin; x < end; ++x) row[x * result.column_stride()] = value;
    }
  }

  __attribute__((noinline)) void write_row(const Converter& convert, const Result result, i32 y,
                                           const Stripe stripe, const void* row) const {
    const i32* const pixels = static_cast<const i32*>(row);
    for (int channel = 0; channel < kChannels; ++channel) {
      Output* const output = output_at(result, channel, y, stripe.left);
      if constexpr (kHasBytes) {
        look_up_channel(convert.table[channel], pixels, channel, output, result.column_stride(),
                        stripe.width);
      } else {
        const i32* const plane = pixels + channel * vectors_for(stripe.width) * kLanes;
        const auto scheme = convert.schemes[channel];
        GQ_INDEPENDENT
        for (i64 x = 0; x < stripe.width; ++x) {
          f32 value;
          memcpy(&value, plane + x, sizeof value);
          output[x * result.column_stride()] = narrow<Output>(scheme(value));
        }
      }
    }
  }

  // `pixels` holds the rows from `top` on. A result in patches has no padding.
  __attribute__((noinline)) void write_patches(const Converter& convert, const Result result,
                                               i32 top, const i32* pixels) const {
    const Patches patches = batch.patches;
    for (i32 x = 0, width = result.target.width; x < width; x += patches.side) {
      for (int channel = 0; channel < kChannels; ++channel) {
        Output* const first = output_at(result, channel, top, x);
        const u8* const bytes = reinterpret_cast<const u8*>(pixels + x) + channel;
        const auto fill = [&](Output* plane) {
          for (i32 y = 0; y < patches.side; ++y) {
            look_up(convert.table[channel], bytes + 4 * y * width, 4,
                    plane + y * patches.row_stride, patches.column_stride, patches.side);
          }
        };
        result.in_each_frame(first, [&](Output* plane) {
          if (plane == first || patches.column_stride > 1) return fill(plane);
          memcpy(plane, first, patches.side * patches.side * sizeof(Output));
        });
      }
    }
  }

  static GQ_FN void look_up_channel(const Output* table, const i32* pixels, int channel,
                                    Output* output, i32 stride, i32 count) {
    if (sizeof(Output) == 1 && stride == 1) {
      u8* const codes = reinterpret_cast<u8*>(output);
      GQ_INDEPENDENT
      for (i32 n = 0; n < count; ++n) codes[n] = channel_of(pixels[n], channel);
      return look_up_run(reinterpret_cast<const u8*>(table), codes, codes, count);
    }
    look_up(table, reinterpret_cast<const u8*>(pixels) + channel, 4, output, stride, count);
  }
};

}  // namespace gq
