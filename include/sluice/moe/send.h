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
#include "../fuse/fp8.h"
#include "../ptx/memory.h"
#include "call.h"

/* Where one token goes. */
typedef struct sl_moe_route {
  struct {
    sl_ranks ranks; /* the live ranks that have any of its experts */
    sl_u32 token;
    const int *ids;
    const float *weights;
  } impl;
} sl_moe_route;

/* The route of one of this rank's tokens. ids and weights point to its moe.top_k choices, in global
 * or shared memory, and must hold still until it has been sent. It writes nothing.
 * An id that is not an expert's is left out, whatever its weight. Ids may repeat. */
SL_DEVICE sl_moe_route sl_moe_plan(sl_moe_call *call, sl_u32 token, const int *ids,
                                   const float *weights) {
  const sl_moe *moe = &call->impl.moe;
  sl_moe_route route = {{sl_ranks_first(0), token, ids, weights}};
  sl_impl_moe_require(call, call->impl.sends && token < call->tokens,
                      call->impl.sends ? SL_BAD_INDEX : SL_BAD_STEP);

  sl_u32 choices = token < call->tokens ? moe->top_k : 0;
  SL_IMPL_NO_UNROLL for (sl_u32 first = 0; first < choices; first += SL_BATCH) {
    SL_UNROLL for (sl_u32 k = 0; k < SL_BATCH; k++) {
      sl_u32 id = (sl_u32)ids[first + k < choices ? first + k : first];
      sl_u32 rank = sl_ptx_select(id < moe->experts, sl_impl_moe_rank_of(moe, id), ~0U);
      route.impl.ranks = sl_ranks_with(route.impl.ranks, (int)rank);
    }
  }
  route.impl.ranks = sl_ranks_and(route.impl.ranks, call->impl.live);
  return route;
}

/* Whether pack number index may be sent. */
SL_DEVICE sl_bool sl_impl_moe_may_send(sl_moe_call *call, const sl_moe_route *route, sl_u32 index,
                                       sl_bool right_type) {
  sl_impl_moe_require(call, right_type && index < call->impl.moe.packs,
                      right_type ? SL_BAD_INDEX : SL_BAD_TYPE);
  sl_impl_moe_audit(call, route->impl.token, index);
  return call->status == SL_OK;
}

/* Stores the first 1, 2 or 4 words of pack, `offset` bytes into the token's row on each of its
 * ranks.
 * Constant: words. */
SL_DEVICE void sl_impl_moe_scatter(const sl_moe_call *call, const sl_moe_route *route,
                                   sl_u32 offset, sl_pack pack, int words) {
  const sl_moe *moe = &call->impl.moe;
  const sl_impl_peers *peers = &moe->impl.peers;
  sl_u64 row = sl_impl_moe_row_at(moe, moe->rank, route->impl.token);
  char *at = sl_impl_peer_address(peers->slots, 0, row + offset);
  pack = sl_impl_encode(pack, 0, SL_SENTINEL).row[0];
  SL_IMPL_NO_UNROLL for (int first = sl_impl_first_send_batch(peers); first >= 0;
                         first = sl_impl_next_send_batch(peers, moe->ranks, first)) {
    sl_u32 wanted = sl_impl_in_send_order(peers, sl_impl_ranks_batch(route->impl.ranks, first));
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      char *to = sl_impl_nth_send_address(peers, at, first, k);
      if (words == 1) sl_ptx_st_relaxed_sys_if(sl_ptx_bit(wanted, k), to, 4, pack.word[0]);
      if (words == 2)
        sl_ptx_st_relaxed_sys_2x32_if(sl_ptx_bit(wanted, k), to, pack.word[0], pack.word[1]);
      if (words == 4) sl_ptx_st_relaxed_sys_4x32_if(sl_ptx_bit(wanted, k), to, pack);
    }
  }
}

/* Sends the header entries that go with pack number index: one for each rank and choice in all.
 * The thread that has an entry for its own rank also keeps what the combine needs. */
