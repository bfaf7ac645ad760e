/* FP8: e4m3 codes, and the scale that a group of them shares, in registers and in rows of any
 * length and alignment. It gives the same bits on every architecture, and no branch depends on a
 * value.
 *
 *   float peak = sl_warp_max(sl_peak(x, SL_BF16), 16);    16 threads hold 128 values
 *   float scale = sl_e4m3_scale(peak);
 *   sl_e4m3 codes = sl_e4m3_quantize(x, scale);
 *   sl_acc near_x = sl_e4m3_dequantize(codes, scale);
 *
 * type is that of the values, so an index means what it does to sl_load. It is SL_F32, SL_F16 or
 * SL_BF16, and any other traps. An sl_acc here is one of those three: only its `value` counts.
 *
 * A value that is not finite has no part in the scale and comes back as NaN, so it neither spoils
 * its group nor passes for a number. The only NaN written is 0x7F, so no word is the sentinel. */
#ifndef SL_FUSE_FP8_H
#define SL_FUSE_FP8_H

#include "../pack/buffer.h"
#include "../pack/pack.h"
#include "../ptx/math.h"
#include "block.h"
#include "norm_types.h"

#define SL_IMPL_E4M3_MAX 448.0f

/* An accumulator's codes, element 0 in the low byte of word 0. For SL_F32 only word 0 counts. */
typedef struct sl_e4m3 {
  SL_IMPL_ALIGNED(8) sl_u32 word[2];
} sl_e4m3;

/* Rounds every element to the nearest e4m3, ties to even.
 * What is too large, an infinity included, becomes 448 with its sign. NaN stays NaN. */
SL_DEVICE sl_e4m3 sl_impl_e4m3_narrow(sl_acc acc) {
  sl_e4m3 codes;
  SL_UNROLL for (int w = 0; w < 2; w++) {
    codes.word[w] = sl_ptx_narrow_e4m3x2(acc.value[4 * w], acc.value[4 * w + 1]) |
                    sl_ptx_narrow_e4m3x2(acc.value[4 * w + 2], acc.value[4 * w + 3]) << 16;
  }
  return codes;
}

/* Converts every code to fp32, which is exact. */
SL_DEVICE sl_acc sl_impl_e4m3_widen(sl_e4m3 codes) {
  sl_acc acc = sl_acc_zero();
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e += 2) {
    sl_ptx_widen_e4m3x2(codes.word[e / 4] >> (e % 4 * 8), &acc.value[e], &acc.value[e + 1]);
  }
  return acc;
}

/* The largest magnitude among the finite elements, or 0. type says how many elements count.
 * Constant: type. */
SL_DEVICE float sl_peak(sl_acc acc, sl_type type) {
  sl_ptx_trap_unless(sl_impl_is_short_float(type));
  float peak = 0.0f;
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    sl_bool counts = sl_ptx_within(acc.value[e], 3.402823466e+38f);
    counts &= e < sl_elements(type);
    peak = sl_ptx_select_f32(counts, sl_ptx_max_f32(peak, sl_ptx_abs_f32(acc.value[e])), peak);
  }
  return peak;
}

/* The scale of a group with this peak: peak / 448, and at least 2^-90, so that it can be divided by
 * even if the group is all zeros. */
SL_DEVICE float sl_e4m3_scale(float peak) {
  return sl_ptx_max_f32(sl_ptx_quotient(peak, SL_IMPL_E4M3_MAX), 0x1p-90f);
}

/* Every element divided by scale, and rounded to the nearest e4m3, ties to even. A finite element
 * whose quotient is too large, even for fp32, becomes 448 with its sign. scale is sl_e4m3_scale's
 * or a calibrated one; if it is zero or not finite, every code is NaN. */
SL_DEVICE sl_e4m3 sl_e4m3_quantize(sl_acc acc, float scale) {
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    acc.value[e] = sl_ptx_bounded_quotient(acc.value[e], scale);
  }
  return sl_impl_e4m3_narrow(acc);
}

/* Every code times scale, rounded once. */
SL_DEVICE sl_acc sl_e4m3_dequantize(sl_e4m3 codes, float scale) {
  sl_acc acc = sl_impl_e4m3_widen(codes);
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) acc.value[e] =
      sl_ptx_mul(acc.value[e], scale);
  return acc;
}

