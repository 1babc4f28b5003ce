// The conversion is in runtime.cpp, which shares no code with the kernels' host twin.
#pragma once

struct __nv_bfloat16 {
  unsigned short bits;
};

inline unsigned short __bfloat16_as_ushort(__nv_bfloat16 value) { return value.bits; }
extern "C" __attribute__((visibility("default"))) __nv_bfloat16 __float2bfloat16_rn(float value);
