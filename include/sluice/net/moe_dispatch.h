/* Dispatch across nodes: a gateway's message, and how its peer sends that on. moe.h has the calls'
 * order, and moe_layout.h the protocol. */
#ifndef SL_NET_MOE_DISPATCH_H
#define SL_NET_MOE_DISPATCH_H

#include "../channel/grid.h"
#include "moe_layout.h"

/* Fills the outbox with the link's share of so many tokens, and returns its length. Sets *stale if
 * this thread finds a pack that the call has not sent. */
SL_DEVICE sl_u64 sl_impl_write_message(const sl_moe_call *call, sl_impl_gateway gateway,
                                       sl_u32 tokens, sl_bool *stale) {
  const sl_moe *moe = &call->impl.moe;
  sl_ptx_position here = sl_ptx_get_position();
  char *box = moe->impl.peers.inbox + sl_impl_message_outbox_at(moe, gateway.number);
  sl_u32 packs = moe->impl.wire_packs;
  sl_u64 end = sl_impl_message_rows_at(moe, gateway.link, tokens);
  sl_pack count = {{tokens, call->impl.tag, 0, 0}};
  sl_ptx_st_weak_pack_if(here.thread == 0, box, count);

  sl_u64 *copied = (sl_u64 *)(box + SL_PACK_BYTES);
  SL_IMPL_NO_UNROLL for (sl_u32 token = gateway.link; token < tokens;
                         token += moe->impl.links, copied += moe->top_k) {
    const sl_u64 *entries = sl_impl_moe_entries_of(call, (sl_u32)moe->rank, token);
    sl_impl_moe_reach reach = sl_impl_moe_reach_of(moe, entries, gateway.node);
    SL_IMPL_NO_UNROLL for (sl_u32 k = here.thread; k < moe->top_k; k += here.threads) copied[k] =
        entries[k];
    if (reach.choices == 0) continue;

    sl_impl_moe_expect_sum_if(here.thread == 0, moe, token, reach.slot, gateway.rank);
    const char *row = sl_ptx_offset(moe->impl.staged, token, packs * SL_PACK_BYTES);
    const sl_u32 *staged_by = moe->impl.staged_by + (sl_u64)token * moe->sent_packs;
    SL_IMPL_NO_UNROLL for (sl_u32 index = here.thread; index < packs || index < moe->sent_packs;
                           index += SL_IMPL_MOE_DEPTH * here.threads) {
      sl_pack got[SL_IMPL_MOE_DEPTH];
      sl_u32 by[SL_IMPL_MOE_DEPTH];
      sl_impl_gateway_load(row, index, packs, got);
      SL_UNROLL for (sl_u32 k = 0; k < SL_IMPL_MOE_DEPTH; k++) {
        by[k] = sl_ptx_ld_weak_if(
            1, staged_by + sl_ptx_min_u32(index + k * here.threads, moe->sent_packs - 1), 4, 0);
      }
      SL_UNROLL for (sl_u32 k = 0; k < SL_IMPL_MOE_DEPTH; k++) {
        sl_u32 at = index + k * here.threads;
        *stale |= by[k] != call->impl.epoch + 1;
        sl_ptx_st_weak_pack_if(at < packs, box + end + (sl_u64)at * SL_PACK_BYTES, got[k]);
      }
    }
    end += (sl_u64)packs * SL_PACK_BYTES;
  }
  return end;
}

/* A rank that has found the tags to differ still sends its own, or another node might not learn. */
SL_DEVICE void sl_impl_put_message(sl_moe_call *call, sl_impl_gateway gateway) {
  const sl_moe *moe = &call->impl.moe;
  if (!sl_impl_gateway_may_put(call, gateway, SL_IMPL_MOE_MESSAGE)) return;
  if (call->status != SL_OK && call->status != SL_MISMATCH) return;
  sl_bool stale = 0;
  sl_u64 bytes =
      sl_impl_write_message(call, gateway, call->status == SL_OK ? call->tokens : 0, &stale);
  if (sl_ptx_block_any(stale)) { /* also the barrier before the put */
    call->status =
        sl_impl_raise(&moe->impl.faults, SL_IMPL_MOE_UNSENT, SL_IMPL_IN_CALL, 0, call->impl.epoch);
    return;
  }
  sl_impl_gateway_put(moe, gateway, sl_impl_message_inbox_at(moe, gateway.opposite),
                      sl_impl_message_outbox_at(moe, gateway.number), bytes);
}

/* The call of the rank that a gateway talks to, as if that were on this node. */
SL_DEVICE sl_moe_call sl_impl_remote_call(const sl_moe_call *call, sl_impl_gateway gateway,
                                          sl_pack count) {
  sl_moe_call theirs = *call;
  sl_moe *moe = &theirs.impl.moe;
  moe->impl.outbox +=
      (long long)((int)gateway.rank - moe->rank) * moe->max_tokens * moe->impl.row_pitch;
  moe->impl.staged = 0;
  moe->rank = (int)gateway.rank;
  theirs.tokens = count.word[0];
  theirs.impl.tag = count.word[1];
  return theirs;
}

