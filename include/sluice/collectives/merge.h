/* The attention merge for context parallelism, over whole buffers.
 *
 *   __global__ void merge_heads(sl_channel channel, sl_merge merge) {
 *     sl_merge_attention_scatter(channel, merge, SL_BF16, SL_SENTINEL);
 *   }
 *
 * Both are called as the collectives of reduce.h are, but in blocks of whole warps, and give the
 * bits of sl_receive_merge. They sweep the heads with a team for each, or several for a long one. A
 * team whose rounds have a fault writes nothing.
 *
 * Constant: type, wire. */
#ifndef SL_COLLECTIVES_MERGE_H
#define SL_COLLECTIVES_MERGE_H

#include "../channel/sweep.h"
#include "../pack/buffer.h"
#include "merge_round.h"

/* owners is how many ranks share out the heads: 1 if each gets them all. */
SL_DEVICE sl_impl_reason sl_impl_check_merge(const sl_channel *channel, sl_merge merge,
                                             sl_u32 owners, sl_type type) {
  sl_impl_reason reason = sl_impl_check_merge_terms(type, merge.base);
  if (reason != SL_IMPL_NO_FAULT) return reason;
  sl_bool has_arrays = merge.partial != 0 && merge.partial_lse != 0 && merge.out != 0;
  if (merge.heads == 0 || merge.dim == 0 || (merge.tokens != 0 && !has_arrays))
    return SL_IMPL_MERGE_SETTINGS;
  if (merge.heads % owners != 0) return SL_IMPL_MERGE_HEADS;
  if (sl_ptx_get_position().threads % SL_IMPL_WARP != 0) return SL_IMPL_MERGE_BLOCK;
  return channel->lanes > sl_impl_merge_shape_of(merge.dim, type).packs_per_team
             ? SL_IMPL_NO_FAULT
             : SL_IMPL_MERGE_LANES;
}

/* A sweep in which the threads of a team move together. An empty one has a pack for a whole team,
 * which carries the header. The threads that a warp has left over get none. */
SL_DEVICE sl_sweep sl_impl_sweep_teams(sl_channel channel, sl_u64 teams, sl_impl_merge_shape shape,
                                       sl_wire wire) {
  sl_ptx_position here = sl_ptx_get_position();
  sl_u32 size = shape.packs_per_team + 1, used = shape.teams_per_warp * size;
  sl_u32 lane = sl_ptx_laneid(), lanes = channel.lanes - channel.lanes % size;
  sl_u64 worker = lane < used ? sl_ptx_thread_in_grid() / SL_IMPL_WARP * used + lane : lanes;
  return sl_impl_start_sweep(channel, (teams == 0 ? 1 : teams) * size, lanes, worker,
                             here.blocks * (here.threads / SL_IMPL_WARP) * used, wire);
}

/* A pack of a head, with the head's log-sum-exp. */
typedef struct sl_impl_partial {
  sl_pack output;
  float lse;
} sl_impl_partial;

/* Reads nothing unless `on` holds. Its result is used only after sl_sweep_begin, so that all the
 * loads share one round trip. */
SL_DEVICE sl_impl_partial sl_impl_load_partial_if(sl_bool on, sl_merge merge, sl_u64 row,
                                                  sl_u32 column, sl_type type) {
  sl_impl_partial partial = {sl_pack_zero(), 0.0f};
  if (on && merge.tokens != 0) {
    const char *head = (const char *)merge.partial + (row * merge.dim << sl_impl_type_shift(type));
    partial.output = sl_load(head, column, merge.dim, type);
    partial.lse = sl_ptx_float(sl_ptx_ld_weak_if(1, merge.partial_lse + row, 4, 0));
  }
  return partial;
}

