// Several results in one word. A GPU has instructions that round, saturate and pack two at once.
#pragma once
#include "small_floats.cuh"

namespace gq {

template <class To, class... From> GQ_FN u32 pack_word(From... results) {
  const To stored[] = {narrow<To>(results)...};
  return bit_cast<u32>(stored);
}

template <class Code> GQ_FN i32 pack_nibbles(Code low, Code high) { return (low & 15) | high << 4; }

// Only NVRTC reads PTX. Each of these instructions puts its first source into the higher bits.
#ifdef __CUDACC_RTC__
// Rounds the code and adds its zero point. Saturating at 16 bits keeps that sum from overflowing.
// With no zero point, ptxas merges the conversion into the packing.
template <class Code, bool kIsShifted> GQ_FN i32 unsaturated(Unrounded<Code, kIsShifted> code) {
  i32 whole;
  if constexpr (kIsShifted) asm("cvt.rni.s16.f32 %0, %1;" : "=r"(whole) : "f"(code.steps));
  else asm("cvt.rni.s32.f32 %0, %1;" : "=r"(whole) : "f"(code.steps));
  return whole + code.zero_point;
}

// Shifts `above` up, and puts two codes below it.
template <class Code, bool kIsShifted>
GQ_FN u32 pack_two(Unrounded<Code, kIsShifted> low, Unrounded<Code, kIsShifted> high, u32 above) {
  u32 word;
#define GQ_PACK(type)                                 \
  asm("cvt.pack.sat." type ".s32.b32 %0, %1, %2, %3;" \
      : "=r"(word)                                    \
      : "r"(unsaturated(high)), "r"(unsaturated(low)), "r"(above))
  if constexpr (kSame<Code, i8>) GQ_PACK("s8");
  else if constexpr (kSame<Code, u8>) GQ_PACK("u8");
  else if constexpr (kSame<Code, i4>) GQ_PACK("s4");
  else GQ_PACK("u4");
  return word;
}

template <class To, class Code, bool kIsShifted>
GQ_FN u32 pack_word(Unrounded<Code, kIsShifted> a, Unrounded<Code, kIsShifted> b,
                    Unrounded<Code, kIsShifted> c, Unrounded<Code, kIsShifted> d) {
  if constexpr (kSame<Code, To>) return pack_two(a, b, pack_two(c, d, 0));
#ifdef GQ_CONVERTS_FLOAT8
  if constexpr (kIsFloatCode<Code>) {
    // A GPU's arithmetic gives only one NaN, which this turns into 0x7f.
    const auto two = [](f32 low, f32 high) -> u32 {
      const auto kind = Code::kIsE4m3 ? __NV_E4M3 : __NV_E5M2;
      return __nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE, kind);
    };
    return __byte_perm(two(a.steps, b.steps), two(c.steps, d.steps), 0x5410);
  }
#endif
  return pack_word<To>(i32(a), i32(b), i32(c), i32(d));
}

// Shifts `above` up, and puts one code below it.
GQ_FN u32 pack_one(Unrounded<nf4> code, u32 above) { return above << 4 | i32(code); }

// The steps of E2M1 are 0.5, then 1, then 2: three ramps, each rounded by its sum with a float
// whose neighbours are whole. Unlike e2m1::encode, that needs only the pipe that multiplies, which
// has twice the rate of the one that compares. Saturation makes NaN zero. The result is too large
// by kAnchor, which Nibbles subtracts.
constexpr u32 kAnchor = 0x4b400000;

GQ_FN u32 pack_one(Unrounded<e2m1> code, u32 above) {
  const f32 size = absolute(code.steps);
  f32 sum = fmaf(__saturatef(size * 0.5f), 4.0f, bit_cast<f32>(kAnchor));
  sum = fmaf(__saturatef(fmaf(size, 0.5f, -1.0f)), 2.0f, sum);
  sum += __saturatef(fmaf(size, 0.5f, -2.0f));
  return __funnelshift_l(bit_cast<u32>(code.steps), above, 1) * 8 + bit_cast<u32>(sum);
}

// Two 4-bit codes, which stay unrounded until it is known what they are packed with.
template <class Code, bool kIsShifted> struct Nibbles {
  Unrounded<Code, kIsShifted> low, high;

  // Shifts `above` up, and puts the byte below it. The result is too large by kExcess.
  GQ_FN u32 below(u32 above) const {
    if constexpr (kIsFloatCode<Code>) return pack_one(low, pack_one(high, above));
    else return pack_two(low, high, above);
  }
  static constexpr u32 kExcess = kSame<Code, e2m1> ? kAnchor * 0x11 : 0;

  GQ_FN operator i32() const { return below(0) - kExcess; }
};

template <class Code, bool kIsShifted>
GQ_FN auto pack_nibbles(Unrounded<Code, kIsShifted> low, Unrounded<Code, kIsShifted> high) {
  return Nibbles<Code, kIsShifted>{low, high};
}

template <class To, class Code, bool kIsShifted>
GQ_FN u32 pack_word(Nibbles<Code, kIsShifted> a, Nibbles<Code, kIsShifted> b,
                    Nibbles<Code, kIsShifted> c, Nibbles<Code, kIsShifted> d) {
  return a.below(b.below(c.below(d.below(0)))) - a.kExcess * 0x01010101;
}

template <> GQ_FN u32 pack_word<f16>(f32 low, f32 high) {
  return bit_cast<u32>(__half2_raw(__floats2half2_rn(low, high)));
}

template <> GQ_FN u32 pack_word<bf16>(f32 low, f32 high) {
  return bit_cast<u32>(__nv_bfloat162_raw(__floats2bfloat162_rn(low, high)));
}
#endif

}  // namespace gq
