/* Internal: the gateways that carry routed tokens between nodes, and why their boxes may be reused.
 *
 * A rank's tokens are dealt to its links in turn. A gateway is one block's work for one link and
 * one other node, and makes two puts in each call, to the rank on its rail:
 *
 *   message   | count, tag | the entries of the link's tokens | the rows that the node needs |
 *   reply     | the node's results for those tokens of that rank, in order |
 *
 * The rank that gets a message sends it on inside its node, as its source would have there. So
 * receive, return and combine are those of one node, with more sources.
 *
 *   boxes   | message outboxes | message inboxes | reply outboxes | a reply inbox for each link |
 *
 * A token has at most top_k results in all. So the replies of a link share one inbox, where each
 * starts behind the choices of the lower nodes, which both sides count from the entries.
 *
 * Invariant: every gateway makes both puts, empty or not, and waits for both of its peer's. Each is
 * made in a later kernel than the one that read the put before. So an arrival proves that this
 * side's last put has been read, which frees the outbox and the inbox that it used: each put is the
 * other's acknowledgement. A ring of NCCL's thus holds two puts for each link at most. */
#ifndef SL_NET_MOE_LAYOUT_H
#define SL_NET_MOE_LAYOUT_H

#include "../channel/tile.h"
#include "../moe/moe.h"
#include "gin.h"

typedef enum sl_impl_moe_put_kind { SL_IMPL_MOE_MESSAGE, SL_IMPL_MOE_REPLY } sl_impl_moe_put_kind;

typedef struct sl_impl_gateway {
  sl_u32 number, link, node;
  sl_u32 opposite; /* the number of the one on that node that it talks to */
  sl_u32 rank;     /* there */
} sl_impl_gateway;

SL_DEVICE sl_u32 sl_impl_gateways(const sl_moe *moe) {
  return moe->impl.links * ((sl_u32)moe->nodes - 1);
}

/* A grid-stride loop over them starts here, and steps by sl_impl_gateway_step. */
SL_DEVICE sl_u32 sl_impl_first_gateway(void) {
  return sl_impl_saturate(sl_ptx_get_position().block);
}

SL_DEVICE sl_u32 sl_impl_gateway_step(const sl_moe *moe) {
  return sl_ptx_min_u32(sl_impl_saturate(sl_ptx_get_position().blocks), sl_impl_gateways(moe));
}

SL_DEVICE sl_impl_gateway sl_impl_gateway_of(const sl_moe *moe, sl_u32 number) {
  sl_u32 nodes = (sl_u32)moe->nodes, link = number % moe->impl.links;
  sl_u32 distance = 1 + number / moe->impl.links, node = (moe->impl.node + distance) % nodes;
  sl_window peers = moe->impl.peers.slots;
  sl_impl_gateway gateway = {number, link, node, (nodes - distance - 1) * moe->impl.links + link,
                             node * (sl_u32)peers.ranks + (sl_u32)peers.rank};
  return gateway;
}

/* These four are offsets in the window. */
SL_DEVICE sl_u64 sl_impl_message_outbox_at(const sl_moe *moe, sl_u32 gateway) {
  return moe->impl.boxes_at + gateway * moe->impl.message_bytes;
}

SL_DEVICE sl_u64 sl_impl_message_inbox_at(const sl_moe *moe, sl_u32 gateway) {
  return sl_impl_message_outbox_at(moe, sl_impl_gateways(moe) + gateway);
}

SL_DEVICE sl_u64 sl_impl_reply_outbox_at(const sl_moe *moe, sl_u32 gateway) {
  return sl_impl_message_inbox_at(moe, sl_impl_gateways(moe)) + gateway * moe->impl.reply_bytes;
}

SL_DEVICE sl_u64 sl_impl_reply_inbox_at(const sl_moe *moe, sl_u32 link, sl_u32 row) {
  return sl_impl_reply_outbox_at(moe, sl_impl_gateways(moe) + link) +
         (sl_u64)row * moe->packs * SL_PACK_BYTES;
}

/* Where the rows of a message start, for a source that has so many tokens. */
SL_DEVICE sl_u64 sl_impl_message_rows_at(const sl_moe *moe, sl_u32 link, sl_u32 tokens) {
  sl_u32 entries = (tokens + moe->impl.links - 1 - link) / moe->impl.links * moe->top_k;
  return (1 + (entries + 1) / 2) * (sl_u64)SL_PACK_BYTES;
}

/* A token's entries, in this rank's copy of its source's header. */
SL_DEVICE const sl_u64 *sl_impl_moe_entries_of(const sl_moe_call *call, sl_u32 source,
                                               sl_u32 token) {
  const sl_moe *moe = &call->impl.moe;
  return (const sl_u64 *)(moe->impl.peers.inbox + sl_impl_moe_entry_at(moe, call->impl.epoch,
                                                                       (int)source,
                                                                       token * moe->top_k));
}

/* What a token has to do with one node. */
typedef struct sl_impl_moe_reach {
  sl_u32 choices; /* a bit for each that is of its experts */
  sl_ranks peers; /* that have those */
  sl_u32 below;   /* how many choices are of lower nodes */
  sl_u32 slot;    /* in SL_PER_RANK at the source: of the node's sum, behind its own node's ranks */
} sl_impl_moe_reach;

