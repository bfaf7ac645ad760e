/* The sending half of dispatch. It never waits, and no branch depends on an id, weight or payload.
 *
 *   sl_moe_route route = sl_moe_plan(&call, token, ids + token * top_k, weights + token * top_k);
 *   for (sl_u32 i = threadIdx.x; i < moe.packs; i += blockDim.x)
 *     sl_moe_send(&call, &route, i, sl_load(row, i, moe.hidden, SL_BF16));
 *
 * Any thread of the kernel that began the call may send any pack. Each pack takes along its share
 * of the token's header, so the header is whole once every pack has been sent. */
#ifndef SL_MOE_SEND_H
#define SL_MOE_SEND_H

#include "../channel/peers.h"
#include "../fuse/block.h"
#include "../ptx/memory.h"
#include "call.h"

/* Where one token goes. */
typedef struct sl_moe_route {
  struct {
    sl_ranks ranks; /* the live peers that have any of its experts */
    sl_u32 token;
    const int *ids;
    const float *weights;
    sl_u32 stride;     /* compile-time: from one choice to the next in those two */
    sl_u32 held;       /* the choice that this thread has in registers, or all ones */
    sl_u32 id, weight; /* of that choice */
  } impl;
} sl_moe_route;

/* The peer that has an expert. It is out of range if that is none, or on another node. */
SL_DEVICE sl_u32 sl_impl_moe_peer_of(const sl_moe *moe, sl_bool valid, sl_u32 expert) {
  return sl_ptx_select(valid, sl_impl_moe_rank_of(moe, expert) - moe->impl.first_rank, ~0U);
}

SL_DEVICE void sl_impl_moe_check_token(sl_moe_call *call, sl_u32 token) {
  sl_impl_moe_require(call, call->impl.sends && token < call->tokens,
                      call->impl.sends ? SL_IMPL_MOE_INDEX : SL_IMPL_MOE_ORDER);
}

/* The route of one of this rank's tokens. ids and weights point to its moe.top_k choices, in
 * global, shared or local memory, and must hold still until it has been sent. It writes nothing.
 * An id that is not an expert's is left out, whatever its weight. Ids may repeat. */
SL_DEVICE sl_moe_route sl_moe_plan(sl_moe_call *call, sl_u32 token, const int *ids,
                                   const float *weights) {
  const sl_moe *moe = &call->impl.moe;
  sl_moe_route route = {{sl_ranks_first(0), token, ids, weights, 1, ~0U, 0, 0}};
  sl_impl_moe_check_token(call, token);

  sl_u32 choices = token < call->tokens ? moe->top_k : 0;
  SL_IMPL_NO_UNROLL for (sl_u32 first = 0; first < choices; first += SL_BATCH) {
    SL_UNROLL for (sl_u32 k = 0; k < SL_BATCH; k++) {
      sl_u32 id = (sl_u32)ids[first + k < choices ? first + k : first];
      sl_u32 rank = sl_impl_moe_peer_of(moe, id < moe->experts, id);
      route.impl.ranks = sl_ranks_with(route.impl.ranks, (int)rank);
    }
  }
  route.impl.ranks = sl_ranks_and(route.impl.ranks, call->impl.live);
  return route;
}

/* sl_moe_plan from registers, in less than half the instructions. A whole warp calls it, and warp
 * lane k passes choice k, as sl_top_k leaves it; the lanes from moe.top_k on pass anything. The
 * route is that warp's, and any number of warps may plan one token alike. A send by a block's last
 * warp is a fault if that has fewer than moe.top_k lanes. */
