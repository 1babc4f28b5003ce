// Element types. Every header outside cuda/ and cpu/ compiles for both the GPU and the host.
#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define GQ_FN __device__ __forceinline__
#else
#define GQ_FN inline __attribute__((always_inline))
#define memcpy __builtin_memcpy
#endif

namespace gq {

// NVRTC has no <cstdint>, and on the host it would only lengthen the first call.
using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <int kBytes> struct Unsigned {
  using Type = u32;
};
template <> struct Unsigned<2> {
  using Type = u16;
};

// Two neighbouring elements, which traversals move as one.
template <class T> struct Pair {
  T first, second;
};

template <class T> struct HalfOf {
  using Type = T;
};
template <class T> struct HalfOf<Pair<T>> {
  using Type = T;
};

// The output type of a scheme that only reduces.
struct Nothing {};

template <class A, class B> constexpr bool kSame = false;
template <class A> constexpr bool kSame<A, A> = true;

template <class To, class From> GQ_FN To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Arithmetic flushes float32 subnormals by itself. This is for a value that may only be copied,
// which is also what a compiler makes of x * 1.
template <class T> GQ_FN T flush(T value) { return value; }

GQ_FN f32 flush(f32 value) {
  const u32 bits = bit_cast<u32>(value);
  return bit_cast<f32>(bits & 0x7f800000 ? bits : bits & 0x80000000);
}

// Widening is exact. It comes first, so schemes never see a 16-bit float.
template <class T> GQ_FN T widen(T value) { return value; }

GQ_FN f32 widen(bf16 value) { return bit_cast<f32>(u32(value.bits) << 16); }

GQ_FN f32 widen(f16 value) {
#ifdef __CUDACC__
  return __half2float(__ushort_as_half(value.bits));
#else
  // This uses bit operations, because compilers do not vectorise a _Float16 conversion.
  const u32 bits = value.bits;
  const i32 rebiased = i32((bits & 0x7fff) << 13) + (112 << 23);
  const i32 normal = rebiased >= 143 << 23 ? rebiased + (112 << 23) : rebiased;
  // A subnormal is read with a leading one, which the subtraction takes off again.
  const f32 subnormal = bit_cast<f32>(rebiased + (1 << 23)) - 0x1p-14f;
  const i32 magnitude = rebiased < 113 << 23 ? bit_cast<i32>(subnormal) : normal;
  return bit_cast<f32>(u32(magnitude) | (bits & 0x8000) << 16);
#endif
}

template <class T> GQ_FN auto widen(Pair<T> pair) {
  return Pair<decltype(widen(pair.first))>{widen(pair.first), widen(pair.second)};
}

// Read as one word, each half takes one instruction, and the host's vectors need no shuffle.
GQ_FN Pair<f32> widen(const Pair<bf16>& pair) {
  const u32 word = bit_cast<u32>(pair);
  return {bit_cast<f32>(word << 16), bit_cast<f32>(word & 0xffff0000)};
}

// The bits of a finite magnitude in a narrower float format, rounded to nearest even.
template <int kMantissaBits, int kBias> GQ_FN i32 round_magnitude(i32 magnitude) {
  constexpr int kDropped = 23 - kMantissaBits;
  const u32 rebiased = u32(magnitude) - ((127 - kBias) << 23);
  const i32 normal =
      i32(rebiased + (1 << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1)) >> kDropped;
  // Floats beside this one are as far apart as the format's subnormals, so the sum rounds for us.
  constexpr i32 kAnchor = (128 - kBias + kDropped) << 23;
  const i32 subnormal = bit_cast<i32>(bit_cast<f32>(magnitude) + bit_cast<f32>(kAnchor)) - kAnchor;
  return magnitude < (128 - kBias) << 23 ? subnormal : normal;
}

// A scheme's result in its storage type. Floats round to nearest even; codes already fit.
template <class To, class From> GQ_FN To narrow(From value) { return To(value); }

template <> GQ_FN bf16 narrow<bf16>(f32 value) {
#ifdef __CUDACC__
  return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
#else
  const u32 bits = bit_cast<u32>(value);
  const u32 rounded = bits + 0x7fff + (bits >> 16 & 1);
  return {u16((value == value ? rounded : 0x7fc00000) >> 16)};
#endif
}

template <> GQ_FN f16 narrow<f16>(f32 value) {
#ifdef __CUDACC__
  return {__half_as_ushort(__float2half_rn(value))};
#else
  const u32 bits = bit_cast<u32>(value);
  const i32 magnitude = bits & 0x7fffffff;
  const i32 finite = round_magnitude<10, 15>(magnitude);
  const i32 beyond = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  return {u16((magnitude < 143 << 23 ? finite : beyond) | (bits >> 16 & 0x8000))};
#endif
}

template <class To, class From> GQ_FN To narrow(Pair<From> pair) {
  using Item = decltype(To::first);
  return {narrow<Item>(pair.first), narrow<Item>(pair.second)};
}

}  // namespace gq
