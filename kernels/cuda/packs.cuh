// All traffic in elements: wide loads, element conversion, wide stores.
//
// A pack is kLanes elements at a multiple of kLanes in the flat tensor. Traversals supply
// convert(index of the pack, lane, inputs...), which returns the output, or nothing just to look.
#pragma once
#include "../packing.cuh"
#include "spaced_rows.cuh"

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

// A pack is held as whole words. Four separate bytes would take four registers while their load is
// in flight.
template <class T, int kLanes> struct Pack {
  using Word = typename WordOf<kLanes * sizeof(T)>::Type;
  static constexpr int kWords = kLanes * sizeof(T) / sizeof(Word);
  // A lone Pair is only as aligned as its halves.
  static constexpr bool kIsWide = kLanes > 1 || alignof(T) == sizeof(T);
  struct Lanes {
    T at[kLanes];
  };

  Word words[kWords];

  GQ_FN T operator[](int lane) const { return bit_cast<Lanes>(*this).at[lane]; }

  // The pack's nth 32-bit word.
  GQ_FN u32 word(int n) const {
    return bit_cast<typename Pack<u32, sizeof words / 4>::Lanes>(*this).at[n];
  }

  GQ_FN auto widened(int lane) const {
    // Widening a bfloat16 takes one instruction from a whole word, but two from half of one.
    constexpr bool kIsPair = kSame<T, Pair<bf16>>;
    if constexpr (kIsPair || (kSame<T, bf16> && kLanes > 1)) {
      const u32 bits = word(lane >> !kIsPair);
      const Pair<f32> both{bit_cast<f32>(bits << 16), bit_cast<f32>(bits & 0xffff0000)};
      if constexpr (kIsPair) return both;
      else return lane % 2 ? both.second : both.first;
    } else {
      return widen((*this)[lane]);
    }
  }

  template <Memory kMemory> GQ_FN void load(const T* source) {
    if constexpr (!kIsWide) *this = bit_cast<Pack>(T{source->first, source->second});
#pragma unroll
    for (int n = 0; kIsWide && n < kWords; ++n) {
      const Word* word = reinterpret_cast<const Word*>(source) + n;
      if constexpr (kMemory == Memory::kStreaming) words[n] = __ldcs(word);
      else words[n] = *word;
    }
  }

  // Stores use intrinsics, because the compiler may split a plain wide store, and sometimes does.
  template <Memory kMemory> GQ_FN void store(T* target) const {
    if constexpr (!kIsWide) *target = (*this)[0];
#pragma unroll
    for (int n = 0; kIsWide && n < kWords; ++n) {
      Word* word = reinterpret_cast<Word*>(target) + n;
      if constexpr (kMemory == Memory::kShared) *word = words[n];
      else if constexpr (kMemory == Memory::kStreaming) __stcs(word, words[n]);
      else __stwb(word, words[n]);
    }
  }
};

// The pack of result(0), result(1) and so on.
template <class T, int kLanes, class Result> GQ_FN Pack<T, kLanes> pack_of(Result result) {
  if constexpr (sizeof(T) < 4 && kLanes * sizeof(T) >= 4) {
    constexpr int kInWord = 4 / sizeof(T);
    u32 words[kLanes / kInWord];
#pragma unroll
    for (int lane = 0; lane < kLanes; lane += kInWord) {
      const auto a = result(lane), b = result(lane + 1);
      if constexpr (kInWord == 2) words[lane / 2] = pack_word<T>(a, b);
      else words[lane / 4] = pack_word<T>(a, b, result(lane + 2), result(lane + 3));
    }
    return bit_cast<Pack<T, kLanes>>(words);
  } else {
    T lanes[kLanes];
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = narrow<T>(result(lane));
    return bit_cast<Pack<T, kLanes>>(lanes);
  }
}

