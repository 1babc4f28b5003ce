// The conversions are in runtime.cpp, which shares no code with the kernels' host twins.
#pragma once

struct __half {
  unsigned short bits;
};

inline __half __ushort_as_half(unsigned short bits) { return {bits}; }
inline unsigned short __half_as_ushort(__half value) { return value.bits; }
extern "C" __attribute__((visibility("default"))) float __half2float(__half value);
extern "C" __attribute__((visibility("default"))) __half __float2half_rn(float value);
