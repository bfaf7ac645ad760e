/* Masked multiply and accumulate, and the other reductions, in registers.
 *
 * Floats of 32 bits or fewer are combined in fp32, and f64 in its own type. Every step is one IEEE
 * operation, rounded to nearest with subnormals kept, whatever the compiler flags. So the same
 * calls in the same order give the same bits on every rank. Integers are combined in 64 bits, where
 * they wrap, and only the whole part of their weight counts.
 *
 *   sl_acc sum = sl_acc_zero();
 *   sum = sl_mask_fma(sum, pack, SL_BF16, sl_finite(pack, SL_BF16), 0.5f);
 *   out[i] = sl_narrow(sum, SL_BF16); */
#ifndef SL_PACK_ACCUM_H
#define SL_PACK_ACCUM_H

#include "../base/ranks.h"
#include "../ptx/memory.h"
#include "mask.h"

/* Each element from a where keep selects it, else from b. */
SL_DEVICE sl_acc sl_impl_choose(sl_mask keep, sl_acc a, sl_acc b, sl_type type) {
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    if (sl_impl_in_fp32(type)) {
      a.value[e] = sl_ptx_select_f32(keep.keep[e], a.value[e], b.value[e]);
    } else if (type == SL_F64) {
      if (e < 2) a.f64[e] = sl_ptx_select_f64(keep.keep[e], a.f64[e], b.f64[e]);
    } else if (e < 4) {
      a.integer[e] = sl_ptx_select_u64(keep.keep[e], a.integer[e], b.integer[e]);
    }
  }
  return a;
}

/* The same number in every element of every type. */
SL_DEVICE sl_acc sl_impl_splat(float value, sl_u64 integer) {
  double wide = sl_ptx_widen_f32(value);
  sl_acc acc = {{value, value, value, value, value, value, value, value},
                {wide, wide},
                {integer, integer, integer, integer}};
  return acc;
}

/* sum + weight * x, rounded once, where keep selects. */
SL_DEVICE sl_acc sl_impl_fma(sl_acc sum, sl_acc x, sl_type type, sl_mask keep, float weight) {
  if (sl_impl_in_fp32(type)) {
    SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
      sum.value[e] = sl_ptx_fma_if(keep.keep[e], weight, x.value[e], sum.value[e]);
    }
    return sum;
  }
  sl_acc next = sum;
  SL_UNROLL for (int e = 0; e < 4; e++) {
    if (e < 2) next.f64[e] = sl_ptx_fma_f64(sl_ptx_widen_f32(weight), x.f64[e], sum.f64[e]);
    next.integer[e] += sl_ptx_truncate(weight) * x.integer[e];
  }
  return sl_impl_choose(keep, next, sum, type);
}

/* The product, minimum or maximum of a and b. */
SL_DEVICE sl_acc sl_impl_combine(sl_acc a, sl_acc b, sl_type type, sl_op op) {
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    if (sl_impl_in_fp32(type)) {
      float x = a.value[e], y = b.value[e];
      a.value[e] = op == SL_PROD ? sl_ptx_mul(x, y) : sl_ptx_minmax_nan_f32(op, x, y);
    } else if (type == SL_F64) {
      double x = a.f64[e % 2], y = b.f64[e % 2];
      if (e < 2) a.f64[e] = op == SL_PROD ? sl_ptx_mul_f64(x, y) : sl_ptx_minmax_nan_f64(op, x, y);
    } else if (e < 4) {
      sl_u64 x = a.integer[e], y = b.integer[e];
      sl_bool below = sl_impl_is_signed(type) ? (long long)x < (long long)y : x < y;
      a.integer[e] = op == SL_PROD ? x * y : sl_ptx_select_u64(below == (op == SL_MIN), x, y);
    }
  }
  return a;
}

/* Adds weight * value to each element of sum that keep selects.
 * Elements that are masked out may hold anything, NaN included, and so may their weight.
 * Branch-free.
 * Constant: type. */
SL_DEVICE sl_acc sl_mask_fma(sl_acc sum, sl_pack value, sl_type type, sl_mask keep, float weight) {
  return sl_impl_fma(sum, sl_widen(value, type), type, keep, weight);
}

/* weight * value for each element that keep selects, and +0 for the others. Branch-free.
 * Constant: type. */
SL_DEVICE sl_acc sl_mask_mul(sl_pack value, sl_type type, sl_mask keep, float weight) {
  sl_acc factor = sl_impl_splat(weight, sl_ptx_truncate(weight));
  sl_acc product = sl_impl_combine(factor, sl_widen(value, type), type, SL_PROD);
  return sl_impl_choose(keep, product, sl_acc_zero(), type);
}