SL_DEVICE sl_moe_route sl_moe_plan_warp(sl_moe_call *call, sl_u32 token, long long id,
                                        float weight) {
  const sl_moe *moe = &call->impl.moe;
  sl_impl_moe_check_token(call, token);
  sl_u32 lane = sl_ptx_laneid(), narrow = (int)(id >> 32) == (int)id >> 31 ? (sl_u32)id : ~1U;
  sl_bool chooses = lane < moe->top_k;

  /* For a thread that is to send a choice which it does not hold. */
  sl_u64 *picks = moe->impl.picks + token * moe->top_k;
  sl_ptx_st_relaxed_sys_2x32_if(chooses && call->status == SL_OK, picks + lane, narrow,
                                sl_ptx_bits(weight));
  sl_ptx_warp_sync(SL_IMPL_WHOLE_WARP);

  sl_u32 rank = sl_impl_moe_peer_of(moe, chooses && narrow < moe->experts, narrow);
  sl_u32 quarter[4] = {sl_ptx_warp_or(sl_ptx_bit_at(rank)), 0, 0, 0};
  if (moe->impl.peers.slots.ranks > 32) {
    SL_UNROLL for (sl_u32 q = 1; q < 4; q++) quarter[q] =
        sl_ptx_warp_or(sl_ptx_bit_at(rank - 32 * q));
  }
  sl_ranks ranks = {{(sl_u64)quarter[1] << 32 | quarter[0], (sl_u64)quarter[3] << 32 | quarter[2]}};
  sl_moe_route route = {{sl_ranks_and(ranks, call->impl.live), token, (const int *)picks,
                         (const float *)picks + 1, 2, lane, narrow, sl_ptx_bits(weight)}};
  return route;
}

/* Whether pack number index may be sent. */
SL_DEVICE sl_bool sl_impl_moe_may_send(sl_moe_call *call, const sl_moe_route *route, sl_u32 index,
                                       sl_bool right_type) {
  sl_impl_moe_require(call, right_type && index < call->impl.moe.sent_packs,
                      right_type ? SL_IMPL_MOE_INDEX : SL_IMPL_MOE_TYPE);
  sl_impl_moe_audit(call, route->impl.token, index);
  return call->status == SL_OK;
}

/* Constant: words, which is 1, 2 or 4. */
SL_DEVICE void sl_impl_moe_store_words_if(sl_u32 on, char *to, sl_pack pack, int words) {
  if (words == 1) sl_ptx_st_relaxed_sys_if(on, to, 4, pack.word[0]);
  if (words == 2) sl_ptx_st_relaxed_sys_2x32_if(on, to, pack.word[0], pack.word[1]);
  if (words == 4) sl_ptx_st_relaxed_sys_4x32_if(on, to, pack);
}

/* Keeps the words for the gateways to other nodes, if there are any. */
SL_DEVICE void sl_impl_moe_stage(const sl_moe *moe, sl_u32 token, sl_u32 offset, sl_pack pack,
                                 int words) {
  char *to = sl_ptx_offset(moe->impl.staged + offset, token, moe->impl.wire_packs * SL_PACK_BYTES);
  sl_impl_moe_store_words_if(moe->impl.staged != 0, to, pack, words);
}

/* Stores the first 1, 2 or 4 words of pack, `offset` bytes into a token's row on those ranks.
 * Constant: words. */
SL_DEVICE void sl_impl_moe_put(const sl_moe *moe, sl_ranks ranks, sl_u32 token, sl_u32 offset,
                               sl_pack pack, int words) {
  const sl_impl_peers *peers = &moe->impl.peers;
  char *at = sl_ptx_offset(moe->impl.outbox + offset, token, moe->impl.row_pitch);
  SL_IMPL_NO_UNROLL for (int first = sl_impl_first_send_batch(peers); first >= 0;
                         first = sl_impl_next_send_batch(peers, peers->slots.ranks, first)) {
    sl_u32 wanted = sl_impl_in_send_order(peers, sl_impl_ranks_batch(ranks, first));
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_impl_moe_store_words_if(sl_ptx_bit(wanted, k),
                                 sl_impl_nth_send_address(peers, at, first, k), pack, words);
    }
  }
}

/* Sends such words to the token's ranks. The sentinel arrives as another NaN.
 * Constant: words. */
