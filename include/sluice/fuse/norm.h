/* Residual add and RMSNorm, a pack at a time. A block of any size takes a token in two passes:
 *
 *   for each of this thread's packs i:
 *     residual[i] = sl_add_residual(sl_widen(sum[i], SL_BF16), residual[i], SL_BF16);
 *   float squares = sl_row_squares(residual, hidden, SL_BF16, &scratch);
 *   float factor = sl_rms_factor(squares, hidden, 1e-6f);
 *   for each of this thread's packs i:
 *     out[i] = sl_narrow(sl_normalize(residual[i], gain[i], SL_BF16, factor), SL_BF16);
 *
 * The norm is that of the residual as stored. Elements past a row's end must be zero, as sl_load
 * leaves them. sl_add_residual takes every type. The others take SL_F32, SL_F16 and SL_BF16, and
 * trap on the rest. No branch depends on a value. */
#ifndef SL_FUSE_NORM_H
#define SL_FUSE_NORM_H

#include "../pack/buffer.h"
#include "block.h"

/* The next residual: sum + residual, rounded to type. Floats of 32 bits or fewer are added in fp32,
 * and integers wrap.
 * Constant: type. */
SL_DEVICE sl_pack sl_add_residual(sl_acc sum, sl_pack residual, sl_type type) {
  sl_ptx_trap_unless(sl_impl_is_type(type));
  sl_acc wide = sl_widen(residual, type);
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    if (sl_impl_is_short_float(type)) {
      wide.value[e] = sl_ptx_add_rn(sum.value[e], wide.value[e]);
    } else if (type == SL_F64) {
      if (e < 2) wide.f64[e] = sl_ptx_fma_f64(1.0, sum.f64[e], wide.f64[e]);
    } else if (e < 4) {
      wide.integer[e] += sum.integer[e];
    }
  }
  return sl_narrow(wide, type);
}

/* sl_add_residual for a sum that is already rounded to type. fp32 has over twice the precision of
 * f16 and bf16, so adding in those gives the bits of adding in fp32 and rounding again. */
SL_DEVICE sl_pack sl_impl_add_rounded(sl_pack sum, sl_pack residual, sl_type type) {
  if (type == SL_F32) return sl_add_residual(sl_widen(sum, type), residual, type);
  SL_UNROLL for (int w = 0; w < 4; w++) sum.word[w] =
      sl_ptx_add_pairs(sum.word[w], residual.word[w], type);
  return sum;
}

/* Adds the square of each element to squares.
 * Constant: type. */
SL_DEVICE float sl_add_squares(float squares, sl_pack pack, sl_type type) {
  sl_ptx_trap_unless(sl_impl_is_short_float(type));
  sl_acc wide = sl_widen(pack, type);
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    squares = sl_ptx_fma_if(e < sl_elements(type), wide.value[e], wide.value[e], squares);
  }
  return squares;
}

/* sl_warp_sum of the squares of 32 packs from `first` on, by one thread. That tree joins the
 * farthest lanes first, so the packs come in bit-reversed order. */
SL_DEVICE float sl_impl_squares_alone(const void *row, sl_u32 first, sl_u32 count, sl_type type) {
  float held[5] = {0, 0, 0, 0, 0}, sum = 0;
  SL_IMPL_NO_UNROLL for (sl_u32 n = 0; n < SL_IMPL_WARP; n++) {
    sl_u32 lane = (n & 1) << 4 | (n & 2) << 2 | (n & 4) | (n & 8) >> 2 | n >> 4;
    sum = sl_add_squares(0, sl_load(row, first + lane, count, type), type);
    SL_UNROLL for (int level = 0; level < 5; level++) {
      sl_u32 low = n % (2U << level) + 1;
      held[level] = sl_ptx_select_f32(low == 1U << level, sum, held[level]);
      sum = sl_ptx_add_if(low == 2U << level, held[level], sum);
    }
  }
  return sum;
}

/* The sum of the squares of a row of count values in global memory, with the same bits for any
 * block. Each 32 packs are summed as sl_warp_sum does it, every 32nd of those sums are added in
 * turn, and sl_warp_sum's tree joins the results. Up to 1024 packs that is sl_block_sum with a
 * thread for each. Every thread of the block must call. It starts with a barrier, so the block may
 * have just written the row.
 * Constant: type. */
SL_DEVICE float sl_row_squares(const void *row, sl_u32 count, sl_type type, sl_scratch *scratch) {
  sl_ptx_trap_unless(sl_impl_is_short_float(type));
  sl_ptx_position here = sl_ptx_get_position();
  sl_bool alone = here.threads < SL_IMPL_WARP;
  sl_u32 width = alone ? 1 : SL_IMPL_WARP, teams = here.threads / width, team = here.thread / width;
  sl_ptx_block_sync();
  SL_IMPL_NO_UNROLL for (sl_u32 j = team; j < SL_IMPL_WARP && team < teams; j += teams) {
    float sum = 0;
    SL_IMPL_NO_UNROLL for (sl_u32 first = j * SL_IMPL_WARP; first < sl_packs(count, type);
                           first += SL_IMPL_WARP * SL_IMPL_WARP) {
      sum = sl_ptx_add_rn(
          sum, alone ? sl_impl_squares_alone(row, first, count, type)
                     : sl_warp_sum(sl_add_squares(
                                       0, sl_load(row, first + sl_ptx_laneid(), count, type), type),
                                   SL_IMPL_WARP));
    }
    if (here.thread % width == 0) scratch->impl.of_warp[j] = sl_ptx_bits(sum);
  }
  sl_ptx_block_sync();
  float sums[SL_IMPL_WARP];
  SL_UNROLL for (int j = 0; j < SL_IMPL_WARP; j++) sums[j] =
      sl_ptx_float((sl_u32)scratch->impl.of_warp[j]);
  sl_ptx_block_sync(); /* frees the scratch for the next call */
  SL_UNROLL for (int step = SL_IMPL_WARP / 2; step > 0; step /= 2) {
    SL_UNROLL for (int j = 0; j < SL_IMPL_WARP / 2; j++) {
      if (j < step) sums[j] = sl_ptx_add_rn(sums[j], sums[j + step]);
    }
  }
  return sums[0];
}

/* 1 / sqrt(squares / count + epsilon), where squares is over a whole row of count elements. */
SL_DEVICE float sl_rms_factor(float squares, sl_u32 count, float epsilon) {
  return sl_ptx_rsqrt(sl_ptx_fma_rn(squares, sl_ptx_reciprocal((float)count), epsilon));
}

SL_DEVICE sl_acc sl_impl_scale(sl_acc x, float factor, sl_acc gain) {
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) x.value[e] =
      sl_ptx_mul(sl_ptx_mul(x.value[e], factor), gain.value[e]);
  return x;
}

/* x * factor * gain for each element, in fp32, ready for sl_narrow or sl_e4m3_quantize.
 * Constant: type. */
SL_DEVICE sl_acc sl_normalize(sl_pack x, sl_pack gain, sl_type type, float factor) {
  sl_ptx_trap_unless(sl_impl_is_short_float(type));
  return sl_impl_scale(sl_widen(x, type), factor, sl_widen(gain, type));
}

#endif