/* These two take any op, so that a round that has refused it can go on to its end. */
SL_DEVICE sl_acc sl_impl_identity(sl_type type, sl_op op) {
  sl_u64 ones = sl_impl_part_bytes(type) == 8 ? ~0ULL : 0xFFFFFFFFULL;
  sl_u64 greatest = sl_impl_is_signed(type) ? ones >> 1 : ones;
  sl_u64 least = sl_impl_is_signed(type) ? ~greatest : 0;
  if (op == SL_MIN) return sl_impl_splat(sl_ptx_float(0x7F800000U), greatest);
  if (op == SL_MAX) return sl_impl_splat(sl_ptx_float(0xFF800000U), least);
  return op == SL_PROD ? sl_impl_splat(1.0f, 1) : sl_acc_zero();
}

SL_DEVICE sl_acc sl_impl_mask_reduce(sl_acc acc, sl_pack value, sl_type type, sl_op op,
                                     sl_mask keep, float weight) {
  if (op == SL_SUM || op == SL_AVG) return sl_mask_fma(acc, value, type, keep, weight);
  sl_acc term = sl_mask_mul(value, type, sl_mask_if(1), weight);
  return sl_impl_choose(keep, sl_impl_combine(acc, term, type, op), acc, type);
}

/* What op gives over no values: 0, 1, or the type's greatest or least, which for floats is
 * infinite.
 * Constant: type, op. */
SL_DEVICE sl_acc sl_identity(sl_type type, sl_op op) {
  sl_ptx_trap_unless((sl_u32)op <= SL_AVG);
  return sl_impl_identity(type, op);
}

/* sl_mask_fma for any operation: folds weight * value into each element that keep selects.
 * Start from sl_identity. SL_AVG adds, and leaves the division to sl_mean. Branch-free.
 * Constant: type, op. */
SL_DEVICE sl_acc sl_mask_reduce(sl_acc acc, sl_pack value, sl_type type, sl_op op, sl_mask keep,
                                float weight) {
  sl_ptx_trap_unless((sl_u32)op <= SL_AVG);
  return sl_impl_mask_reduce(acc, value, type, op, keep, weight);
}

/* Adds weight to each element of total that keep selects: the divisor for sl_mean. Branch-free.
 * Constant: type. */
SL_DEVICE sl_acc sl_mask_tally(sl_acc total, sl_type type, sl_mask keep, float weight) {
  return sl_impl_fma(total, sl_impl_splat(1.0f, 1), type, keep, weight);
}

/* sum / total for each element, and +0 where total is zero. Integers round towards zero.
 * Division has a slow path, so this is the one primitive that branches on its data.
 * Constant: type. */
SL_DEVICE sl_acc sl_mean(sl_acc sum, sl_acc total, sl_type type) {
  sl_mask nothing;
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    nothing.keep[e] = total.integer[e % 4] == 0;
    if (type == SL_F64) nothing.keep[e] = sl_ptx_within_f64(total.f64[e % 2], 0.0);
    if (sl_impl_in_fp32(type)) nothing.keep[e] = sl_ptx_within(total.value[e], 0.0f);
  }
  sum = sl_impl_choose(nothing, sl_acc_zero(), sum, type);
  total = sl_impl_choose(nothing, sl_impl_splat(1.0f, 1), total, type);

  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    if (sl_impl_in_fp32(type)) {
      sum.value[e] = sl_ptx_div(sum.value[e], total.value[e]);
    } else if (type == SL_F64) {
      if (e < 2) sum.f64[e] = sl_ptx_div_f64(sum.f64[e], total.f64[e]);
    } else if (e < 4) {
      sl_u64 x = sum.integer[e], y = total.integer[e];
      sum.integer[e] = sl_impl_is_signed(type) ? (sl_u64)((long long)x / (long long)y) : x / y;
    }
  }
  return sum;
}

typedef struct sl_impl_weights {
  float of[SL_BATCH];
} sl_impl_weights;

/* The weights of the batch's chosen ranks, from any memory; 1 where there is no table. Callers do
 * this before they wait, because after the wait it would be a further round trip. */
SL_DEVICE sl_impl_weights sl_impl_read_weights(const float *weights, int first, sl_u32 chosen) {
  sl_impl_weights batch;
  sl_u64 table = (sl_u64)weights + (sl_u64)first * sizeof(float);
  chosen &= (sl_u32)sl_impl_ones_if(weights != 0);
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_u32 one = 0x3F800000U;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): C cannot add to a null pointer. */
    const void *at = (const void *)(table + (sl_u64)k * sizeof(float));
    batch.of[k] = sl_ptx_float(sl_ptx_ld_weak_generic_if(chosen & 1U << k, at, 4, one));
  }
  return batch;
}

#endif