SL_DEVICE void sl_impl_moe_scatter(const sl_moe_call *call, const sl_moe_route *route,
                                   sl_u32 offset, sl_pack pack, int words) {
  sl_impl_moe_put(&call->impl.moe, route->impl.ranks, route->impl.token, offset,
                  sl_impl_encode(pack, 0, SL_SENTINEL).row[0], words);
  sl_impl_moe_stage(&call->impl.moe, route->impl.token, offset, pack, words);
}

/* The same for a buffer that has escapes, where every word arrives unchanged.
 * Constant: words. */
SL_DEVICE void sl_impl_moe_scatter_exact(const sl_moe_call *call, const sl_moe_route *route,
                                         sl_u32 offset, sl_pack pack, int words) {
  const sl_moe *moe = &call->impl.moe;
  sl_impl_moe_stage(moe, route->impl.token, offset, pack, words);
  sl_pack escapes = sl_pack_zero();
  sl_bool any = 0;
  SL_UNROLL for (int w = 0; w < words; w++) {
    sl_bool escaped = pack.word[w] >= SL_IMPL_MOE_ESCAPE;
    escapes.word[w] = sl_ptx_select(escaped, pack.word[w] & 1, SL_IMPL_SENTINEL);
    pack.word[w] = sl_ptx_min_u32(pack.word[w], SL_IMPL_MOE_ESCAPE);
    any |= escaped;
  }
  sl_impl_moe_put(moe, route->impl.ranks, route->impl.token, offset, pack, words);
  sl_impl_moe_put(moe, sl_impl_ranks_if(route->impl.ranks, any), route->impl.token,
                  moe->impl.escapes_at + offset, escapes, words);
}

/* What the combine needs of choice k, and the counts. One thread does this for each choice. */
SL_DEVICE void sl_impl_moe_keep_choice(const sl_moe_call *call, const sl_moe_route *route, sl_u32 k,
                                       sl_u32 id, sl_u32 weight) {
  const sl_moe *moe = &call->impl.moe;
  sl_bool valid = id < moe->experts;
  sl_u32 rank = sl_ptx_select(valid, sl_impl_moe_rank_of(moe, id), ~0U);
  sl_bool kept = moe->nodes > 1 ? valid : sl_ranks_has(call->impl.live, (int)rank);
  sl_bool writes = moe->returns == SL_PER_CHOICE || (int)k >= sl_ranks_count(route->impl.ranks);
  sl_ptx_st_relaxed_sys_2x32_if(writes, moe->impl.choices + (route->impl.token * moe->top_k + k),
                                sl_ptx_select(kept && moe->returns == SL_PER_CHOICE, rank, ~0U),
                                weight);
  sl_ptx_red_add_relaxed_gpu_if(id + 1 > moe->experts, &moe->skipped->invalid_ids,
                                1); /* -1 wraps to 0 */
  sl_ptx_red_add_relaxed_gpu_if(valid != kept, &moe->skipped->dropped_ids, 1);
  sl_ptx_red_add_relaxed_gpu_if(k == 0, moe->impl.sent + route->impl.token, 1);
}

/* Sends a peer the entry of choice k. Returns the slot of its result. */
SL_DEVICE sl_u32 sl_impl_moe_put_entry(const sl_moe_call *call, const sl_moe_route *route, int peer,
                                       sl_u32 k, sl_u32 id, sl_u32 weight) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 slot = k, epoch = call->impl.epoch;
  if (moe->returns == SL_PER_RANK)
    slot = (sl_u32)sl_ranks_count(sl_ranks_and(route->impl.ranks, sl_ranks_first(peer)));
  sl_u32 entry = sl_ptx_select(id < moe->experts, id, SL_IMPL_MOE_NO_EXPERT) |
                 (sl_u32)sl_ranks_has(route->impl.ranks, peer) * SL_IMPL_MOE_ROW_FOLLOWS |
                 slot << SL_IMPL_MOE_SLOT_SHIFT |
                 sl_impl_moe_entry_flag(epoch) << SL_IMPL_MOE_FLAG_SHIFT;
  sl_u64 offset = sl_impl_moe_entry_at(moe, epoch, moe->rank, route->impl.token * moe->top_k + k);
  sl_ptx_st_relaxed_sys_if(sl_ranks_has(call->impl.live, peer),
                           sl_impl_peer_address(moe->impl.peers.slots, peer, offset),
                           SL_IMPL_MOE_ENTRY_BYTES, (sl_u64)weight << 32 | entry);
  return slot;
}

