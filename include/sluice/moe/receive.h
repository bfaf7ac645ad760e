/* The receiving half of dispatch. Each block takes a share of the tokens, lists them (lists.h) and
 * copies their rows (rows.h). */
#ifndef SL_MOE_RECEIVE_H
#define SL_MOE_RECEIVE_H

#include "rows.h"

/* A block keeps to one source if there are enough. Its share is empty if there are too many. */
SL_DEVICE sl_impl_moe_share sl_impl_moe_share_of(const sl_moe *moe) {
  sl_ptx_position here = sl_ptx_get_position();
  sl_u32 ranks = (sl_u32)moe->ranks;
  sl_u32 blocks = here.blocks < SL_IMPL_MOE_BLOCKS ? (sl_u32)here.blocks : SL_IMPL_MOE_BLOCKS;
  sl_u32 block = here.block < blocks ? (sl_u32)here.block : blocks;
  sl_u32 sources = sl_impl_moe_divide_up(ranks, blocks);
  sl_impl_moe_share share = {block % ranks * sources,
                             0,
                             block / ranks,
                             sl_ptx_max_u32(blocks / ranks, 1),
                             (moe->impl.wire_packs - 1) / SL_IMPL_MOE_PIECE + 1,
                             0,
                             0};
  share.end_source = share.part < share.parts ? sl_ptx_min_u32(share.source + sources, ranks) : 0;
  return share;
}

/* Marks the share's part of a source's unused tokens as going to no expert. */
SL_DEVICE void sl_impl_moe_clear_tokens(const sl_moe *moe, const sl_impl_moe_share *share,
                                        sl_u32 source, sl_u32 tokens) {
  sl_ptx_position here = sl_impl_moe_here();
  sl_u32 first = source * moe->max_tokens, mine = share->part * here.threads + here.thread;
  SL_IMPL_NO_UNROLL for (sl_u32 at = (first + tokens) * moe->top_k + mine;
                         at < (first + moe->max_tokens) * moe->top_k;
                         at += share->parts * here.threads) {
    moe->received.topk_ids[at] = -1;
    moe->received.topk_weights[at] = 0.0f;
    moe->impl.results_at[at] = SL_IMPL_MOE_NOWHERE;
  }
}

/* Lists and copies the share's run of a source, a chunk at a time. A barrier that shares the status
 * ends each chunk: it frees the shared memory, and spares the block a second deadline. */
SL_DEVICE void sl_impl_moe_take_run(sl_moe_call *call, const sl_impl_moe_share *share,
                                    sl_u32 source, sl_u32 lanes) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 tokens = sl_impl_moe_get_shared()->tokens[source], chunk = SL_IMPL_MOE_CHUNK / moe->top_k;
  sl_impl_moe_run run = sl_impl_moe_run_of(share, source, tokens);
  SL_IMPL_NO_UNROLL for (sl_u32 token = run.token; token < run.end_token; token += chunk) {
    sl_u32 end = sl_ptx_min_u32(token + chunk, run.end_token);
    if (source != share->source || token != run.token) {
      sl_impl_moe_fetch(call, source, token * moe->top_k, end * moe->top_k);
      sl_ptx_block_sync();
    }
    if (sl_impl_moe_here().thread < lanes) sl_impl_moe_walk(call, share, &run, lanes, token, end);
    if (moe->layout == SL_EXPERT_MAJOR) sl_ptx_block_sync(); /* the walk has found the rows */
    if (share->first_expert == 0) sl_impl_moe_copy_rows(call, share, &run, token, end);
    call->status = sl_impl_block_status(&moe->impl.faults, call->status);
    if (call->status != SL_OK) return;
  }
}

/* One pass, for as many experts as shared memory has counters. Takes and returns the number of
 * entries so far, in the first warp. */