SL_DEVICE void sl_impl_forward_row(const sl_moe_call *theirs, const sl_moe_route *route,
                                   const char *row) {
  const sl_moe *moe = &theirs->impl.moe;
  sl_ptx_position here = sl_ptx_get_position();
  sl_u32 packs = moe->impl.wire_packs;
  SL_IMPL_NO_UNROLL for (sl_u32 index = here.thread; index < packs;
                         index += SL_IMPL_MOE_DEPTH * here.threads) {
    sl_pack got[SL_IMPL_MOE_DEPTH];
    sl_impl_gateway_load(row, index, packs, got);
    /* The packs go round, so that one copy of the send serves all. */
    SL_IMPL_NO_UNROLL for (sl_u32 k = 0, at = index; k < SL_IMPL_MOE_DEPTH && at < packs;
                           k++, at += here.threads) {
      if (moe->impl.escapes_at != 0) {
        sl_impl_moe_scatter_exact(theirs, route, at * SL_PACK_BYTES, got[0], 4);
      } else {
        sl_impl_moe_scatter(theirs, route, at * SL_PACK_BYTES, got[0], 4);
      }
      SL_UNROLL for (int next = 1; next < SL_IMPL_MOE_DEPTH; next++) got[next - 1] = got[next];
    }
  }
}

SL_DEVICE void sl_impl_forward_message(const sl_moe_call *call, sl_impl_gateway gateway) {
  sl_ptx_position here = sl_ptx_get_position();
  const char *box =
      call->impl.moe.impl.peers.inbox + sl_impl_message_inbox_at(&call->impl.moe, gateway.number);
  sl_moe_call theirs = sl_impl_remote_call(call, gateway, sl_ptx_ld_weak_pack(box));
  const sl_moe *moe = &theirs.impl.moe;
  sl_u32 peers = (sl_u32)moe->impl.peers.slots.ranks, token = gateway.link;
  SL_IMPL_NO_UNROLL for (sl_u32 peer = here.thread; gateway.link == 0 && peer < peers;
                         peer += here.threads) {
    sl_impl_moe_put_count(&theirs, (int)peer);
  }

  const sl_u64 *entries = (const sl_u64 *)(box + SL_PACK_BYTES);
  const char *row = box + sl_impl_message_rows_at(moe, gateway.link, theirs.tokens);
  SL_IMPL_NO_UNROLL for (; token < theirs.tokens; token += moe->impl.links, entries += moe->top_k) {
    sl_impl_moe_reach reach = sl_impl_moe_reach_of(moe, entries, moe->impl.node);
    sl_moe_route route = {{reach.peers, token, 0, 0, 0, 0, 0, 0}};
    SL_IMPL_NO_UNROLL for (sl_u32 i = here.thread; i < peers * moe->top_k; i += here.threads) {
      sl_u64 entry = entries[i % moe->top_k];
      sl_impl_moe_put_entry(&theirs, &route, (int)(i / moe->top_k), i % moe->top_k,
                            (sl_u32)entry & SL_IMPL_MOE_NO_EXPERT, (sl_u32)(entry >> 32));
    }
    if (reach.choices == 0) continue;
    sl_impl_forward_row(&theirs, &route, row);
    row += (sl_u64)moe->impl.wire_packs * SL_PACK_BYTES;
  }

  /* Twice in each round of the flags, the unused entries are erased, so no old flag comes up. */
  if (sl_impl_moe_entry_flag(call->impl.epoch) % 64 != 63) return;
  SL_IMPL_NO_UNROLL for (; token < moe->max_tokens; token += moe->impl.links) {
    SL_IMPL_NO_UNROLL for (sl_u32 k = here.thread; k < moe->top_k; k += here.threads) {
      sl_impl_moe_erase_entry(&theirs, token * moe->top_k + k);
    }
  }
}

/* sl_moe_receive for a buffer that may span nodes, in a resident grid. It first puts this rank's
 * tokens to the other nodes, and sends on those that come along its rail. In the kernel that sent,
 * that follows a barrier of the grid. */
SL_DEVICE sl_status sl_net_moe_receive(sl_moe_call *call) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 gateways = sl_impl_gateways(moe), step = sl_impl_gateway_step(moe);
  if (gateways != 0) {
    call->status = call->impl.sends ? sl_impl_grid_barrier(moe->impl.faults)
                                    : sl_impl_block_status(&moe->impl.faults, call->status);
  }
  SL_IMPL_NO_UNROLL for (sl_u32 number = sl_impl_first_gateway(); number < gateways;
                         number += step) {
    sl_impl_put_message(call, sl_impl_gateway_of(moe, number));
  }
  if (call->status != SL_OK) gateways = 0;
  SL_IMPL_NO_UNROLL for (sl_u32 number = sl_impl_first_gateway(); number < gateways;
                         number += step) {
    sl_impl_gateway gateway = sl_impl_gateway_of(moe, number);
    if (sl_impl_gateway_await(call, gateway, SL_IMPL_MOE_MESSAGE))
      sl_impl_forward_message(call, gateway);
  }
  return sl_impl_moe_receive(call);
}

#endif
