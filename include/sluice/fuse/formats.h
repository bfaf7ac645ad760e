/* The block-scaled formats of format_types.h, in registers. They give the same bits on every
 * architecture, and no branch depends on a value.
 *
 *   sl_quantized q = sl_quantize(x, SL_BF16, SL_MXFP8, 0);    4 threads hold 32 values
 *   sl_acc near_x = sl_dequantize(q, SL_BF16, SL_MXFP8, 0);
 *
 * With peak the group's largest finite magnitude, g the global scale, and each step in fp32:
 *
 *   format        scale s                              code                       as in
 *   SL_FP8_F32    max(peak / 448, 2^-90)               e4m3(x / s)                fp8.h
 *   SL_FP8_UE8M0  ue8m0(max(peak, 1e-4) * (1 / 448))   e4m3(x / s)                DeepEP, DeepGEMM
 *   SL_MXFP8      ue8m0(peak * (1 / 448))              e4m3(x / s)                TransformerEngine
 *   SL_NVFP4      e4m3(g * (peak * (1 / 6)))           e2m1(x * (g / s))          FlashInfer
 *
 * ue8m0 rounds up, and the others round to nearest even and saturate, as the conversions of
 * cuda_fp8.h and cuda_fp4.h do. NVFP4's codes are zeros where s is 0.
 *
 * In the FP8 formats a value that is not finite becomes the NaN code 0x7F, and leaves its group
 * alone. e2m1 has no NaN, so in NVFP4 the scale becomes 0x7F and the whole group comes back as NaN.
 * So does every group if g is not from 2^-100 to 2^100.
 *
 * A word of NVFP4 codes can be 0xFFFFFFFF, which the sentinel format does not carry. No other word
 * of codes or of scales can. */
#ifndef SL_FUSE_FORMATS_H
#define SL_FUSE_FORMATS_H

#include "format_types.h"
#include "fp8.h"

/* One thread's part of a quantised group. */
typedef struct sl_quantized {
  sl_u32 word[2]; /* an sl_acc's codes, element 0 lowest: 8 or 4 bytes of e4m3, 4 or 2 of e2m1 */
  sl_u32 scale;   /* the group's, as it is stored: the bits of an fp32, or one byte */
} sl_quantized;

SL_DEVICE float sl_impl_e4m3_value(sl_u32 low_byte) {
  float value, unused;
  sl_ptx_widen_e4m3x2(low_byte & 0xFF, &value, &unused);
  return value;
}

/* What a code of 1 stands for. */
SL_DEVICE float sl_impl_code_unit(sl_u32 scale, sl_format format, float global_scale) {
  if (format == SL_FP8_F32) return sl_ptx_float(scale);
  if (format != SL_NVFP4) return sl_ptx_widen_ue8m0(scale & 0xFF);
  return sl_ptx_mul(sl_impl_e4m3_value(scale), sl_ptx_reciprocal(global_scale));
}

SL_DEVICE sl_quantized sl_impl_quantize_fp8(sl_acc values, sl_type type, sl_format format,
                                            int width) {
  float peak = sl_warp_max(sl_peak(values, type), width);
  sl_e4m3 codes;
  sl_u32 scale;
  if (format == SL_FP8_F32) {
    scale = sl_ptx_bits(sl_e4m3_scale(peak));
    codes = sl_e4m3_quantize(values, sl_ptx_float(scale));
  } else {
    if (format == SL_FP8_UE8M0) peak = sl_ptx_max_f32(peak, 1e-4f);
    scale = sl_ptx_narrow_ue8m0(sl_ptx_mul(peak, 1.0f / SL_IMPL_E4M3_MAX));
    float inverse = sl_ptx_float((254 - scale) << 23);
    SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
      /* Adding x * 0 turns an infinity into NaN, and changes no other bit. */
      values.value[e] = sl_ptx_fma_rn(values.value[e], 0.0f, sl_ptx_mul(values.value[e], inverse));
    }
    codes = sl_impl_e4m3_narrow(values);
  }
  sl_quantized q = {{codes.word[0], type == SL_F32 ? 0 : codes.word[1]}, scale};
  return q;
}

SL_DEVICE sl_quantized sl_impl_quantize_nvfp4(sl_acc values, sl_type type, float global_scale,
                                              int width) {
  /* As integers magnitudes keep their order, with the infinity and the NaNs on top. */
  sl_u32 size = 0;
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    if (e < sl_elements(type))
      size = sl_ptx_max_u32(size, sl_ptx_bits(values.value[e]) & ~SL_PTX_SIGN_BIT);
  }
  float peak = sl_warp_max(sl_ptx_float(sl_ptx_min_u32(size, SL_PTX_INFINITY_BITS)), width);
  sl_u32 least = sl_ptx_bits(0x1p-100f);
  sl_bool usable = sl_ptx_bits(global_scale) - least <= sl_ptx_bits(0x1p100f) - least;
  usable &= sl_ptx_bits(peak) != SL_PTX_INFINITY_BITS;

  float wanted = sl_ptx_mul(global_scale, sl_ptx_mul(peak, 1.0f / 6.0f));
  sl_quantized q = {{0, 0}, sl_ptx_select(usable, sl_ptx_narrow_e4m3x2(wanted, 0.0f), 0x7F)};
  float inverse = sl_ptx_select_f32(q.scale == 0, 0.0f,
                                    sl_ptx_quotient(global_scale, sl_impl_e4m3_value(q.scale)));
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    if (e < sl_elements(type))
      q.word[0] |= sl_ptx_narrow_e2m1(sl_ptx_mul(values.value[e], inverse)) << 4 * e;
  }
  return q;
}

/* Quantises a group, and gives each of its threads the scale. They are neighbours that start at a
 * multiple of their number, and all call; one past the end of a row passes zeros. type, which is
 * SL_F32, SL_F16 or SL_BF16, says how many elements count. Only SL_NVFP4 uses global_scale, which
 * is usually 448 * 6 / the tensor's largest magnitude.
 * Constant: type, format. */
SL_DEVICE sl_quantized sl_quantize(sl_acc values, sl_type type, sl_format format,
                                   float global_scale) {
  sl_ptx_trap_unless(sl_impl_is_short_float(type) && (sl_u32)format <= SL_NVFP4);
  int width = (int)sl_impl_format_group(format) / sl_elements(type);
  return format == SL_NVFP4 ? sl_impl_quantize_nvfp4(values, type, global_scale, width)
                            : sl_impl_quantize_fp8(values, type, format, width);
}

/* Every code times its scale, which for SL_NVFP4 is s * (1 / global_scale). Any thread may call it
 * alone.
 * Constant: type, format. */
SL_DEVICE sl_acc sl_dequantize(sl_quantized q, sl_type type, sl_format format, float global_scale) {
  sl_ptx_trap_unless(sl_impl_is_short_float(type) && (sl_u32)format <= SL_NVFP4);
  float unit = sl_impl_code_unit(q.scale, format, global_scale);
  sl_e4m3 codes = {{q.word[0], q.word[1]}};
  if (format != SL_NVFP4) return sl_e4m3_dequantize(codes, unit);
  sl_acc values = sl_acc_zero();
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    values.value[e] = sl_ptx_mul(sl_ptx_widen_e2m1(q.word[0] >> 4 * e), unit);
  }
  return values;
}

#endif