/* In SL_PER_RANK, tells the combine that a token's slot takes a sum from a rank. */
SL_DEVICE void sl_impl_moe_expect_sum_if(sl_bool on, const sl_moe *moe, sl_u32 token, sl_u32 slot,
                                         sl_u32 rank) {
  sl_ptx_st_relaxed_sys_2x32_if(on && moe->returns == SL_PER_RANK,
                                moe->impl.choices + (token * moe->top_k + slot), rank,
                                sl_ptx_bits(1.0f));
}

/* Sends the header entries that go with pack number index. Each rank takes 32 packs, of which the
 * k-th has choice k: that is the one which its thread holds, if a warp sends neighbouring packs. */
SL_DEVICE void sl_impl_moe_send_entries(sl_moe_call *call, const sl_moe_route *route,
                                        sl_u32 index) {
  const sl_moe *moe = &call->impl.moe;
  sl_ptx_position here = sl_ptx_get_position();
  /* Here the row has already left. It went to too few ranks, but to no wrong one. */
  if (route->impl.stride != 1 &&
      here.thread / SL_IMPL_WARP * SL_IMPL_WARP + moe->top_k > here.threads) {
    sl_impl_moe_require(call, 0, SL_IMPL_MOE_SHORT_WARP);
    return;
  }
  sl_window window = moe->impl.peers.slots;
  SL_IMPL_NO_UNROLL for (sl_u32 i = index; i < (sl_u32)window.ranks * SL_MOE_MAX_TOP_K;
                         i += moe->sent_packs) {
    sl_u32 k = i % SL_MOE_MAX_TOP_K, at = k * route->impl.stride;
    if (k >= moe->top_k) continue;
    int peer = sl_impl_nth_peer(window, (int)(i / SL_MOE_MAX_TOP_K));
    sl_bool loads = k != route->impl.held, follows = sl_ranks_has(route->impl.ranks, peer);
    sl_u32 id = sl_ptx_ld_weak_generic_if(loads, route->impl.ids + at, 4, route->impl.id);
    sl_u32 weight =
        sl_ptx_ld_weak_generic_if(loads, route->impl.weights + at, 4, route->impl.weight);
    sl_u32 slot = sl_impl_moe_put_entry(call, route, peer, k, id, weight);
    sl_impl_moe_expect_sum_if(k == 0 && follows, moe, route->impl.token, slot,
                              moe->impl.first_rank + (sl_u32)peer);
    if (peer == window.rank) sl_impl_moe_keep_choice(call, route, k, id, weight);
  }
  /* A staged row has no sentinel, so this tells a gateway that the pack is of this call. */
  sl_ptx_st_relaxed_sys_if(
      moe->impl.staged != 0,
      moe->impl.staged_by + ((sl_u64)route->impl.token * moe->sent_packs + index), 4,
      call->impl.epoch + 1);
}

/* Sends pack number index, below moe.sent_packs, of a token to each of its ranks. An opaque
 * payload's packs are those of its values and then those of its scales, and every bit of them
 * arrives. */
SL_DEVICE void sl_moe_send(sl_moe_call *call, const sl_moe_route *route, sl_u32 index,
                           sl_pack pack) {
  sl_u32 payload = call->impl.moe.impl.payload;
  if (!sl_impl_moe_may_send(call, route, index, payload <= SL_IMPL_MOE_OPAQUE)) return;
  if (payload == SL_IMPL_MOE_OPAQUE) {
    sl_impl_moe_scatter_exact(call, route, index * SL_PACK_BYTES, pack, 4);
  } else {
    sl_impl_moe_scatter(call, route, index * SL_PACK_BYTES, pack, 4);
  }
  sl_impl_moe_send_entries(call, route, index);
}

#endif