// The packs at one index, one from each input.
template <class Job, int kLanes, Memory kMemory> struct Operands {
  Pack<typename Job::Input, kLanes> packs[Job::kInputs];

  template <class Index> GQ_FN void load(const Job& job, Index index) {
#pragma unroll
    for (int n = 0; n < Job::kInputs; ++n) packs[n].template load<kMemory>(job.input_at(n, index));
  }

  // Calls convert(lane, inputs...), and stores the results, if there are any.
  template <class Index, class Convert>
  GQ_FN void convert(const Job& job, Index index, Convert convert) const {
    const auto result = [&](int lane) {
      return Job::apply([&](int input) { return packs[input].widened(lane); },
                        [&](auto... x) { return convert(lane, x...); });
    };
    if constexpr (kSame<decltype(result(0)), void>) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) result(lane);
    } else {
      pack_of<typename Job::Output, kLanes>(result).template store<kMemory>(job.output_at(index));
    }
  }
};

// True for a converter that also has add(operands), which looks at whole packs.
template <class Convert> constexpr bool kTakesPacks = false;

// A thread's packs at first, first + stride and so on, as far as they lie wholly before `end`.
// Loading and converting are two steps, so that a traversal can work while loads are in flight.
// 32-bit indices, into a job that starts nearby, take half the instructions of 64-bit ones.
// `is_full` promises that all the packs exist, which spares a test for each. It should be the same
// throughout a warp, or the warp goes both ways.
template <class Job, class Tile, class Index = int> class Batch {
 public:
  using Packs = Operands<Job, Tile::kLanes, Tile::kMemory>;

  Batch() = default;

  GQ_FN Batch(const Job& job, Index first, Index stride, Index end, bool is_full)
      : Batch(job, first, stride, end, is_full,
              [&](int pack, Packs& packs) { packs.load(job_, pack * stride); }) {}

  // fetch(n, packs) gets the nth packs from somewhere else than the job's inputs.
  template <class Fetch>
  GQ_FN Batch(const Job& job, Index first, Index stride, Index end, bool is_full, Fetch fetch)
      : job_(job.from(first)),
        first_(first),
        stride_(stride),
        room_(end - first - Tile::kLanes),
        is_full_(is_full) {
    for_each_pack([&](int pack) { fetch(pack, operands_[pack]); });
  }

  // Calls visit(n, index, packs) for the nth packs.
  template <class Visit> GQ_FN void visit_packs(Visit visit) const {
    for_each_pack([&](int pack) { visit(pack, first_ + pack * stride_, operands_[pack]); });
  }

  template <class Convert> GQ_FN void convert(Convert convert) const {
    visit_packs([&](int pack, Index index, const Packs& packs) {
      if constexpr (kTakesPacks<Convert>) {
        convert.add(packs);
      } else {
        packs.convert(job_, pack * stride_,
                      [&](int lane, auto... x) { return convert(index, lane, x...); });
      }
    });
  }

 private:
  template <class Visit> GQ_FN void for_each_pack(Visit visit) const {
    if (is_full_) {
#pragma unroll
      for (int pack = 0; pack < Tile::kPacks; ++pack) visit(pack);
    } else {
#pragma unroll
      for (int pack = 0; pack < Tile::kPacks; ++pack) {
        if (pack * stride_ <= room_) visit(pack);
      }
    }
  }

  Job job_;
  Index first_, stride_, room_;
  bool is_full_;
  Packs operands_[Tile::kPacks];
};

template <class Tile, class Index> GQ_FN Index pack_start(Index index) {
  return index & -Index(Tile::kLanes);
}

// One element that no whole pack covers.
template <class Job, class Index, class Convert>
GQ_FN void convert_element(const Job& job, Index pack, int lane, Convert convert) {
  Operands<Job, 1, Memory::kGlobal> operands;
  operands.load(job, pack + lane);
  operands.convert(job, pack + lane, [&](int, auto... x) { return convert(pack, lane, x...); });
}

}  // namespace gq
