// Resizes a stripe of one picture, row by row.
#pragma once
#include "row_reader.h"
#include "weights.h"

namespace gq {

// The indices of the result to compute. All show the picture.
struct Stripe {
  i32 top, height, left, width;
};

// Each function calls write(y, row) for every row, and returns false if it finds no memory. A row
// is packed pixels, or for floats one plane of whole vectors after another.

template <class Reader, class Write>
bool copy_stripe(const Picture& picture, const Stripe stripe, const Write& write) {
  const i32 first = picture.columns.first + stripe.left;
  const Reader reader(picture, first, first + stripe.width);
  const Scratch row(reader.vectors);
  for (i32 y = stripe.top; row && y < stripe.top + stripe.height; ++y) {
    reader.read(picture.rows.first + y, row.get());
    write(y, reinterpret_cast<const i32*>(row.get()) + (first - reader.first));
  }
  return bool(row);
}

// Computes one vector of results, in the horizontal or the vertical pass.
template <int kChannels>
GQ_FN Words filter_window(const Words* pixels, i64 pitch, const WeightTable table, i32 index) {
  WeightedSum<Words, kChannels> sum;
  for (i32 tap = 0, taps = table.end(index) - table.first(index); tap < taps; ++tap) {
    sum.add(pixels[tap * pitch], table.weight(index, tap));
  }
  return sum.pixel(table.precision());
}

// The horizontal pass. Neighbouring results need different pixels and weights, which suits no
// vector. So it transposes a band of kLanes rows: a vector is then one column of the band.
template <int kChannels> class BandFilter {
 public:
  // The odd pitch spreads the rows over the cache's sets.
  BandFilter(const WeightTable columns, i32 first, i64 vectors)
      : columns_(columns),
        first_(first),
        pitch_(vectors | 1),
        memory_((pitch_ + vectors) * kLanes) {}

  explicit operator bool() const { return bool(memory_); }
  Words* row(i32 n) const { return memory_.get() + n * pitch_; }

  void filter(Words* result, i64 result_pitch) const {
    Words* const band = row(kLanes);
    i64 ready = 0;
    for (i32 start = 0; start < columns_.count; start += kLanes) {
      Words filtered[kLanes];
      for (i32 x = start; x < minimum(start + kLanes, columns_.count); ++x) {
        for (; ready * kLanes < columns_.end(x) - first_; ++ready) {
          transpose(row(0) + ready, pitch_, band + ready * kLanes, 1);
        }
        filtered[x - start] =
            filter_window<kChannels>(band + (columns_.first(x) - first_), 1, columns_, x);
      }
      transpose(filtered, 1, result + start / kLanes, result_pitch);
    }
  }

 private:
  const WeightTable columns_;
  const i32 first_;
  const i64 pitch_;
  const Scratch memory_;
};

template <int kChannels, class Reader, class Write>
bool filter_across_first(const Reader& reader, const WeightTable rows, const WeightTable columns,
                         const Write& write) {
  const i32 first = rows.first(0), height = rows.end(rows.count - 1) - first;
  const i64 vectors = vectors_for(columns.count), pitch = vectors | 1;
  const BandFilter<kChannels> band(columns, reader.first, reader.vectors);
  const Scratch narrowed(vectors_for(height) * kLanes * pitch), row(vectors);
  if (!band || !narrowed || !row) return false;

  for (i32 y = 0, done = 0; y < rows.count; ++y) {
    const i32 begin = rows.first(y) - first, taps = rows.end(y) - rows.first(y);
    for (; done < begin + taps; done += kLanes) {
      for (i32 n = 0; n < minimum(kLanes, height - done); ++n)
        reader.read(first + done + n, band.row(n));
      band.filter(narrowed.get() + done * pitch, pitch);
    }
    for (i64 n = 0; n < vectors; ++n) {
      row.get()[n] = filter_window<kChannels>(narrowed.get() + begin * pitch + n, pitch, rows, y);
    }
    write(y, row.get());
  }
  return true;
}

template <int kChannels, class Reader, class Write>
bool filter_down_first(const Reader& reader, const WeightTable rows, const WeightTable columns,
                       const Write& write) {
  using Sum = WeightedSum<Words, kChannels>;
  const i64 wide = reader.vectors, pitch = vectors_for(columns.count) | 1;
  const BandFilter<kChannels> band(columns, reader.first, wide);
  const Scratch totals(wide * kChannels), result(kLanes * pitch);
  if (!band || !totals || !result) return false;

  Sum* const sums = reinterpret_cast<Sum*>(totals.get());
  for (i32 top = 0; top < rows.count; top += kLanes) {
    const i32 bottom = minimum(top + kLanes, rows.count), precision = rows.precision();
    for (i32 y = top; y < bottom; ++y) {
      Words* const row = band.row(y - top);
      for (i64 n = 0; n < wide; ++n) sums[n] = {};
      for (i32 at = rows.first(y); at < rows.end(y); ++at) {
        reader.read(at, row);
        const i32 weight = rows.weight(y, at - rows.first(y));
        for (i64 n = 0; n < wide; ++n) sums[n].add(row[n], weight);
      }
      for (i64 n = 0; n < wide; ++n) row[n] = sums[n].pixel(precision);
    }
    band.filter(result.get(), pitch);
    for (i32 y = top; y < bottom; ++y) write(y, result.get() + (y - top) * pitch);
  }
  return true;
}

template <class Sampler, int kChannels, class Reader, class Write>
bool filter_stripe(const Picture& picture, const Stripe stripe, const Write& write) {
  const i64 for_rows = WeightTable::room<Sampler>(picture.rows, stripe.height);
  const Scratch tables(
      vectors_for(for_rows + WeightTable::room<Sampler>(picture.columns, stripe.width)));
  if (!tables) return false;
  i32* const words = reinterpret_cast<i32*>(tables.get());
  const WeightTable rows{words, stripe.height}, columns{words + for_rows, stripe.width};
  fill_weights<Sampler>(rows, picture.rows, stripe.top);
  fill_weights<Sampler>(columns, picture.columns, stripe.left);

  const Reader reader(picture, columns.first(0), columns.end(stripe.width - 1));
  const auto in_stripe = [&](i32 y, const Words* row) { write(stripe.top + y, row); };
  return picture.is_vertical_first
             ? filter_down_first<kChannels>(reader, rows, columns, in_stripe)
             : filter_across_first<kChannels>(reader, rows, columns, in_stripe);
}

constexpr int even_words(int n) { return 2 * n; }
constexpr int odd_words(int n) { return 2 * n + 1; }

// With two taps, it is quicker to pick each pair of neighbours out of a row than to transpose.
template <class Sampler, int kChannels, class Reader, class Write>
bool interpolate_stripe(const Picture& picture, const Stripe stripe, const Write& write) {
  constexpr bool kIsFloat = kSame<typename Sampler::Value, f32>;
  constexpr bool kIsNearest = Sampler::kMethod == Method::kNearest;
  using Values = std::conditional_t<kIsFloat, Floats, Words>;
  struct Columns {
    Values weights[2];
    i32 lefts[kLanes];
  };
  const Sampler down(picture, picture.rows, false), across(picture, picture.columns, true);
  const i32 first = picture.columns.first + stripe.left, last = first + stripe.width - 1;
  const Reader reader(picture, across.neighbours(first).low, across.neighbours(last).high + 1);
  const i64 vectors = vectors_for(stripe.width);
  const Scratch table(3 * vectors), source(reader.vectors + 1), pairs(4 * vectors),
      row(kChannels * vectors);
  if (!table || !source || !pairs || !row) return false;

  Columns* const columns = reinterpret_cast<Columns*>(table.get());
  for (i32 x = 0; x < vectors * kLanes; ++x) {
    const auto [low, high, weights] = across.neighbours(minimum(first + x, last));
    Columns& own = columns[x / kLanes];
    own.lefts[x % kLanes] = low - reader.first;
    // At an edge both neighbours are one pixel, and the word after it must not count.
    own.weights[0][x % kLanes] = weights[0],
                       own.weights[1][x % kLanes] = low < high ? weights[1] : 0;
  }
  const auto pick = [&](i32 y, Words* picked) {
    reader.read(y, source.get());
    const i32* const pixels = reinterpret_cast<const i32*>(source.get());
    for (i64 n = 0; n < vectors; ++n) {
#pragma GCC unroll 16
      for (int lane = 0; lane < kLanes; ++lane) {
        memcpy(reinterpret_cast<u8*>(picked + 2 * n) + 8 * lane, pixels + columns[n].lefts[lane],
               8);
        asm volatile("");  // Scalar moves are quicker than a gather.
      }
    }
  };

  Words *above = pairs.get(), *below = above + 2 * vectors;
  for (i32 y = stripe.top, above_is = -1, below_is = -1; y < stripe.top + stripe.height; ++y) {
    const auto rows = down.neighbours(picture.rows.first + y);
    if (rows.low == below_is) std::swap(above, below), std::swap(above_is, below_is);
    if (rows.low != above_is) pick(above_is = rows.low, above);
    if (!kIsNearest && rows.high != below_is) pick(below_is = rows.high, below);
    const Values weights[] = {Values{} + rows.weights[0], Values{} + rows.weights[1]};
    for (i64 n = 0; n < vectors; ++n) {
      const auto mix = [&](const Words* picked, int channel) {
        const Words p = picked[2 * n], q = picked[2 * n + 1];
        const auto value = [=](Words pixel) {
          return __builtin_convertvector(channel_of(pixel, channel), Values);
        };
        return Sampler::across(value(shuffle<even_words>(p, q)), value(shuffle<odd_words>(p, q)),
                               columns[n].weights);
      };
      Values values[kChannels];
      for (int channel = 0; channel < kChannels; ++channel) {
        values[channel] =
            Sampler::down(mix(above, channel), mix(kIsNearest ? above : below, channel), weights);
      }
      Words packed{};
      for (int channel = 0; channel < kChannels; ++channel) {
        if constexpr (kIsFloat) row.get()[channel * vectors + n] = Words(values[channel]);
        else row.get()[n] = packed |= values[channel] << 8 * channel;
      }
    }
    write(y, row.get());
  }
  return true;
}

// The cells of a vector of results begin at different columns. A vector of pixels is loaded from
// each, and transposing those gives the first pixels of all cells, then the second, and so on.
template <class Sampler, int kChannels, class Reader, class Write>
bool average_stripe(const Picture& picture, const Stripe stripe, const Write& write) {
  const Sampler down(picture, picture.rows, false), across(picture, picture.columns, true);
  const WholeCells whole = Sampler::whole_cells(picture);
  const i32 first = picture.columns.first + stripe.left, last = first + stripe.width - 1;
  const Reader reader(picture, across.cell(first, whole).first, across.cell(last, whole).end);
  const i64 vectors = vectors_for(stripe.width);
  const i32 taps = (picture.columns.length - 1) / picture.columns.resized + 2;
  const Scratch table(vectors * (1 + taps)), source(reader.vectors + vectors_for(taps) + 1),
      narrowed(vectors * kChannels), totals(2 * vectors * kChannels), row(vectors);
  if (!table || !source || !narrowed || !totals || !row) return false;

  Words* const starts = table.get();
  Floats* const weights = reinterpret_cast<Floats*>(starts + vectors);
  for (i32 x = 0; x < vectors * kLanes; ++x) {
    const Cell cell = across.cell(minimum(first + x, last), whole);
    starts[x / kLanes][x % kLanes] = cell.first - reader.first;
    for (i32 tap = 0, at = cell.first; tap < taps; ++tap, ++at) {
      weights[x / kLanes * taps + tap][x % kLanes] = at < cell.end ? cell.weight(at) : 0;
    }
  }
  Floats* const in_row = reinterpret_cast<Floats*>(narrowed.get());
  const auto narrow_row = [&](i32 y) {
    reader.read(y, source.get());
    const i32* const pixels = reinterpret_cast<const i32*>(source.get());
    for (i64 n = 0; n < vectors; ++n) {
      Floats sums[kChannels] = {};
      for (i32 done = 0; done < taps; done += kLanes) {
        Words cells[kLanes];
#pragma GCC unroll 16
        for (int lane = 0; lane < kLanes; ++lane) {
          memcpy(&cells[lane], pixels + starts[n][lane] + done, sizeof(Words));
        }
        swap_blocks<kLanes / 2>(cells);
        for (i32 tap = done; tap < minimum(done + kLanes, taps); ++tap) {
          for (int c = 0; c < kChannels; ++c) {
            sums[c] +=
                convert_lanes<Floats>(channel_of(cells[tap - done], c)) * weights[n * taps + tap];
          }
        }
      }
      for (int c = 0; c < kChannels; ++c) in_row[n * kChannels + c] = sums[c];
    }
  };

  auto* const sums = reinterpret_cast<CellSum<Floats, Words>*>(totals.get());
  for (i32 y = stripe.top, narrowed_is = -1; y < stripe.top + stripe.height; ++y) {
    const Cell cell = down.cell(picture.rows.first + y, whole);
    for (i64 n = 0; n < vectors * kChannels; ++n) sums[n] = {};
    for (i32 at = cell.first; at < cell.end; ++at) {
      if (at != narrowed_is) narrow_row(narrowed_is = at);
      for (i64 n = 0; n < vectors * kChannels; ++n) sums[n].add(in_row[n], cell.weight(at));
    }
    for (i64 n = 0; n < vectors; ++n) {
      Words packed{};
      for (int c = 0; c < kChannels; ++c) packed |= sums[n * kChannels + c].mean(whole) << 8 * c;
      row.get()[n] = packed;
    }
    write(y, row.get());
  }
  return true;
}

}  // namespace gq
