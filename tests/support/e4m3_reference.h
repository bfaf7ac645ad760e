// What the kit's FP8 must equal: CUDA's own host conversions, and IEEE division.
#ifndef TESTS_SUPPORT_E4M3_REFERENCE_H
#define TESTS_SUPPORT_E4M3_REFERENCE_H

#include <cuda_fp8.h>

#include <algorithm>
#include <cmath>

constexpr int kNaNCode = 0x7F;
constexpr float kLeastScale = 0x1p-90F;

inline int Encode(float value) { return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3); }

inline float Decode(int code) {
  return __half2float(__nv_cvt_fp8_to_halfraw(static_cast<__nv_fp8_storage_t>(code), __NV_E4M3));
}

inline int Quantized(float value, float scale) {
  return std::isfinite(value) ? Encode(value / scale) : kNaNCode;
}

inline float ScaleFor(float peak) { return std::max(peak / 448, kLeastScale); }

#endif
