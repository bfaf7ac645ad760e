/* The attention merge inside a kernel: partial outputs weighted by their log-sum-exp, in one hop.
 *
 *   if (threadIdx.x % 32 > 16) return;                 16 threads hold a head, and one more helps
 *   sl_round round = sl_begin(channel, head * 17 + threadIdx.x % 32, SL_SENTINEL);
 *   sl_broadcast(&round, sl_merge_pack(output, lse, 16));               or sl_send to an owner
 *   sl_merged merged = sl_receive_merge(&round, 16, SL_BF16, SL_BASE_E);
 *   sl_end(&round);
 *
 * A team is packs + 1 neighbouring threads of a warp, from a multiple of packs + 1 on, and each has
 * a round of its own. The first `packs` carry the output, and the last the log-sum-exp:
 *
 *   | output | output | ... | output | lse 1 0 0 |
 *
 * So both cross together and are polled together. The 1 tells it from the zeros that a peer gets
 * when it is sent nothing. A head of more than 31 packs takes several teams.
 *
 * Invariant: after each batch of sources the sum is the merge of all so far. Its weights add up to
 * 1, so no partial sum is much larger than its terms. Sources are added in rank order, in fp32. */
#ifndef SL_COLLECTIVES_MERGE_ROUND_H
#define SL_COLLECTIVES_MERGE_ROUND_H

#include "../channel/end.h"
#include "../fuse/block.h"
#include "merge_types.h"

/* One thread's part of a merged head. */
typedef struct sl_merged {
  sl_acc output; /* of no use in the team's last thread */
  float lse;     /* in every thread; -Inf if no source counts */
} sl_merged;

#define SL_IMPL_LOG2_OF_E 1.44269504088896341f
#define SL_IMPL_LN_OF_2 0.693147180559945309f

/* The warp lane of the last thread of this thread's team. */
SL_DEVICE sl_u32 sl_impl_lse_lane(int packs) {
  sl_ptx_trap_unless((sl_u32)packs - 1 < SL_IMPL_MOST_TEAM_PACKS);
  sl_u32 lane = sl_ptx_laneid(), last = lane - lane % ((sl_u32)packs + 1) + (sl_u32)packs;
  sl_ptx_trap_unless(last < SL_IMPL_WARP);
  return last;
}

SL_DEVICE sl_impl_reason sl_impl_check_merge_terms(sl_type type, sl_base base) {
  if (!sl_impl_is_short_float(type)) return SL_IMPL_MERGE_FLOATS_ONLY;
  return base == SL_BASE_E || base == SL_BASE_2 ? SL_IMPL_NO_FAULT : SL_IMPL_MERGE_BASE;
}

/* base to the power of lse - top. */
SL_DEVICE float sl_impl_merge_weight(float lse, float top, sl_base base) {
  float power = sl_ptx_add_rn(lse, sl_ptx_neg_f32(top));
  return sl_ptx_exp2(sl_ptx_mul(power, base == SL_BASE_2 ? 1.0f : SL_IMPL_LOG2_OF_E));
}

/* What this thread of a team sends for a merge: its pack of the output, or in the last thread the
 * log-sum-exp. packs is 1 to 31. Branch-free in the data.
 * Constant: packs. */
SL_DEVICE sl_pack sl_merge_pack(sl_pack output, float lse, int packs) {
  sl_pack scalar = {{sl_ptx_bits(lse), 1, 0, 0}};
  return sl_select(scalar, output, SL_U32, sl_mask_if(sl_ptx_laneid() == sl_impl_lse_lane(packs)));
}

/* Receives a whole round of one hop, and returns the sources' outputs weighted by the softmax of
 * their log-sum-exps. Every thread of the team calls it. A source is left out, whatever its output
 * holds, if its log-sum-exp is not finite, if it is dropped, or if it sent this rank nothing. With
 * none left the output is +0. A fault in one of the team's rounds becomes that of them all, and the
 * result is then of no use.
 * Constant: packs, type, base. */
SL_DEVICE sl_merged sl_receive_merge(sl_round *round, int packs, sl_type type, sl_base base) {
  sl_u32 last = sl_impl_lse_lane(packs);
  sl_u32 team = sl_impl_first_lanes((sl_u32)packs + 1) << (last - (sl_u32)packs);
  sl_impl_reason reason = sl_impl_check_merge_terms(type, base);
  sl_impl_require(round, reason == SL_IMPL_NO_FAULT, reason);
  round->impl.drained = 1;

  sl_acc sum = sl_acc_zero();
  float top = -SL_IMPL_LARGEST_FLOAT, total = 0.0f; /* of the weights, if top's is 1 */
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_batch got = sl_receive(round, first);
    float lse[SL_BATCH], weight[SL_BATCH], before = top;
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      const sl_u32 *word = got.pack[k].word;
      sl_bool counts = got.present[k].keep[0] & (word[1] != 0) &
                       sl_ptx_within(sl_ptx_float(word[0]), SL_IMPL_LARGEST_FLOAT);
      sl_u32 bits = sl_ptx_select(counts, word[0], SL_PTX_SIGN_BIT | SL_PTX_INFINITY_BITS);
      lse[k] = sl_ptx_float(sl_ptx_shuffle(team, bits, last));
      top = sl_ptx_max_f32(top, lse[k]);
    }
    float earlier = total = sl_ptx_mul(total, sl_impl_merge_weight(before, top, base));
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      weight[k] = sl_impl_merge_weight(lse[k], top, base);
      total = sl_ptx_add_rn(total, weight[k]);
    }
    float share = sl_ptx_reciprocal(sl_ptx_max_f32(total, 1.0f));
    earlier = sl_ptx_mul(earlier, share);
    SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
      sum.value[e] = sl_ptx_mul(sum.value[e], earlier);
    }
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_mask keep = sl_mask_if(sl_ptx_within(lse[k], SL_IMPL_LARGEST_FLOAT));
      sum = sl_mask_fma(sum, got.pack[k], type, keep, sl_ptx_mul(weight[k], share));
    }
  }

  /* A thread whose own packs have come must not take a late log-sum-exp for an empty shard. */
  sl_impl_take_status(round, (sl_status)sl_ptx_team_max(team, (sl_u32)round->status));
  sl_merged merged = {
      sum, sl_ptx_fma_rn(sl_ptx_log2(total), base == SL_BASE_2 ? 1.0f : SL_IMPL_LN_OF_2, top)};
  return merged;
}

#endif