SL_DEVICE sl_u32 sl_impl_moe_receive_pass(sl_moe_call *call, sl_u32 first_expert, sl_u32 entries) {
  const sl_moe *moe = &call->impl.moe;
  sl_impl_moe_shared *shared = sl_impl_moe_get_shared();
  const sl_impl_moe_share *share = &shared->share;
  sl_ptx_position here = sl_impl_moe_here();
  sl_u32 experts = sl_ptx_min_u32(moe->local_experts - first_expert, SL_MOE_MAX_EXPERT_MAJOR);
  SL_IMPL_NO_UNROLL for (sl_u32 e = here.thread; e < experts; e += here.threads) {
    shared->before[e] = shared->start[e] = 0;
  }
  if (here.thread == 0) {
    shared->share.first_expert = first_expert;
    shared->share.experts = experts;
  }
  call->status = sl_impl_block_status(&moe->impl.faults, call->status);
  sl_impl_moe_scan(call, share);
  call->status = sl_impl_block_status(&moe->impl.faults, call->status);

  sl_bool arrived = call->status == SL_OK; /* the same in the whole block */
  sl_u32 lanes = sl_ptx_min_u32(here.threads, SL_IMPL_WARP), most = 0;
  if (here.thread < lanes) entries = sl_impl_moe_place_lists(call, share, lanes, entries);
  SL_IMPL_NO_UNROLL for (sl_u32 source = share->source; source < share->end_source; source++) {
    if (arrived) sl_impl_moe_take_run(call, share, source, lanes);
    if (source + 1 < share->end_source) arrived = !sl_ptx_block_any(call->status != SL_OK);
    if (share->first_expert == 0)
      sl_impl_moe_clear_tokens(moe, share, source,
                               call->status == SL_OK ? shared->tokens[source] : 0);
  }
  if (share->source + share->part == 0 && here.thread == here.threads - 1) {
    SL_IMPL_NO_UNROLL for (int source = 0; source < moe->ranks; source++) {
      most = sl_ptx_max_u32(most, shared->tokens[source]);
    }
    moe->impl.state->most_tokens = most;
  }
  sl_ptx_block_sync(); /* the shared memory is free */
  return entries;
}

SL_DEVICE sl_status sl_impl_moe_receive(sl_moe_call *call) {
  const sl_moe *moe = &call->impl.moe;
  sl_impl_moe_state *state = moe->impl.state;
  if (sl_ptx_thread_in_grid() == 0) {
    sl_impl_moe_require(call, !call->impl.received && !call->impl.waited, SL_IMPL_MOE_ORDER);
    sl_ptx_st_relaxed_sys_if(1, &state->received, 4, call->impl.epoch + 1);
  }
  call->impl.sends = 0;
  call->impl.waited = 1;
  call->impl.received = 0; /* a late thread may have seen the store above */

  sl_impl_moe_share share = sl_impl_moe_share_of(moe);
  if (share.source >= share.end_source) {
    sl_ptx_block_sync();
    return call->status;
  }
  sl_impl_moe_shared *shared = sl_impl_moe_get_shared();
  sl_ptx_position here = sl_ptx_get_position();
  if (here.thread == 0) shared->share = share;
  SL_IMPL_NO_UNROLL for (sl_u32 source = here.thread; source < (sl_u32)moe->ranks;
                         source += here.threads) {
    shared->live[source] = moe->nodes > 1 || sl_ranks_has(call->impl.live, (int)source);
  }
  sl_u32 first_expert = 0, entries = 0;
  do {
    entries = sl_impl_moe_receive_pass(call, first_expert, entries);
    first_expert += SL_MOE_MAX_EXPERT_MAJOR;
  } while (first_expert < moe->local_experts);
  return call->status;
}

/* Waits for every live rank's tokens, and fills moe.received for later kernels. After a fault that
 * holds no result, but its row numbers stay in range. Blocks share the work, and the status covers
 * this block's share: sl_check, or sl_moe_resume in a later kernel, has the whole rank's.
 * Every thread of the grid calls it, after its own sends; it synchronises the block, and takes
 * 4 KiB of shared memory. A grid that both sends and receives must be resident. */
SL_DEVICE sl_status sl_moe_receive(sl_moe_call *call) {
  sl_impl_moe_require(call, call->impl.moe.nodes == 1, SL_IMPL_MOE_SPANS_NODES);
  return sl_impl_moe_receive(call);
}

#endif
