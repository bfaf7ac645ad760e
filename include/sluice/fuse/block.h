/* Sums and maxima over the threads of a warp or of a block.
 *
 *   __shared__ sl_scratch scratch;
 *   float total = sl_block_sum(mine, &scratch);
 *
 * Every thread gets the same bits. The order of a sum depends on the number of threads alone, so
 * ranks that launch blocks of one size agree. Threads are numbered as CUDA forms warps: x first. */
#ifndef SL_FUSE_BLOCK_H
#define SL_FUSE_BLOCK_H

#include "../ptx/math.h"
#include "../ptx/warp.h"

#define SL_IMPL_WARP 32
#define SL_IMPL_WHOLE_WARP 0xFFFFFFFFU

/* Shared memory for the block-wide functions. It needs no clearing, and one serves all of a block's
 * calls with no barrier between them. */
typedef struct sl_scratch {
  struct {
    sl_u64 of_warp[SL_IMPL_WARP];
    sl_u64 of_block;
  } impl;
} sl_scratch;

typedef enum sl_impl_fold {
  SL_IMPL_SUM_F32,
  SL_IMPL_MAX_F32,
  SL_IMPL_SUM_F64,
  SL_IMPL_MAX_U64
} sl_impl_fold;

SL_DEVICE sl_bool sl_impl_is_wide(sl_impl_fold fold) { return fold >= SL_IMPL_SUM_F64; }

/* Values travel as their bits, and a float's are the low half. */
SL_DEVICE sl_u64 sl_impl_fold_pair(sl_u64 a, sl_u64 b, sl_impl_fold fold) {
  if (fold == SL_IMPL_MAX_U64) return sl_ptx_select_u64(a > b, a, b);
  if (fold == SL_IMPL_SUM_F64) {
    return sl_ptx_bits_f64(sl_ptx_fma_f64(1.0, sl_ptx_double(a), sl_ptx_double(b)));
  }
  float x = sl_ptx_float((sl_u32)a), y = sl_ptx_float((sl_u32)b);
  return sl_ptx_bits(fold == SL_IMPL_SUM_F32 ? sl_ptx_add_rn(x, y) : sl_ptx_max_f32(x, y));
}

SL_DEVICE sl_u32 sl_impl_first_lanes(sl_u32 count) {
  return SL_IMPL_WHOLE_WARP >> (SL_IMPL_WARP - count);
}

SL_DEVICE sl_u64 sl_impl_fold_team_bits(sl_u64 bits, int width, sl_impl_fold fold) {
  sl_ptx_trap_unless(width >= 1 && width <= SL_IMPL_WARP && (width & (width - 1)) == 0);
  sl_u32 members = sl_impl_first_lanes((sl_u32)width) << (sl_ptx_laneid() & (sl_u32)-width);
  SL_UNROLL for (int step = SL_IMPL_WARP / 2; step > 0; step /= 2) {
    if (step < width) {
      sl_u64 other = sl_ptx_shuffle_xor(members, (sl_u32)bits, step);
      if (sl_impl_is_wide(fold)) {
        other |= (sl_u64)sl_ptx_shuffle_xor(members, (sl_u32)(bits >> 32), step) << 32;
      }
      bits = sl_impl_fold_pair(bits, other, fold);
    }
  }
  return bits;
}

SL_DEVICE float sl_impl_fold_team(float value, int width, sl_impl_fold fold) {
  return sl_ptx_float((sl_u32)sl_impl_fold_team_bits(sl_ptx_bits(value), width, fold));
}

/* The sum over a team: width neighbouring threads that start at a multiple of width, all of which
 * must call. width is 1, 2, 4, 8, 16 or 32. Branch-free.
 * Constant: width. */
SL_DEVICE float sl_warp_sum(float value, int width) {
  return sl_impl_fold_team(value, width, SL_IMPL_SUM_F32);
}

/* The largest value of such a team. A NaN loses to any number. Branch-free.
 * Constant: width. */
SL_DEVICE float sl_warp_max(float value, int width) {
  return sl_impl_fold_team(value, width, SL_IMPL_MAX_F32);
}

/* Folds the values of a warp's first count lanes, which all call, into lane 0. */
SL_DEVICE sl_u64 sl_impl_fold_lanes(sl_u64 bits, sl_u32 count, sl_impl_fold fold) {
  sl_u32 lane = sl_ptx_laneid(), members = sl_impl_first_lanes(count);
  SL_UNROLL for (sl_u32 step = SL_IMPL_WARP / 2; step > 0; step /= 2) {
    sl_bool paired = lane + step < count;
    sl_u32 source = sl_ptx_select(paired, lane + step, lane);
    sl_u64 other = sl_ptx_shuffle(members, (sl_u32)bits, source);
    if (sl_impl_is_wide(fold)) {
      other |= (sl_u64)sl_ptx_shuffle(members, (sl_u32)(bits >> 32), source) << 32;
    }
    bits = sl_ptx_select_u64(paired, sl_impl_fold_pair(bits, other, fold), bits);
  }
  return bits;
}

/* Each barrier also guards the scratch for the next call: the second keeps of_warp until it has
 * been read, and the first does that for the previous call's of_block. */
SL_DEVICE sl_u64 sl_impl_fold_block(sl_u64 bits, sl_scratch *scratch, sl_impl_fold fold) {
  sl_ptx_position here = sl_ptx_get_position();
  sl_u32 warp = here.thread / SL_IMPL_WARP, warps = (here.threads - 1) / SL_IMPL_WARP + 1;
  sl_u32 rest = here.threads - warp * SL_IMPL_WARP;

  bits = sl_impl_fold_lanes(bits, rest < SL_IMPL_WARP ? rest : SL_IMPL_WARP, fold);
  if (here.thread % SL_IMPL_WARP == 0) scratch->impl.of_warp[warp] = bits;
  sl_ptx_block_sync();
  if (here.thread < warps) {
    bits = sl_impl_fold_lanes(scratch->impl.of_warp[here.thread], warps, fold);
    if (here.thread == 0) scratch->impl.of_block = bits;
  }
  sl_ptx_block_sync();
  return scratch->impl.of_block;
}

/* The sum over a block of any shape and size. Every thread must call, as with __syncthreads, which
 * this includes. */
SL_DEVICE float sl_block_sum(float value, sl_scratch *scratch) {
  return sl_ptx_float((sl_u32)sl_impl_fold_block(sl_ptx_bits(value), scratch, SL_IMPL_SUM_F32));
}

/* sl_block_sum in fp64. */
SL_DEVICE double sl_block_sum_f64(double value, sl_scratch *scratch) {
  return sl_ptx_double(sl_impl_fold_block(sl_ptx_bits_f64(value), scratch, SL_IMPL_SUM_F64));
}

/* The largest value of a block, called as sl_block_sum is. A NaN loses to any number. */
SL_DEVICE float sl_block_max(float value, sl_scratch *scratch) {
  return sl_ptx_float((sl_u32)sl_impl_fold_block(sl_ptx_bits(value), scratch, SL_IMPL_MAX_F32));
}

#endif
