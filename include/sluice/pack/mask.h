/* Element masks, the tests that yield them, and select. All are branch-free.
 *
 * A mask selects and never multiplies, so what it leaves out may be NaN or infinite. It is one
 * truth value per element, which the compiler keeps in predicate registers.
 *
 *   sl_mask good = sl_within(pack, SL_F16, 6000.0f);
 *   pack = sl_select(pack, sl_pack_zero(), SL_F16, good); */
#ifndef SL_PACK_MASK_H
#define SL_PACK_MASK_H

#include "pack.h"

/* A flag for each element of a pack. Only as many count as a pack has elements. */
typedef struct sl_mask {
  sl_bool keep[SL_MAX_ELEMENTS];
} sl_mask;

/* Every element if keep holds, else none. */
SL_DEVICE sl_mask sl_mask_if(sl_bool keep) {
  sl_mask mask = {{keep, keep, keep, keep, keep, keep, keep, keep}};
  return mask;
}

/* The elements of pack number index that lie inside a buffer of count elements.
 * Constant: type. */
SL_DEVICE sl_mask sl_inside(sl_u64 index, sl_u64 count, sl_type type) {
  sl_u64 first = index * (sl_u64)sl_elements(type), step = type == SL_BYTES ? 4 : 1;
  sl_mask mask;
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) mask.keep[e] =
      first + (sl_u64)e * step < count;
  return mask;
}

SL_DEVICE sl_mask sl_impl_within(sl_pack pack, sl_type type, float limit, double wide_limit) {
  sl_acc wide = sl_widen(pack, type);
  sl_mask mask;
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    if (sl_impl_in_fp32(type)) {
      mask.keep[e] = sl_ptx_within(wide.value[e], limit);
    } else {
      sl_u64 bits = wide.integer[e % 4];
      double integer = sl_impl_is_signed(type) ? (double)(long long)bits : (double)bits;
      mask.keep[e] = sl_ptx_within_f64(type == SL_F64 ? wide.f64[e % 2] : integer, wide_limit);
    }
  }
  return mask;
}

/* The elements with |x| <= limit. NaN always fails. Integers are compared as doubles.
 * Constant: type. */
SL_DEVICE sl_mask sl_within(sl_pack pack, sl_type type, float limit) {
  return sl_impl_within(pack, type, limit, sl_ptx_widen_f32(limit));
}

/* The elements that are neither NaN nor infinite.
 * Constant: type. */
SL_DEVICE sl_mask sl_finite(sl_pack pack, sl_type type) {
  return sl_impl_within(pack, type, 3.402823466e+38f, 1.7976931348623157e+308);
}

/* The elements in both masks. */
SL_DEVICE sl_mask sl_and(sl_mask a, sl_mask b) {
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) a.keep[e] &= b.keep[e];
  return a;
}

/* The elements in either mask. */
SL_DEVICE sl_mask sl_or(sl_mask a, sl_mask b) {
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) a.keep[e] |= b.keep[e];
  return a;
}

/* The elements that mask leaves out. */
SL_DEVICE sl_mask sl_not(sl_mask mask) {
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) mask.keep[e] = !mask.keep[e];
  return mask;
}

/* How many elements mask selects.
 * Constant: type. */
SL_DEVICE int sl_count(sl_mask mask, sl_type type) {
  int count = 0;
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    count += (int)mask.keep[e] & (int)(e < sl_impl_parts(type));
  }
  return count;
}

/* Whether mask selects any element.
 * Constant: type. */
SL_DEVICE sl_bool sl_any(sl_mask mask, sl_type type) {
  sl_bool any = 0;
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    if (e < sl_impl_parts(type)) any |= mask.keep[e];
  }
  return any;
}

/* Whether mask selects every element.
 * Constant: type. */
SL_DEVICE sl_bool sl_all(sl_mask mask, sl_type type) { return !sl_any(sl_not(mask), type); }

/* The elements of kept that keep selects, and the others from otherwise, bit for bit.
 * Constant: type. */
SL_DEVICE sl_pack sl_select(sl_pack kept, sl_pack otherwise, sl_type type, sl_mask keep) {
  sl_pack pack;
  SL_UNROLL for (int w = 0; w < 4; w++) {
    if (sl_impl_part_bytes(type) == 8) {
      pack.word[w] = sl_ptx_select(keep.keep[w / 2], kept.word[w], otherwise.word[w]);
    } else if (sl_impl_part_bytes(type) == 4) {
      pack.word[w] = sl_ptx_select(keep.keep[w], kept.word[w], otherwise.word[w]);
    } else {
      sl_u32 low = sl_ptx_select(keep.keep[2 * w], kept.word[w], otherwise.word[w]);
      sl_u32 high = sl_ptx_select(keep.keep[2 * w + 1], kept.word[w], otherwise.word[w]);
      pack.word[w] = (low & 0xFFFFU) | (high & 0xFFFF0000U);
    }
  }
  return pack;
}

#endif
