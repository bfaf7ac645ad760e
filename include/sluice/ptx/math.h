/* Internal: the inline PTX of the gate, the norm and the number formats. As in scalar.h, no
 * compiler flag changes what any of it computes, and none of it branches. */
#ifndef SL_PTX_MATH_H
#define SL_PTX_MATH_H

#include "scalar.h"

/* sm_89 brought conversions to and from e4m3. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
#define SL_PTX_E4M3 1
#else
#define SL_PTX_E4M3 0
#endif

#define SL_PTX_INFINITY_BITS 0x7F800000U
#define SL_PTX_SIGN_BIT 0x80000000U

SL_DEVICE float sl_ptx_add_rn(float a, float b) { return sl_ptx_add_if(1, a, b); }

SL_DEVICE float sl_ptx_fma_rn(float a, float b, float c) { return sl_ptx_fma_if(1, a, b, c); }

/* Adds two pairs of f16 or bf16. sm_80 has no add for bf16, so that is a * 1 + b. */
SL_DEVICE sl_u32 sl_ptx_add_pairs(sl_u32 a, sl_u32 b, sl_type type) {
  if (type == SL_F16) {
    SL_PTX_ASM("add.rn.f16x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
  } else {
    SL_PTX_ASM("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(0x3F803F80U), "r"(b));
  }
  return a;
}

SL_DEVICE float sl_ptx_neg_f32(float value) {
  SL_PTX_ASM("neg.f32 %0, %1;" : "=f"(value) : "f"(value));
  return value;
}

SL_DEVICE float sl_ptx_abs_f32(float value) {
  SL_PTX_ASM("abs.f32 %0, %1;" : "=f"(value) : "f"(value));
  return value;
}

/* A NaN loses to a number. */
SL_DEVICE float sl_ptx_max_f32(float a, float b) {
  SL_PTX_ASM("max.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
}

SL_DEVICE sl_u32 sl_ptx_min_u32(sl_u32 a, sl_u32 b) {
  SL_PTX_ASM("min.u32 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
  return a;
}

SL_DEVICE sl_bool sl_ptx_is_number(float value) {
  return sl_ptx_within(value, sl_ptx_float(SL_PTX_INFINITY_BITS));
}

/* 2 to the power, within 2 ulp. */
SL_DEVICE float sl_ptx_exp2(float power) {
  SL_PTX_ASM("ex2.approx.f32 %0, %1;" : "=f"(power) : "f"(power));
  return power;
}

/* 1 / sqrt(value), within 2 ulp. */
SL_DEVICE float sl_ptx_rsqrt(float value) {
  SL_PTX_ASM("rsqrt.approx.f32 %0, %1;" : "=f"(value) : "f"(value));
  return value;
}

/* 1 / divisor, for a divisor from 2^-126 to 2^126: an estimate and one Newton step. */
SL_DEVICE float sl_ptx_reciprocal(float divisor) {
  float estimate;
  SL_PTX_ASM("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(divisor));
  float error = sl_ptx_fma_rn(sl_ptx_neg_f32(divisor), estimate, 1.0f);
  return sl_ptx_fma_rn(estimate, error, estimate);
}

/* The fast path of IEEE division, without the branch to the slow one: exact to rounding for a
 * divisor as above, a normal quotient, and a dividend that is zero or at least 2^-100.
 * An infinite dividend, or a quotient that overflows, gives NaN. */
SL_DEVICE float sl_ptx_quotient(float dividend, float divisor) {
  float reciprocal = sl_ptx_reciprocal(divisor), estimate = sl_ptx_mul(dividend, reciprocal);
  float excess = sl_ptx_fma_rn(divisor, estimate, sl_ptx_neg_f32(dividend));
  return sl_ptx_fma_rn(sl_ptx_neg_f32(excess), reciprocal, estimate);
}

/* dividend / divisor for a conversion that saturates below 2^10 and rounds 2^-12 to zero. Between
 * those it is sl_ptx_quotient for any finite divisor but zero. A larger quotient is approximate, or
 * infinite. A dividend that is not finite gives NaN, as does any other divisor. */
SL_DEVICE float sl_ptx_bounded_quotient(float dividend, float divisor) {
  float factor = sl_ptx_select_f32(sl_ptx_within(divisor, 1.0f), 0x1p64f, 0x1p-64f);
  float scaled = sl_ptx_mul(dividend, factor);
  divisor = sl_ptx_mul(divisor, factor); /* from 2^-85 to 2^64 */
  float estimate = sl_ptx_mul(scaled, sl_ptx_reciprocal(divisor));
  return sl_ptx_select_f32(sl_ptx_within(estimate, 0x1p10f), sl_ptx_quotient(scaled, divisor),
                           sl_ptx_fma_rn(dividend, 0.0f, estimate));
}

/* ---- e4m3: a sign, 4 bits of exponent with bias 7, 3 of fraction; 0x7F and 0xFF are NaN ---- */

#if !SL_PTX_E4M3
SL_DEVICE sl_u32 sl_ptx_narrow_e4m3(float value) {
  sl_u32 size = sl_ptx_bits(value) & ~SL_PTX_SIGN_BIT, sign = sl_ptx_bits(value) >> 24 & 0x80;
  sl_u32 normal = ((size + 0x7FFFF + (size >> 20 & 1)) >> 20) - ((127 - 7) << 3);
  /* The last place of 2^14 is e4m3's smallest step, so the addition rounds. */
  sl_u32 subnormal = sl_ptx_bits(sl_ptx_add_rn(sl_ptx_float(size), 16384.0f)) & 0xF;
  sl_u32 code = sl_ptx_select(size < sl_ptx_bits(0.015625f), subnormal, normal);
  code = sl_ptx_select(code > 0x7E, 0x7E, code);
  return sl_ptx_select(size > SL_PTX_INFINITY_BITS, 0x7F, code | sign);
}

/* The f16 whose fields are the code's is 2^-8 of its value. */
SL_DEVICE float sl_ptx_widen_e4m3(sl_u32 low_byte) {
  sl_u32 size = low_byte & 0x7F, half = (low_byte & 0x80) << 8 | size << 7;
  return sl_ptx_mul(sl_ptx_widen_f16(sl_ptx_select(size == 0x7F, 0x7FFF, half)), 256.0f);
}
#endif

/* Two codes in the low half. */
SL_DEVICE sl_u32 sl_ptx_narrow_e4m3x2(float low, float high) {
#if SL_PTX_E4M3
  unsigned short codes;
  SL_PTX_ASM("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
  return codes;
#else
  return sl_ptx_narrow_e4m3(low) | sl_ptx_narrow_e4m3(high) << 8;
#endif
}

SL_DEVICE void sl_ptx_widen_e4m3x2(sl_u32 low_half, float *low, float *high) {
#if SL_PTX_E4M3
  sl_u32 halves;
  SL_PTX_ASM("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"((unsigned short)low_half));
  *low = sl_ptx_widen_f16(halves);
  *high = sl_ptx_widen_f16(halves >> 16);
#else
  *low = sl_ptx_widen_e4m3(low_half);
  *high = sl_ptx_widen_e4m3(low_half >> 8);
#endif
}

/* ---- UE8M0: 2 to the power of a byte less 127; 0xFF is NaN ---- */

/* Rounds up a value from 0 to 2^127. */
SL_DEVICE sl_u32 sl_ptx_narrow_ue8m0(float value) {
  sl_u32 bits = sl_ptx_bits(value);
  return sl_ptx_select(bits <= sl_ptx_bits(0x1p-127f), 0, (bits + 0x7FFFFF) >> 23);
}

SL_DEVICE float sl_ptx_widen_ue8m0(sl_u32 byte) {
  sl_u32 bits = sl_ptx_max_u32(byte << 23, sl_ptx_bits(0x1p-127f));
  return sl_ptx_float(sl_ptx_select(byte == 0xFF, SL_PTX_NAN_BITS, bits));
}

/* ---- e2m1: a sign, and one of 0, 0.5, 1, 1.5, 2, 3, 4 and 6 ---- */

/* Rounds to the nearest, ties to even. What is too large, or NaN, becomes 6 with its sign. */
SL_DEVICE sl_u32 sl_ptx_narrow_e2m1(float value) {
  sl_u32 size = sl_ptx_min_u32(sl_ptx_bits(value) & ~SL_PTX_SIGN_BIT, sl_ptx_bits(6.0f));
  sl_u32 normal = ((size + 0x1FFFFF + (size >> 22 & 1)) >> 22) - ((127 - 1) << 1);
  /* The last place of 2^22 is e2m1's smallest step, so the addition rounds. */
  sl_u32 subnormal = sl_ptx_bits(sl_ptx_add_rn(sl_ptx_float(size), 0x1p22f)) & 3;
  return sl_ptx_select(size < sl_ptx_bits(1.0f), subnormal, normal) |
         (sl_ptx_bits(value) >> 28 & 8);
}

/* The f16 whose fields are the code's is 2^-14 of its value. */
SL_DEVICE float sl_ptx_widen_e2m1(sl_u32 low_nibble) {
  return sl_ptx_mul(sl_ptx_widen_f16((low_nibble & 8) << 12 | (low_nibble & 7) << 9), 0x1p14f);
}

#endif