/* Opens the round, and sends rank r the head that lies r * step rows after `row`. */
SL_DEVICE sl_round sl_impl_scatter_partials(const sl_sweep *sweep, sl_merge merge, sl_u64 row,
                                            sl_u32 step, sl_u32 column, int packs, sl_type type) {
  int ranks = sweep->impl.channel.ranks;
  sl_impl_partial partial[SL_BATCH];
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++, row += step) {
    partial[k] = sl_impl_load_partial_if(k < ranks, merge, row, column, type);
  }
  sl_round round = sl_sweep_begin(sweep);
  SL_IMPL_NO_UNROLL for (int first = 0;;) {
    sl_pack to[SL_BATCH];
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      to[k] = sl_merge_pack(partial[k].output, partial[k].lse, packs);
    }
    sl_send_batch(&round, first, to);
    first += SL_BATCH;
    if (first >= ranks) return round;
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++, row += step) {
      partial[k] = sl_impl_load_partial_if(first + k < ranks, merge, row, column, type);
    }
  }
}

SL_DEVICE sl_status sl_impl_merge(sl_channel channel, sl_call call, sl_merge merge,
                                  sl_bool scatters, sl_wire wire) {
  sl_type type = call.type;
  sl_u32 owners = scatters ? (sl_u32)channel.ranks : 1;
  sl_status refusal =
      sl_impl_fail_channel(&channel, sl_impl_check_merge(&channel, merge, owners, type));
  if (refusal == SL_OK)
    refusal = sl_require_transfer(channel, call.filter, type, SL_ONE_SHOT, wire);
  if (refusal != SL_OK) return refusal;

  call.rows = merge.tokens;
  call.impl.hidden = merge.dim;
  call.impl.settings = ((sl_u32)SL_AVG + (sl_u32)merge.base) << SL_IMPL_OP_SHIFT;
  sl_impl_merge_shape shape = sl_impl_merge_shape_of(merge.dim, type);
  sl_u32 heads = merge.heads / owners, packs = shape.packs_per_team;
  sl_u32 member = sl_ptx_laneid() % (packs + 1);
  sl_sweep sweep = sl_impl_sweep_teams(channel, (sl_u64)merge.tokens * heads * shape.teams_per_head,
                                       shape, wire);
  sl_sweep_agree(&sweep, call);
  while (sweep.index < sweep.packs) {
    sl_u64 team = sweep.index / (packs + 1), row = team / shape.teams_per_head;
    sl_u32 start = (sl_u32)(team - row * shape.teams_per_head) * packs;
    sl_u32 column = start + sl_ptx_min_u32(member, packs - 1); /* the last loads as its neighbour */
    sl_round round;
    if (scatters) {
      round = sl_impl_scatter_partials(&sweep, merge, row + row / heads * (merge.heads - heads),
                                       heads, column, (int)packs, type);
    } else {
      sl_impl_partial mine = sl_impl_load_partial_if(1, merge, row, column, type);
      round = sl_sweep_begin(&sweep);
      sl_broadcast(&round, sl_merge_pack(mine.output, mine.lse, (int)packs));
    }
    sl_merged merged = sl_receive_merge(&round, (int)packs, type, merge.base);
    if (round.status == SL_OK && merge.tokens != 0) {
      char *head = (char *)merge.out + (row * merge.dim << sl_impl_type_shift(type));
      if (member < packs) sl_store(head, column, merge.dim, type, sl_narrow(merged.output, type));
      if (start + member == 0 && merge.lse != 0) merge.lse[row] = merged.lse;
    }
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

/* Merges the ranks' partial attention by its log-sum-exp, and gives every rank every head. A
 * source whose log-sum-exp is not finite is left out, and with none left the output is +0. */
SL_DEVICE sl_status sl_merge_attention(sl_channel channel, sl_merge merge, sl_type type,
                                       sl_wire wire) {
  sl_call call = sl_describe("merge", (sl_u64)merge.heads * merge.dim, type, sl_keep_all());
  return sl_impl_merge(channel, call, merge, 0, wire);
}

/* sl_merge_attention, but rank r gets only the r-th of as many equal runs of heads as there are
 * ranks. A dropped rank's heads go nowhere. */
SL_DEVICE sl_status sl_merge_attention_scatter(sl_channel channel, sl_merge merge, sl_type type,
                                               sl_wire wire) {
  sl_call call = sl_describe("merge-scatter", (sl_u64)merge.heads * merge.dim, type, sl_keep_all());
  return sl_impl_merge(channel, call, merge, 1, wire);
}

#endif