SL_DEVICE void sl_impl_moe_send_entries(const sl_moe_call *call, const sl_moe_route *route,
                                        sl_u32 index) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 token = route->impl.token, entries = (sl_u32)moe->ranks * moe->top_k;
  SL_IMPL_NO_UNROLL for (sl_u32 i = index; i < entries; i += moe->packs) {
    int peer = sl_impl_nth_peer(moe->impl.peers.slots, (int)(i / moe->top_k));
    sl_u32 k = i % moe->top_k, slot = token * moe->top_k + k;
    sl_u32 id = (sl_u32)route->impl.ids[k], weight = sl_ptx_bits(route->impl.weights[k]);
    sl_bool valid = id < moe->experts;
    sl_u32 entry = sl_ptx_select(valid, id, SL_IMPL_MOE_NO_EXPERT) |
                   (sl_u32)sl_ranks_has(route->impl.ranks, peer) * SL_IMPL_MOE_ROW_FOLLOWS |
                   token << SL_IMPL_MOE_TOKEN_SHIFT;
    sl_u64 offset = sl_impl_moe_entry_at(moe, call->impl.epoch, moe->rank, slot);
    sl_ptx_st_relaxed_sys_2x64_if(sl_ranks_has(call->impl.live, peer),
                                  sl_impl_peer_address(moe->impl.peers.slots, peer, offset),
                                  sl_impl_moe_with_flags(entry, weight, call->impl.epoch));
    if (peer != moe->rank) continue;

    sl_u32 rank = sl_ptx_select(valid, sl_impl_moe_rank_of(moe, id), ~0U);
    sl_bool kept = sl_ranks_has(call->impl.live, (int)rank);
    sl_impl_moe_choice choice = {(int)sl_ptx_select(kept, rank, ~0U), sl_ptx_float(weight)};
    moe->impl.choices[slot] = choice;
    sl_ptx_red_add_relaxed_gpu_if(id + 1 > moe->experts, &moe->skipped->invalid_ids,
                                  1); /* -1 wraps to 0 */
    sl_ptx_red_add_relaxed_gpu_if(valid != kept, &moe->skipped->dropped_ids, 1);
    sl_ptx_red_add_relaxed_gpu_if(k == 0, moe->impl.sent + token, 1);
  }
}

/* Sends pack number index, below moe.packs, of a token to each of its ranks. */
SL_DEVICE void sl_moe_send(sl_moe_call *call, const sl_moe_route *route, sl_u32 index,
                           sl_pack pack) {
  if (!sl_impl_moe_may_send(call, route, index, !call->impl.moe.fp8)) return;
  sl_impl_moe_scatter(call, route, index * SL_PACK_BYTES, pack, 4);
  sl_impl_moe_send_entries(call, route, index);
}

/* sl_moe_send for a buffer with config.fp8: codes stand for pack number index of a row of type,
 * which must be the buffer's. scale is that of the pack's group of 128 values; the one that comes
 * with the group's first pack is sent.
 * Constant: type. */
SL_DEVICE void sl_moe_send_fp8(sl_moe_call *call, const sl_moe_route *route, sl_u32 index,
                               sl_e4m3 codes, float scale, sl_type type) {
  const sl_moe *moe = &call->impl.moe;
  if (!sl_impl_moe_may_send(call, route, index, moe->fp8 && type == moe->type)) return;
  sl_u32 bytes = (sl_u32)sl_elements(type), first = index * bytes;
  sl_pack values = {{codes.word[0], codes.word[1], 0, 0}};
  sl_impl_moe_scatter(call, route, first, values, sl_elements(type) / 4);
  sl_impl_moe_send_entries(call, route, index);

  sl_u32 scales_at = moe->received.row_bytes, scale_at = scales_at + first / SL_E4M3_GROUP * 4;
  sl_pack scales = {{sl_ptx_bits(scale), 0, 0, 0}};
  if (first % SL_E4M3_GROUP == 0) sl_impl_moe_scatter(call, route, scale_at, scales, 1);
  if (index != moe->packs - 1) return;

  /* The receiver waits for whole packs, so the last thread fills up the codes and the scales. */
  sl_u32 end = moe->impl.wire_packs * SL_PACK_BYTES;
  SL_IMPL_NO_UNROLL for (sl_u32 at = first + bytes; at < end; at += 4) {
    if (at == scales_at) at = scale_at + 4;
    if (at < end) sl_impl_moe_scatter(call, route, at, sl_pack_zero(), 1);
  }
}

#endif
