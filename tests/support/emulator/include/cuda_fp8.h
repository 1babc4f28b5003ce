// The conversion is in runtime.cpp, which shares no code with the kernels' host twin.
#pragma once

enum __nv_saturation_t { __NV_SATFINITE = 1 };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

extern "C" __attribute__((visibility("default"))) unsigned char __nv_cvt_float_to_fp8(
    float value, __nv_saturation_t, __nv_fp8_interpretation_t);
