// What the block-scaled formats must equal: their recipes over CUDA's own host conversions.
#ifndef TESTS_SUPPORT_FORMAT_REFERENCE_H
#define TESTS_SUPPORT_FORMAT_REFERENCE_H

#include <cuda_fp4.h>
#include <sluice/fuse/format_types.h>

#include "tests/support/e4m3_reference.h"
#include "tests/support/values.h"

constexpr std::array<sl_format, 4> kFormats = {SL_FP8_F32, SL_FP8_UE8M0, SL_MXFP8, SL_NVFP4};

inline size_t GroupSize(sl_format format) {
  return std::array<size_t, 4>{128, 128, 32, 16}[format];
}

inline float CodeValue(sl_format format, int code) {
  if (format != SL_NVFP4) return Decode(code);
  return __half2float(__nv_cvt_fp4_to_halfraw(static_cast<__nv_fp4_storage_t>(code), __NV_E2M1));
}

// What a code of 1 stands for.
inline float CodeUnit(sl_format format, sl_u32 scale, float global_scale) {
  if (format == SL_FP8_F32) return FromBits(scale);
  if (format == SL_NVFP4) return Decode(static_cast<int>(scale)) * (1 / global_scale);
  return __bfloat162float(__nv_cvt_e8m0_to_bf16raw(static_cast<__nv_fp8_storage_t>(scale)));
}

struct QuantizedGroup {
  sl_u32 scale;
  std::vector<int> codes;
};

inline QuantizedGroup QuantizeGroup(const std::vector<float> &values, sl_format format,
                                    float global_scale) {
  float peak = 0;
  bool usable = global_scale >= 0x1p-100F && global_scale <= 0x1p100F;
  for (float value : values) {
    if (std::isfinite(value)) peak = std::max(peak, std::fabs(value));
    usable &= std::isfinite(value);
  }

  QuantizedGroup group = {Bits(ScaleFor(peak)), {}};
  if (format == SL_NVFP4) {
    group.scale = Encode(usable ? global_scale * (peak * (1.0F / 6)) : kNaN);
  } else if (format != SL_FP8_F32) {
    float wanted = std::max(peak, format == SL_FP8_UE8M0 ? 1e-4F : 0) * (1.0F / 448);
    group.scale = __nv_cvt_float_to_e8m0(wanted, __NV_SATFINITE, cudaRoundPosInf);
  }
  float unit = CodeUnit(format, group.scale, global_scale);
  float inverse = group.scale == 0 ? 0 : global_scale / Decode(static_cast<int>(group.scale));
  for (float value : values) {
    group.codes.push_back(format == SL_NVFP4
                              ? __nv_cvt_float_to_fp4(value * inverse, __NV_E2M1, cudaRoundNearest)
                              : Quantized(value, unit));
  }
  return group;
}

#endif
