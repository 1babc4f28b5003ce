// 4-bit codes, two to a byte with the first in the low half. These adapters make a pair of elements
// the unit of a scheme, so that no traversal has to address half a byte.
#pragma once
#include "../job.cuh"
#include "../packing.cuh"

namespace gq {

// For a format that puts the first code in the high half instead.
template <class Scheme> constexpr bool kStartsHigh = false;

template <class Scheme>
GQ_FN auto convert_pair(const Scheme& first, const Scheme& second, Pair<f32> x) {
  if constexpr (kStartsHigh<Scheme>) return pack_nibbles(second(x.second), first(x.first));
  else return pack_nibbles(first(x.first), second(x.second));
}

template <class Scheme>
GQ_FN Pair<f32> convert_pair(const Scheme& first, const Scheme& second, i32 byte) {
  if constexpr (kStartsHigh<Scheme>) return {first(byte >> 4), second(byte & 15)};
  else return {first(byte & 15), second(byte >> 4)};
}

// Gives the adapters a BlockStats only if the scheme has one.
template <class Scheme, template <class> class Paired, bool = kFindsRange<Scheme>>
struct StatsOf {};
template <class Scheme, template <class> class Paired> struct StatsOf<Scheme, Paired, true> {
  using BlockStats = Paired<typename Scheme::BlockStats>;
};

template <class BlockStats> struct StatsAlong {
  BlockStats both;

  GQ_FN void add(Pair<f32> x) { both.add(x.first), both.add(x.second); }
  GQ_FN void merge(const StatsAlong& other) { both.merge(other.both); }
};

template <class BlockStats> constexpr Needs kNeeds<StatsAlong<BlockStats>> = kNeeds<BlockStats>;

// Both elements belong to one slice.
template <class Scheme> struct PairsAlong : StatsOf<Scheme, StatsAlong> {
  Scheme scheme;

  PairsAlong() = default;
  template <class A, class... B> GQ_FN PairsAlong(A a, B... b) : scheme{a, b...} {}
  template <class BlockStats, class... B>
  GQ_FN explicit PairsAlong(StatsAlong<BlockStats> stats, B... b) : scheme(stats.both, b...) {}

  GQ_FN i32 squared_error(Pair<f32> x) const {
    return scheme.squared_error(x.first) + scheme.squared_error(x.second);
  }
  GQ_FN i32 handicap() const { return scheme.handicap(); }

  template <class Input> GQ_FN auto operator()(Input x) const {
    return convert_pair(scheme, scheme, x);
  }

  template <class Emit> GQ_FN void report(Emit emit) const { scheme.report(emit); }
};

template <class Scheme> constexpr int kCandidates<PairsAlong<Scheme>> = kCandidates<Scheme>;

template <class BlockStats> struct StatsAcross {
  BlockStats first, second;

  GQ_FN void add(Pair<f32> x) { first.add(x.first), second.add(x.second); }
  GQ_FN void merge(const StatsAcross& other) {
    first.merge(other.first), second.merge(other.second);
  }
};

template <class BlockStats> constexpr Needs kNeeds<StatsAcross<BlockStats>> = kNeeds<BlockStats>;

// The elements belong to neighbouring slices, so parameters and reports come in pairs too.
template <class Scheme> struct PairsAcross : StatsOf<Scheme, StatsAcross> {
  Scheme first, second;

  PairsAcross() = default;
  template <class A, class B>
  GQ_FN PairsAcross(Pair<A> a, Pair<B> b) : first{a.first, b.first}, second{a.second, b.second} {}
  template <class BlockStats>
  GQ_FN explicit PairsAcross(StatsAcross<BlockStats> stats)
      : first(stats.first), second(stats.second) {}

  template <class Input> GQ_FN auto operator()(Input x) const {
    return convert_pair(first, second, x);
  }

  template <class Emit> GQ_FN void report(Emit emit) const {
    first.report([&](auto a, auto b) {
      second.report([&](auto next_a, auto next_b) {
        emit(Pair<decltype(a)>{a, next_a}, Pair<decltype(b)>{b, next_b});
      });
    });
  }
};

// Between packed codes and one code to a byte, for shapes in which pairs would straddle slices.
struct PackNibbles {
  template <class Byte> GQ_FN i32 operator()(Pair<Byte> codes) const {
    return (codes.first & 15) | codes.second << 4;
  }
};

// Fills the last byte of an odd number of codes.
struct ZeroNibble {
  GQ_FN i32 operator()(f32) const { return 0; }
};

struct UnpackNibbles {
  GQ_FN Pair<i32> operator()(i32 byte) const { return {byte & 15, byte >> 4}; }
};

}  // namespace gq
