/* Residual add and RMSNorm, a pack at a time. A block of any size takes a token in two passes:
 *
 *   float squares = 0;
 *   for each of this thread's packs i:
 *     residual[i] = sl_add_residual(sum, residual[i], SL_BF16);
 *     squares = sl_add_squares(squares, residual[i], SL_BF16);
 *   float factor = sl_rms_factor(sl_block_sum(squares, &scratch), hidden, 1e-6f);
 *   for each of this thread's packs i:
 *     out[i] = sl_narrow(sl_normalize(residual[i], gain[i], SL_BF16, factor), SL_BF16);
 *
 * The norm is that of the residual as stored. Elements past a row's end must be zero, as sl_load
 * leaves them. type is SL_F32, SL_F16 or SL_BF16. All is branch-free. */
#ifndef SL_FUSE_NORM_H
#define SL_FUSE_NORM_H

#include "../pack/pack.h"
#include "../ptx/math.h"

/* The next residual: sum + residual in fp32, rounded to type.
 * Constant: type. */
SL_DEVICE sl_pack sl_add_residual(sl_acc sum, sl_pack residual, sl_type type) {
  sl_acc wide = sl_widen(residual, type);
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    wide.value[e] = sl_ptx_plus(sum.value[e], wide.value[e]);
  }
  return sl_narrow(wide, type);
}

/* Adds the square of each element to squares.
 * Constant: type. */
SL_DEVICE float sl_add_squares(float squares, sl_pack pack, sl_type type) {
  sl_acc wide = sl_widen(pack, type);
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    squares = sl_ptx_fma_if(e < sl_elements(type), wide.value[e], wide.value[e], squares);
  }
  return squares;
}

/* 1 / sqrt(squares / count + epsilon), where squares is over a whole row of count elements. */
SL_DEVICE float sl_rms_factor(float squares, sl_u32 count, float epsilon) {
  return sl_ptx_rsqrt(sl_ptx_mul_add(squares, sl_ptx_reciprocal((float)count), epsilon));
}

/* x * factor * gain for each element, in fp32, ready for sl_narrow or sl_e4m3_quantize.
 * Constant: type. */
SL_DEVICE sl_acc sl_normalize(sl_pack x, sl_pack gain, sl_type type, float factor) {
  sl_acc wide = sl_widen(x, type), gains = sl_widen(gain, type);
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    wide.value[e] = sl_ptx_mul(sl_ptx_mul(wide.value[e], factor), gains.value[e]);
  }
  return wide;
}

#endif
