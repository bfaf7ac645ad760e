/* The largest value with its index, over two candidates, a warp or a block.
 *
 *   sl_candidate best = sl_no_candidate();
 *   for (int i = threadIdx.x; i < count; i += blockDim.x) {
 *     sl_candidate next = {logits[i], i};
 *     best = sl_argmax(best, next);
 *   }
 *   best = sl_block_argmax(best, &scratch);
 *
 * Of equal values the lower id wins, so no result depends on the order or on the launch. -0 equals
 * +0, and comes back as +0. The infinities are values like any other. A NaN or a negative id is no
 * candidate, and with none at all the result is sl_no_candidate. All of it is branch-free.
 * sl_round_argmax goes on over the ranks. */
#ifndef SL_FUSE_ARGMAX_H
#define SL_FUSE_ARGMAX_H

#include "gate.h"

/* A value and its index. */
typedef struct sl_candidate {
  float value;
  int id;
} sl_candidate;

#define SL_IMPL_LAST_ID 0x7FFFFFFFU

/* The better candidate has the larger key, and none has 0. Neither half is ever all ones. */
SL_DEVICE sl_u64 sl_impl_candidate_key(sl_candidate candidate) {
  sl_u64 value = sl_impl_gate_key(candidate.value);
  return sl_ptx_select_u64((value != 0) & (candidate.id >= 0),
                           value << 32 | ((sl_u32)candidate.id ^ SL_IMPL_LAST_ID), 0);
}

SL_DEVICE sl_candidate sl_impl_keyed_candidate(sl_u64 key) {
  sl_candidate candidate = {sl_impl_keyed_value((sl_u32)(key >> 32)),
                            (int)sl_ptx_select(key == 0, ~0U, (sl_u32)key ^ SL_IMPL_LAST_ID)};
  return candidate;
}

/* What loses to every candidate: a NaN with the id -1. */
SL_DEVICE sl_candidate sl_no_candidate(void) { return sl_impl_keyed_candidate(0); }

/* The candidate with the larger value, or of equal ones that with the lower id. A NaN loses. */
SL_DEVICE sl_candidate sl_argmax(sl_candidate a, sl_candidate b) {
  return sl_impl_keyed_candidate(
      sl_impl_fold_pair(sl_impl_candidate_key(a), sl_impl_candidate_key(b), SL_IMPL_MAX_U64));
}

/* sl_argmax over a team of a warp, called as sl_warp_sum is.
 * Constant: width. */
SL_DEVICE sl_candidate sl_warp_argmax(sl_candidate mine, int width) {
  return sl_impl_keyed_candidate(
      sl_impl_fold_team_bits(sl_impl_candidate_key(mine), width, SL_IMPL_MAX_U64));
}

/* sl_argmax over a block, called as sl_block_sum is. */
SL_DEVICE sl_candidate sl_block_argmax(sl_candidate mine, sl_scratch *scratch) {
  return sl_impl_keyed_candidate(
      sl_impl_fold_block(sl_impl_candidate_key(mine), scratch, SL_IMPL_MAX_U64));
}

#endif
