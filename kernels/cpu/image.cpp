// Converts NHWC pixels with one scheme for each channel, into NHWC or NCHW.
#include "runs.h"
#include "tasks.h"

namespace gq {

template <class Job, int kChannels, bool kPlanar>
struct Image {
  using Output = typename Job::Output;
  Job jobs[kChannels];  // Alike but for their parameters.
  void* no_scratch;
  Workers workers;
  i64 pixels, task_size, plane;

  void run() const {
    typename Job::Scheme schemes[kChannels];
    for (int channel = 0; channel < kChannels; ++channel) schemes[channel] = jobs[channel].scheme(0);
    const auto convert = [schemes](int channel, f32 x) __attribute__((always_inline)) {
      return narrow<Output>(schemes[channel](x));
    };
    if constexpr (kSame<typename Job::Input, u8>) {
      Output table[kChannels][256];
      for (int channel = 0; channel < kChannels; ++channel) {
        for (int value = 0; value < 256; ++value) table[channel][value] = convert(channel, value);
      }
      share([&table](int channel, u8 x) { return table[channel][x]; });
    } else {
      share(convert);
    }
  }

  template <class Convert>
  GQ_FN void share(const Convert& convert) const {
    workers.for_each((pixels + task_size - 1) / task_size, [&](i64 task) {
      const i64 end = minimum((task + 1) * task_size, pixels);
      for (i64 first = task * task_size, count; first < end; first += count) {
        count = kPlanar ? minimum(end - first, plane - first % plane) : end - first;
        convert_pixels(first, count, convert);
      }
    });
  }

  template <class Convert>
  GQ_FN void convert_pixels(i64 first, i64 count, const Convert convert) const {
    const i64 channel_stride = kPlanar ? plane : 1, pixel_stride = kPlanar ? 1 : kChannels;
    const auto* const x = jobs[0].inputs[0] + first * kChannels;
    const i64 start = kPlanar ? first + first / plane * (kChannels - 1) * plane : first * kChannels;
    Output* const y = jobs[0].output_at(start);
    GQ_INDEPENDENT
    for (i64 pixel = 0; pixel < count; ++pixel) {
#pragma GCC unroll 4
      for (int channel = 0; channel < kChannels; ++channel) {
        y[pixel * pixel_stride + channel * channel_stride] =
            convert(channel, widen(x[pixel * kChannels + channel]));
      }
    }
  }
};

}  // namespace gq