SL_DEVICE sl_bool sl_impl_codes_are_whole(const void *row, sl_u64 index, sl_u64 count,
                                          sl_type type) {
  sl_u64 bytes = (sl_u64)sl_elements(type);
  return (sl_u64)row % bytes == 0 && index < count / bytes;
}

/* The codes of pack number index in a row of count codes. Those past the end are +0 and not read.
 * Constant: type. */
SL_DEVICE sl_e4m3 sl_e4m3_load(const void *row, sl_u64 index, sl_u64 count, sl_type type) {
  sl_ptx_trap_unless(sl_impl_is_short_float(type));
  const unsigned char *at = (const unsigned char *)row + index * (sl_u64)sl_elements(type);
  sl_e4m3 codes = {{0, 0}};
  if (!sl_impl_codes_are_whole(row, index, count, type)) {
    sl_mask inside = sl_inside(index, count, type);
    SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
      if (e < sl_elements(type) && inside.keep[e]) codes.word[e / 4] |= (sl_u32)at[e] << e % 4 * 8;
    }
  } else if (type == SL_F32) {
    codes.word[0] = *(const sl_u32 *)at;
  } else {
    codes = *(const sl_e4m3 *)at;
  }
  return codes;
}

/* Writes the codes of pack number index in a row of count codes, and nothing past the end.
 * Constant: type. */
SL_DEVICE void sl_e4m3_store(void *row, sl_u64 index, sl_u64 count, sl_type type, sl_e4m3 codes) {
  sl_ptx_trap_unless(sl_impl_is_short_float(type));
  unsigned char *at = (unsigned char *)row + index * (sl_u64)sl_elements(type);
  if (!sl_impl_codes_are_whole(row, index, count, type)) {
    sl_mask inside = sl_inside(index, count, type);
    SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
      unsigned char code = (unsigned char)(codes.word[e / 4] >> e % 4 * 8);
      if (e < sl_elements(type) && inside.keep[e]) at[e] = code;
    }
  } else if (type == SL_F32) {
    *(sl_u32 *)at = codes.word[0];
  } else {
    *(sl_e4m3 *)at = codes;
  }
}

/* Quantises a row of count values in global memory, and writes 1 scale or one for each group, or
 * reads 1. Every thread of the block must call. It starts with a barrier, so the block may have
 * just written the row. codes must not overlap the row.
 * Constant: type, scaling. */
SL_DEVICE void sl_e4m3_quantize_row(const void *row, void *codes, float *scales, sl_u32 count,
                                    sl_type type, sl_scaling scaling, sl_scratch *scratch) {
  sl_ptx_trap_unless(sl_impl_is_short_float(type) && (sl_u32)scaling <= SL_PER_TENSOR);
  sl_ptx_position here = sl_ptx_get_position();
  sl_u32 packs = (sl_u32)sl_packs(count, type);

  /* A team of threads takes a span of packs. Threads that fill no team stay idle. */
  sl_u32 span = packs, spans = 1, width = here.threads;
  if (scaling == SL_PER_GROUP) {
    span = SL_E4M3_GROUP / (sl_u32)sl_elements(type);
    spans = (packs + span - 1) / span;
    for (width = span; width > here.threads;) width /= 2;
  }
  sl_u32 teams = here.threads / width, team = here.thread / width, member = here.thread % width;

  sl_ptx_block_sync();
  for (sl_u32 s = team; s < spans && team < teams; s += teams) {
    sl_u32 first = s * span + member, end = (s + 1) * span;
    float peak = 0.0f;
    SL_IMPL_NO_UNROLL for (sl_u32 i = first; i < end && scaling != SL_PER_TENSOR; i += width) {
      peak = sl_ptx_max_f32(peak, sl_peak(sl_widen(sl_load(row, i, count, type), type), type));
    }
    peak = scaling == SL_PER_GROUP ? sl_warp_max(peak, (int)width) : sl_block_max(peak, scratch);

    float scale = scaling == SL_PER_TENSOR ? *scales : sl_e4m3_scale(peak);
    if (member == 0 && scaling != SL_PER_TENSOR) scales[s] = scale;
    SL_IMPL_NO_UNROLL for (sl_u32 i = first; i < end; i += width) {
      sl_acc values = sl_widen(sl_load(row, i, count, type), type);
      sl_e4m3_store(codes, i, count, type, sl_e4m3_quantize(values, scale));
    }
  }
}

#endif
