// All global memory traffic: wide loads, element conversion, wide stores.
//
// A pack is kLanes elements at a multiple of kLanes in the flat tensor. Traversals supply
// convert(index of the pack, lane, inputs...), which returns the output, or nothing just to look.
#pragma once
#include "../arithmetic.cuh"
#include "kernel.cuh"

namespace gq {

template <int kBytes> struct WordOf {
  using Type = uint4;
};
template <> struct WordOf<8> {
  using Type = uint2;
};
template <> struct WordOf<4> {
  using Type = u32;
};
template <> struct WordOf<2> {
  using Type = u16;
};
template <> struct WordOf<1> {
  using Type = u8;
};

// Held as whole words: apart, four bytes would take four registers while their load is in flight.
template <class T, class Tile> struct Pack {
  using Word = typename WordOf<Tile::kLanes * sizeof(T)>::Type;
  static constexpr int kWords = Tile::kLanes * sizeof(T) / sizeof(Word);
  struct Lanes {
    T at[Tile::kLanes];
  };

  Word words[kWords];

  GQ_FN T operator[](int lane) const { return bit_cast<Lanes>(*this).at[lane]; }

  GQ_FN void load(const T* source) {
    if constexpr (Tile::kInputsAligned) {
#pragma unroll
      for (int n = 0; n < kWords; ++n) {
        const Word* word = reinterpret_cast<const Word*>(source) + n;
        if constexpr (Tile::kStreaming) words[n] = __ldcs(word);
        else words[n] = *word;
      }
    } else {
      load_lanes(source, 0, Tile::kLanes);
    }
  }

  // Intrinsics, because the compiler is free to split a plain wide store, and sometimes does.
  GQ_FN void store(T* target) const {
    if constexpr (Tile::kOutputAligned) {
#pragma unroll
      for (int n = 0; n < kWords; ++n) {
        Word* word = reinterpret_cast<Word*>(target) + n;
        if constexpr (Tile::kStreaming) __stcs(word, words[n]);
        else __stwb(word, words[n]);
      }
    } else {
      store_lanes(target, 0, Tile::kLanes);
    }
  }

  // Unrolled with a test on each lane, because a run-time index would spill to local memory.
  GQ_FN void load_lanes(const T* source, int begin, int end) {
    Lanes lanes{};
#pragma unroll
    for (int lane = 0; lane < Tile::kLanes; ++lane) {
      if (begin <= lane && lane < end) lanes.at[lane] = source[lane];
    }
    *this = bit_cast<Pack>(lanes);
  }

  GQ_FN void store_lanes(T* target, int begin, int end) const {
#pragma unroll
    for (int lane = 0; lane < Tile::kLanes; ++lane) {
      if (begin <= lane && lane < end) target[lane] = (*this)[lane];
    }
  }
};

// The packs at one index, one from each input.
template <class Job, class Tile> struct Operands {
  Pack<typename Job::Input, Tile> packs[Job::kInputs];

  // Hands store() the pack of results, unless convert returns nothing.
  template <class Convert, class Store>
  GQ_FN void convert_lanes(i64 index, int begin, int end, Convert convert, Store store) const {
    const auto at = [&](int lane) {
      return Job::apply([&](int input) { return packs[input][lane]; },
                        [&](auto... x) { return convert(index, lane, x...); });
    };
    constexpr bool kStores = !kSame<decltype(at(0)), void>;
    using Output = Pack<typename Job::Output, Tile>;
    [[maybe_unused]] typename Output::Lanes output{};
#pragma unroll
    for (int lane = 0; lane < Tile::kLanes; ++lane) {
      if (lane < begin || end <= lane) continue;
      if constexpr (kStores) output.at[lane] = narrow<typename Job::Output>(at(lane));
      else at(lane);
    }
    if constexpr (kStores) store(bit_cast<Output>(output));
  }
};

// A thread's packs at first, first + stride and so on, as far as they lie wholly before `end`.
// Loading and converting are two steps, so that a traversal can work while loads are in flight.
template <class Job, class Tile> class Batch {
 public:
  GQ_FN Batch(const Job& job, i64 first, i64 stride, i64 end)
      : job_(job), first_(first), stride_(stride), room_(end - first - Tile::kLanes) {
    for_each_pack([&](int pack, i64 index) {
#pragma unroll
      for (int input = 0; input < Job::kInputs; ++input) {
        operands_[pack].packs[input].load(job.inputs[input] + index);
      }
    });
  }

  template <class Convert> GQ_FN void convert(Convert convert) const {
    for_each_pack([&](int pack, i64 index) {
      const auto store = [&](const auto& output) { output.store(job_.output_at(index)); };
      operands_[pack].convert_lanes(index, 0, Tile::kLanes, convert, store);
    });
  }

 private:
  template <class Visit> GQ_FN void for_each_pack(Visit visit) const {
#pragma unroll
    for (int pack = 0; pack < Tile::kPacks; ++pack) {
      if (pack * stride_ <= room_) visit(pack, first_ + pack * stride_);
    }
  }

  const Job& job_;
  const i64 first_, stride_, room_;
  Operands<Job, Tile> operands_[Tile::kPacks];
};

template <class Tile> GQ_FN i64 pack_start(i64 index) { return index & -i64(Tile::kLanes); }

// Converts [begin, end), a part of one pack that a Batch leaves out. It may be empty.
template <class Tile, class Job, class Convert>
GQ_FN void convert_edge(const Job& job, i64 begin, i64 end, Convert convert) {
  if (begin >= end) return;
  const i64 index = pack_start<Tile>(begin);
  const int first = int(begin - index), last = int(end - index);
  Operands<Job, Tile> operands;
#pragma unroll
  for (int input = 0; input < Job::kInputs; ++input) {
    operands.packs[input].load_lanes(job.inputs[input] + index, first, last);
  }
  operands.convert_lanes(index, first, last, convert, [&](const auto& output) {
    output.store_lanes(job.output_at(index), first, last);
  });
}

// The first whole pack of a run.
template <class Tile> GQ_FN i64 body_of(i64 begin) {
  return pack_start<Tile>(begin + Tile::kLanes - 1);
}

// The two ends of a run that is shared by a team, on the team's first and last thread.
template <class Tile, class Job, class Convert>
GQ_FN void convert_edges(const Job& job, i64 begin, i64 end, int member, int team,
                         Convert convert) {
  const i64 body = body_of<Tile>(begin);
  if (member == 0) convert_edge<Tile>(job, begin, minimum(body, end), convert);
  if (member == team - 1) {
    convert_edge<Tile>(job, maximum(pack_start<Tile>(end), body), end, convert);
  }
}

}  // namespace gq
