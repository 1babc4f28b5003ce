// Converts NHWC pixels with one scheme for each channel, into NHWC or NCHW.
#include "channels.h"
#include "look_up.h"
#include "tasks.h"
#include "transposed.h"

namespace gq {

template <class Job, int kChannels, bool kPlanar> struct Image {
  using Output = typename Job::Output;
  static constexpr int kPixelStride = kPlanar ? 1 : kChannels;  // In the output.
  static constexpr int kStretch = 1024;                         // In pixels.
  Job jobs[kChannels];  // The jobs differ only in their parameters.
  void* no_scratch;
  Workers<Job> workers;
  i64 pixels, task_size, plane;

  void run() const {
    const ChannelSchemes<Job, kChannels> convert(jobs);
    if constexpr (kSame<typename Job::Input, u8>) {
      Output table[kChannels][256];
      convert.tabulate(table);
      share([&](const u8* x, Output* y, i64 count) {
        if constexpr (GQ_SHUFFLES_BYTES && sizeof(Output) == 1) {
          look_up_bytes(table, x, reinterpret_cast<u8*>(y), count);
        } else {
          for (int channel = 0; channel < kChannels; ++channel) {
            look_up(table[channel], x + channel, kChannels, y + channel * channel_stride(),
                    kPixelStride, count);
          }
        }
      });
    } else {
      share([convert, stride = channel_stride()](const auto* x, Output* y, i64 count) {
        GQ_INDEPENDENT
        for (i64 pixel = 0; pixel < count; ++pixel) {
#pragma GCC unroll 4
          for (int channel = 0; channel < kChannels; ++channel) {
            y[pixel * kPixelStride + channel * stride] =
                convert(channel, widen(x[pixel * kChannels + channel]));
          }
        }
      });
    }
  }

  // Vectors can look up consecutive bytes in one table, so each channel is first put on its own.
  GQ_FN void look_up_bytes(const Output (&tables)[kChannels][256], const u8* x, u8* y,
                           i64 count) const {
    alignas(kLine) u8 planes[kChannels][kStretch];
    for (i64 n = 0; kStreams<Job> && n < count * kChannels; n += kLine)
      prefetch<1>(x + n, kNearAhead);
    for (i64 pixel = 0; pixel < count; ++pixel) {
      for (int n = 0; n < kChannels; ++n) planes[n][pixel] = x[pixel * kChannels + n];
    }
    for (int n = 0; n < kChannels; ++n) {
      const u8* const table = reinterpret_cast<const u8*>(tables[n]);
      const auto fill = [&](u8* to, i64 begin, i64 length) {
        look_up_run(table, planes[n] + begin, to, length);
      };
      if constexpr (kPlanar) write_bytes<kStreams<Job>>(y + n * plane, count, fill);
      else fill(planes[n], 0, count);
    }
    if constexpr (!kPlanar) {
      alignas(kLine) u8 pixels[kStretch * kChannels];
      u8* const target = kStreams<Job> ? pixels : y;
      for (i64 pixel = 0; pixel < count; ++pixel) {
        for (int n = 0; n < kChannels; ++n) target[pixel * kChannels + n] = planes[n][pixel];
      }
      if constexpr (kStreams<Job>) {
        write_bytes<true>(y, count * kChannels, [&](u8* to, i64 begin, i64 length) {
          memcpy(to, pixels + begin, length);
        });
      }
    }
  }

  GQ_FN i64 channel_stride() const { return kPlanar ? plane : 1; }

  // Calls convert_pixels(input, output, count) on stretches that fit the L1 cache and one image.
  template <class Convert> GQ_FN void share(const Convert& convert_pixels) const {
    workers.for_each((pixels + task_size - 1) / task_size, [&](i64 task) {
      const i64 end = minimum((task + 1) * task_size, pixels);
      for (i64 first = task * task_size, count; first < end; first += count) {
        count = minimum<i64>(minimum(end - first, kPlanar ? plane - first % plane : end), kStretch);
        const i64 start =
            kPlanar ? first + first / plane * (kChannels - 1) * plane : first * kChannels;
        convert_pixels(jobs[0].inputs[0] + first * kChannels, jobs[0].output_at(start), count);
      }
    });
  }
};

}  // namespace gq
