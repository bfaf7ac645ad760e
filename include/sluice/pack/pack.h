/* Packs and accumulators: 16 bytes of elements as they travel, and the same ready for arithmetic.
 *
 *   sl_acc x = sl_widen(in[i], SL_BF16);
 *   x.value[0] += 1.0f;
 *   out[i] = sl_narrow(x, SL_BF16);
 *
 * "Constant: type" marks an argument that folds away when it is a compile-time constant. A run-time
 * value works too, and costs a branch on that value.
 *
 * A call that has no status traps, before it writes, on a type or setting that it does not take.
 * But sl_load and the arithmetic on packs also run in a round that has been refused, where a trap
 * would keep sl_check from naming the cause. To them a value outside sl_type is a type of NaNs. */
#ifndef SL_PACK_PACK_H
#define SL_PACK_PACK_H

#include "../ptx/scalar.h"

/* One pack's elements. The type decides which member counts, and the others cost no register. */
typedef struct sl_acc {
  float value[SL_MAX_ELEMENTS]; /* SL_F16 and SL_BF16, or four of SL_F32 */
  double f64[2];
  sl_u64 integer[4]; /* four of 32 bits, extended as their type has it, or two of 64 */
} sl_acc;

/* A pack that is +0 in every type. */
SL_DEVICE sl_pack sl_pack_zero(void) {
  sl_pack pack = {{0, 0, 0, 0}};
  return pack;
}

/* An accumulator of +0. */
SL_DEVICE sl_acc sl_acc_zero(void) {
  sl_acc acc = {{0, 0, 0, 0, 0, 0, 0, 0}, {0, 0}, {0, 0, 0, 0}};
  return acc;
}

SL_DEVICE sl_bool sl_impl_is_type(sl_type type) { return (sl_u32)type <= SL_BYTES; }

/* Whether an accumulator's `value` is the member that counts. */
SL_DEVICE sl_bool sl_impl_in_fp32(sl_type type) {
  return sl_impl_is_short_float(type) || !sl_impl_is_type(type);
}

SL_DEVICE sl_pack sl_impl_pack_of_nans(void) {
  sl_pack pack = {{SL_PTX_NAN_BITS, SL_PTX_NAN_BITS, SL_PTX_NAN_BITS, SL_PTX_NAN_BITS}};
  return pack;
}

/* Element e in the low bits. e is a constant after unrolling. */
SL_DEVICE sl_u64 sl_impl_element(sl_pack pack, sl_type type, int e) {
  if (sl_impl_part_bytes(type) == 2) return pack.word[e / 2] >> (e % 2 * 16);
  if (sl_impl_part_bytes(type) == 4) return pack.word[e % 4];
  return (sl_u64)pack.word[e % 2 * 2 + 1] << 32 | pack.word[e % 2 * 2];
}

/* Unpacks every element, which is exact. Branch-free.
 * Constant: type. */
SL_DEVICE sl_acc sl_widen(sl_pack pack, sl_type type) {
  sl_acc acc = sl_acc_zero();
  SL_UNROLL for (int w = 0; w < 4; w++) {
    sl_u32 word = pack.word[w];
    if (type == SL_F32) {
      acc.value[w] = sl_ptx_float(word);
    } else if (type == SL_F16) {
      acc.value[2 * w] = sl_ptx_widen_f16(word);
      acc.value[2 * w + 1] = sl_ptx_widen_f16(word >> 16);
    } else if (type == SL_BF16) {
      acc.value[2 * w] = sl_ptx_float(word << 16);
      acc.value[2 * w + 1] = sl_ptx_float(word & 0xFFFF0000U);
    } else if (!sl_impl_is_type(type)) {
      acc.value[2 * w] = acc.value[2 * w + 1] = sl_ptx_float(SL_PTX_NAN_BITS);
    } else if (type == SL_F64) {
      acc.f64[w % 2] = sl_ptx_double(sl_impl_element(pack, type, w));
    } else {
      acc.integer[w] = type == SL_I32 ? (sl_u64)(int)word : sl_impl_element(pack, type, w);
    }
  }
  return acc;
}

/* Rounds every element to the nearest value of type, ties to even.
 * A float that is too large becomes an infinity, and an integer wraps. Branch-free.
 * Constant: type. */
SL_DEVICE sl_pack sl_narrow(sl_acc acc, sl_type type) {
  sl_pack pack = sl_impl_pack_of_nans();
  SL_UNROLL for (int w = 0; w < 4; w++) {
    if (type == SL_F32) {
      pack.word[w] = sl_ptx_bits(acc.value[w]);
    } else if (type == SL_F16) {
      pack.word[w] = sl_ptx_narrow_f16x2(acc.value[2 * w], acc.value[2 * w + 1]);
    } else if (type == SL_BF16) {
      pack.word[w] = sl_ptx_narrow_bf16x2(acc.value[2 * w], acc.value[2 * w + 1]);
    } else if (sl_type_bytes(type) == 8) {
      sl_u64 bits = type == SL_F64 ? sl_ptx_bits_f64(acc.f64[w / 2]) : acc.integer[w / 2];
      pack.word[w] = (sl_u32)(bits >> (w % 2 * 32));
    } else if (sl_impl_is_type(type)) {
      pack.word[w] = (sl_u32)acc.integer[w];
    }
  }
  return pack;
}

#endif
