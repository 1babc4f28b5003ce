// Resizes a stripe of one picture, row by row.
//
// Along a row, neighbouring results need different pixels and weights, which suits no vector. So
// kLanes rows are taken as a band and transposed: a vector is then one column of the band.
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
    reader.read(picture.rows.first + y, row.get(), 1);
    write(y, reinterpret_cast<const i32*>(row.get()) + (first - reader.first));
  }
  return bool(row);
}

// The horizontal pass. In both bands, vector n of row r is at [n * kLanes + r].
template <int kChannels>
void filter_band(Words* band, i64 vectors, i32 first, const WeightTable columns, Words* result) {
  transpose(band, vectors);
  const i32 precision = columns.precision();
  for (i32 x = 0; x < columns.count; ++x) {
    WeightedSum<Words, kChannels> sum;
    const Words* const pixels = band + (columns.first(x) - first);
    for (i32 tap = 0, taps = columns.end(x) - columns.first(x); tap < taps; ++tap) {
      sum.add(pixels[tap], columns.weight(x, tap));
    }
    result[x] = sum.pixel(precision);
  }
  transpose(result, vectors_for(columns.count));
}

template <int kChannels, class Reader, class Write>
bool filter_across_first(const Reader& reader, const WeightTable rows, const WeightTable columns,
                         const Write& write) {
  const i32 first = rows.first(0), height = rows.end(rows.count - 1) - first;
  const i64 vectors = vectors_for(columns.count), precision = rows.precision();
  const Scratch source(reader.vectors * kLanes), row(vectors);
  const Scratch bands(vectors_for(height) * vectors * kLanes);
  if (!source || !row || !bands) return false;

  Words* const narrowed = bands.get();
  for (i32 y = 0, done = 0; y < rows.count; ++y) {
    const u32 begin = rows.first(y) - first, end = rows.end(y) - first;
    for (; done < i32(end); done += kLanes) {
      for (i32 n = 0; n < minimum(kLanes, height - done); ++n) {
        reader.read(first + done + n, source.get() + n, kLanes);
      }
      filter_band<kChannels>(source.get(), reader.vectors, reader.first, columns,
                             narrowed + done * vectors);
    }
    for (i64 n = 0; n < vectors; ++n) {
      WeightedSum<Words, kChannels> sum;
      for (u32 at = begin; at < end; ++at) {
        sum.add(narrowed[(at / kLanes * vectors + n) * kLanes + at % kLanes],
                rows.weight(y, at - begin));
      }
      row.get()[n] = sum.pixel(precision);
    }
    write(y, row.get());
  }
  return true;
}

// Calls write for each of a band's first `height` rows.
template <class Write>
GQ_FN void write_band(const Words* band, i64 vectors, i32 top, i32 height, Words* row,
                      const Write& write) {
  for (i32 y = 0; y < height; ++y) {
    for (i64 n = 0; n < vectors; ++n) row[n] = band[n * kLanes + y];
    write(top + y, row);
  }
}

template <int kChannels, class Reader, class Write>
bool filter_down_first(const Reader& reader, const WeightTable rows, const WeightTable columns,
                       const Write& write) {
  using Sum = WeightedSum<Words, kChannels>;
  const i64 wide = reader.vectors, vectors = vectors_for(columns.count);
  const Scratch row(maximum(wide, vectors)), totals(wide * kChannels);
  const Scratch band(wide * kLanes), result(vectors * kLanes);
  if (!row || !totals || !band || !result) return false;

  Sum* const sums = reinterpret_cast<Sum*>(totals.get());
  for (i32 top = 0; top < rows.count; top += kLanes) {
    const i32 height = minimum(kLanes, rows.count - top), precision = rows.precision();
    for (i32 y = top; y < top + height; ++y) {
      for (i64 n = 0; n < wide; ++n) sums[n] = {};
      for (i32 at = rows.first(y); at < rows.end(y); ++at) {
        reader.read(at, row.get(), 1);
        const i32 weight = rows.weight(y, at - rows.first(y));
        for (i64 n = 0; n < wide; ++n) sums[n].add(row.get()[n], weight);
      }
      for (i64 n = 0; n < wide; ++n) band.get()[n * kLanes + y - top] = sums[n].pixel(precision);
    }
    filter_band<kChannels>(band.get(), wide, reader.first, columns, result.get());
    write_band(result.get(), vectors, top, height, row.get(), write);
  }
  return true;
}

template <class Sampler, int kChannels, class Reader, class Write>
bool filter_stripe(const Picture& picture, const Stripe stripe, const Write& write) {
  const i64 for_rows = WeightTable::room(picture.rows.length, stripe.height);
  const Scratch tables(
      vectors_for(for_rows + WeightTable::room(picture.columns.length, stripe.width)));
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

// A lane is a row of the result here, so two bands hold the source rows above and below them.
template <class Sampler, int kChannels, class Reader, class Write>
bool interpolate_stripe(const Picture& picture, const Stripe stripe, const Write& write) {
  constexpr bool kIsFloat = kSame<typename Sampler::Value, f32>;
  using Values = std::conditional_t<kIsFloat, Floats, Words>;
  using Around = Neighbours<typename Sampler::Value>;
  const Sampler down(picture.rows, false), across(picture.columns, true);
  const i32 left = picture.columns.first + stripe.left, width = stripe.width;
  const Reader reader(picture, across.neighbours(left).low,
                      across.neighbours(left + width - 1).high + 1);
  const i64 plane = vectors_for(width), vectors = kIsFloat ? plane * kChannels : plane;
  const Scratch table(vectors_for(width * 4)), bands(2 * reader.vectors * kLanes);
  const Scratch result(vectors * kLanes), row(vectors);
  if (!table || !bands || !result || !row) return false;

  Around* const columns = reinterpret_cast<Around*>(table.get());
  for (i32 x = 0; x < width; ++x) columns[x] = across.neighbours(left + x);
  Words *const above = bands.get(), *const below = above + reader.vectors * kLanes;
  for (i32 top = stripe.top; top < stripe.top + stripe.height; top += kLanes) {
    const i32 height = minimum(kLanes, stripe.top + stripe.height - top);
    Values weights[2] = {};
    for (i32 y = 0; y < height; ++y) {
      const Around rows = down.neighbours(picture.rows.first + top + y);
      reader.read(rows.low, above + y, kLanes), reader.read(rows.high, below + y, kLanes);
      weights[0][y] = rows.weights[0], weights[1][y] = rows.weights[1];
    }
    transpose(above, 2 * reader.vectors);
    for (i32 x = 0; x < width; ++x) {
      const Around column = columns[x];
      const i32 low = column.low - reader.first, high = column.high - reader.first;
      const Words corners[] = {above[low], above[high], below[low], below[high]};
      Words packed{};
      for (int channel = 0; channel < kChannels; ++channel) {
        const auto at = [&](int n) {
          return __builtin_convertvector(channel_of(corners[n], channel), Values);
        };
        const Values value = Sampler::down(Sampler::across(at(0), at(1), column.weights),
                                           Sampler::across(at(2), at(3), column.weights), weights);
        if constexpr (kIsFloat) result.get()[channel * plane * kLanes + x] = Words(value);
        else packed |= value << 8 * channel;
      }
      if constexpr (!kIsFloat) result.get()[x] = packed;
    }
    transpose(result.get(), vectors);
    write_band(result.get(), vectors, top, height, row.get(), write);
  }
  return true;
}

}  // namespace gq