SL_DEVICE sl_impl_moe_reach sl_impl_moe_reach_of(const sl_moe *moe, const sl_u64 *entries,
                                                 sl_u32 node) {
  sl_impl_moe_reach reach = {0, sl_ranks_first(0), 0, 0};
  sl_u32 size = (sl_u32)moe->impl.peers.slots.ranks;
  sl_ranks earlier = sl_ranks_first(0); /* those ranks, and the first rank of each lower node */
  SL_IMPL_NO_UNROLL for (sl_u32 first = 0; first < moe->top_k; first += SL_BATCH) {
    sl_u32 id[SL_BATCH];
    SL_UNROLL for (sl_u32 k = 0; k < SL_BATCH; k++) {
      id[k] = sl_ptx_ld_weak_if(first + k < moe->top_k, entries + first + k, 4, ~0U) &
              SL_IMPL_MOE_NO_EXPERT;
    }
    SL_UNROLL for (sl_u32 k = 0; k < SL_BATCH; k++) {
      sl_u32 rank = sl_impl_moe_rank_of(moe, id[k]);
      sl_u32 its = sl_ptx_select(id[k] < moe->experts, sl_impl_moe_node_of(moe, rank), ~0U);
      reach.choices |= (sl_u32)(its == node) << (first + k);
      reach.peers =
          sl_ranks_with(reach.peers, (int)sl_ptx_select(its == node, rank - its * size, ~0U));
      reach.below += its < node;
      earlier =
          sl_ranks_with(earlier, (int)sl_ptx_select(its == moe->impl.node, rank,
                                                    sl_ptx_select(its < node, its * size, ~0U)));
    }
  }
  reach.slot = (sl_u32)sl_ranks_count(earlier);
  return reach;
}

/* ---- Puts and waits. A whole block makes each call, with one status. ---- */

SL_DEVICE sl_net sl_impl_moe_net(const sl_moe *moe) {
  sl_net net = {};
  net.node = (int)moe->impl.node;
  net.nodes = moe->nodes;
  net.links = moe->impl.links;
  net.impl.comm = moe->impl.comm;
  net.impl.window = moe->impl.window;
  net.impl.contexts = 1;
  return net;
}

/* Whether it is the turn of this put. */
SL_DEVICE sl_bool sl_impl_gateway_may_put(sl_moe_call *call, sl_impl_gateway gateway,
                                          sl_impl_moe_put_kind kind) {
  sl_bool due = call->impl.moe.impl.hops[gateway.number] == 2 * call->impl.epoch + (sl_u32)kind;
  sl_impl_moe_require(call, due, SL_IMPL_MOE_ORDER);
  return due;
}

/* It follows a barrier, which with the put's release pairs with the peer's poll of the signal. */
SL_DEVICE void sl_impl_gateway_put(const sl_moe *moe, sl_impl_gateway gateway, sl_u64 to,
                                   sl_u64 from, sl_u64 bytes) {
  if (sl_ptx_get_position().thread != 0) return;
  sl_net net = sl_impl_moe_net(moe);
  sl_impl_gin_put(&net, gateway.link, (int)gateway.node, to, from, bytes);
  moe->impl.hops[gateway.number]++;
}

/* Waits for the peer's put, and tells whether the block may read it. */
SL_DEVICE sl_bool sl_impl_gateway_await(sl_moe_call *call, sl_impl_gateway gateway,
                                        sl_impl_moe_put_kind kind) {
  const sl_moe *moe = &call->impl.moe;
  sl_net net = sl_impl_moe_net(moe);
  for (sl_impl_wait wait = sl_impl_no_wait(); sl_ptx_get_position().thread == 0;) {
    sl_u32 arrivals = sl_impl_gin_arrivals(&net, gateway.link, (int)gateway.node);
    sl_bool late = (int)(arrivals - 2 * call->impl.epoch - (sl_u32)kind) <= 0;
    sl_impl_time_wait(sl_impl_wait_times_of(&moe->impl.faults)->node + gateway.node, &wait,
                      late && gateway.link == 0);
    if (!late) break;
    if (!sl_impl_moe_gives_up(call, &wait)) continue;
    if (call->status <= SL_ABORTED)
      sl_impl_record_missing_node(&moe->impl.faults, (int)gateway.node);
    sl_impl_moe_record(call);
    break;
  }
  call->status = sl_impl_block_status(&moe->impl.faults, call->status); /* passes the acquire on */
  return call->status == SL_OK;
}

/* Loads those of a row's packs index, index + threads and so on that it has, all at once. */
SL_DEVICE void sl_impl_gateway_load(const char *row, sl_u32 index, sl_u32 packs, sl_pack *got) {
  SL_UNROLL for (sl_u32 k = 0; k < SL_IMPL_MOE_DEPTH; k++) {
    sl_u32 at = sl_ptx_min_u32(index + k * sl_ptx_get_position().threads, packs - 1);
    got[k] = sl_ptx_ld_weak_pack(row + (sl_u64)at * SL_PACK_BYTES);
  }
}

#endif
