/* Puts and bounded waits along a rail, over NCCL's GPU-initiated networking (GIN). It needs nvcc.
 *
 * In a hop, one block on each rank of a rail opens the same link. All its threads make each call,
 * with the same arguments, and each call has a block-wide barrier:
 *
 *   sl_hop hop = sl_hop_begin(net, link, SL_OK);
 *   ... write to sl_hop_outbox(&hop) ...
 *   sl_hop_put(&hop, node, offset, bytes);
 *   if (sl_hop_wait(&hop) == SL_OK) ... read from sl_hop_inbox(&hop, node) ...
 *   sl_status status = sl_hop_end(&hop);
 *
 *   a link   | outbox 0 | outbox 1 | spare | inbox 0, for each node | inbox 1, for each node |
 *
 * Invariant: in every hop every node receives from every node, and hop n uses the boxes of n % 2. A
 * peer puts in hop n + 1 only after it has ended hop n. So receiving its hop n + 1 proves both that
 *
 *   - it has read its inbox of hop n, which hop n + 2 may overwrite: the acknowledgement; and
 *   - this rank's put of hop n arrived, so hop n + 2 may fill that outbox: this stands for a flush.
 *
 * A link that has a fault proves nothing more, so it puts nothing and hands out the spare outbox.
 * It thus never has more than two puts to a peer that are not known to have arrived, which keeps
 * NCCL's descriptor rings from filling. A put into a full ring would spin with no deadline. */
#ifndef SL_NET_HOP_H
#define SL_NET_HOP_H

#include "../base/ranks.h"
#include "../channel/header.h"
#include "gin.h"

#define SL_IMPL_OUTBOXES 3

/* One block's open hop. Each thread keeps it in a local variable. */
typedef struct sl_hop {
  sl_status status; /* so far; the same in every thread */
  struct {
    sl_net net;
    sl_u32 link, epoch;
    sl_ranks served; /* the nodes that are owed no put */
    sl_bool waited;
    sl_bool takes_notice; /* compile-time: a notice of a mismatch ends the wait (agree.h) */
  } impl;
} sl_hop;

SL_IMPL_ANYWHERE sl_u64 sl_impl_link_bytes(const sl_net *net) {
  return SL_IMPL_OUTBOXES * (sl_u64)net->outbox_bytes + 2 * (sl_u64)net->nodes * net->inbox_bytes;
}

/* These two are offsets in the window. */
SL_DEVICE sl_u64 sl_impl_outbox_at(const sl_net *net, sl_u32 link, sl_u32 box) {
  return net->impl.boxes_at + link * sl_impl_link_bytes(net) + (sl_u64)box * net->outbox_bytes;
}

SL_DEVICE sl_u64 sl_impl_inbox_at(const sl_hop *hop, int source) {
  const sl_net *net = &hop->impl.net;
  sl_u64 box = hop->impl.epoch % 2 * (sl_u32)net->nodes + (sl_u32)source;
  return sl_impl_outbox_at(net, hop->impl.link, SL_IMPL_OUTBOXES) + box * net->inbox_bytes;
}

/* A barrier. If any thread brings a fault, all leave with the channel's first. */
SL_DEVICE void sl_impl_share_hop_status(sl_hop *hop, sl_impl_reason mine) {
  const sl_impl_faults *faults = &hop->impl.net.channel.impl.faults;
  sl_status status = sl_impl_raise(faults, mine, SL_IMPL_ON_LINK, hop->impl.link, hop->impl.epoch);
  hop->status = sl_impl_block_status(faults, status == SL_OK ? hop->status : status);
}

/* The hops that the link has completed, if `on` holds. */
SL_DEVICE sl_u32 sl_impl_link_epoch_if(sl_bool on, const sl_net *net, sl_u32 link) {
  return sl_ptx_ld_weak_if(on, net->impl.epochs + link, 4, 0);
}

/* sl_hop_begin with no load and no barrier. The thread has read the epoch, and the channel's fault
 * into `mine`, since the link's last hop ended. So it takes the spare outbox if that hop failed.
 * The status is its own until the barrier of the first put. */
SL_DEVICE sl_hop sl_impl_open_hop(const sl_net *net, sl_u32 link, sl_u32 epoch, sl_status mine) {
  sl_hop hop;
  hop.status = mine;
  hop.impl.net = *net;
  hop.impl.link = link;
  hop.impl.epoch = epoch;
  hop.impl.served = sl_ranks_with(sl_ranks_first(0), net->node);
  hop.impl.waited = hop.impl.takes_notice = 0;
  return hop;
}

/* Opens the link's next hop. so_far is this thread's own status, such as its round's: if any thread
 * has a fault, or the channel has, the hop puts nothing, waits for nothing and ends with that.
 * A link has one open hop, and serves one block at a time. Blocks may have any size. */
SL_DEVICE sl_hop sl_hop_begin(sl_net net, sl_u32 link, sl_status so_far) {
  sl_bool valid = link < net.links;
  sl_hop hop = sl_impl_open_hop(&net, link, sl_impl_link_epoch_if(valid, &net, link), SL_OK);
  sl_u32 found = sl_impl_first_fault_if(&net.channel.impl.faults, valid, SL_IMPL_LINK_PAST_END);
  sl_impl_share_hop_status(&hop, (sl_impl_reason)(so_far == SL_OK ? found : (sl_u32)so_far));
  if (!valid) hop.impl.link = 0; /* for its spare outbox */
  return hop;
}

/* The net.outbox_bytes that this hop's puts are taken from, aligned to a pack. Write a range before
 * its put and never after: the network reads it at some later time. */
SL_DEVICE void *sl_hop_outbox(const sl_hop *hop) {
  const sl_net *net = &hop->impl.net;
  sl_u32 box = hop->status == SL_OK ? hop->impl.epoch % 2 : SL_IMPL_OUTBOXES - 1;
  return net->channel.impl.peers.inbox + sl_impl_outbox_at(net, hop->impl.link, box);
}

/* The checks and the barrier that come before sl_impl_put. */
SL_DEVICE void sl_impl_prepare_put(sl_hop *hop, sl_u32 offset, sl_u32 bytes,
                                   sl_impl_reason misuse) {
  const sl_net *net = &hop->impl.net;
  if (bytes > net->inbox_bytes || (sl_u64)offset + bytes > net->outbox_bytes)
    misuse = SL_IMPL_PUT_TOO_LONG;
  /* With the release in NCCL's put, this barrier pairs with the peer's poll of the signal. It puts
   * the block's writes to the outbox, and its reads of the last hop's inboxes, before that. */
  sl_impl_share_hop_status(hop, hop->impl.waited ? SL_IMPL_PUT_ORDER : misuse);
}

/* Puts to those of nodes first to end - 1 that are still owed a put, a thread for each. */
SL_DEVICE void sl_impl_put(const sl_hop *hop, int first, int end, sl_u32 offset, sl_u32 bytes) {
  const sl_net *net = &hop->impl.net;
  if (hop->status != SL_OK) return;

  sl_ptx_position here = sl_ptx_get_position();
  SL_IMPL_NO_UNROLL for (int node = first + (int)here.thread; node < end;
                         node += (int)here.threads) {
    if (sl_ranks_has(hop->impl.served, node)) continue;
    sl_impl_gin_put(net, hop->impl.link, node, sl_impl_inbox_at(hop, net->node),
                    sl_impl_outbox_at(net, hop->impl.link, hop->impl.epoch % 2) + offset, bytes);
  }
}

/* Sends bytes of the outbox, from offset on, to the start of this node's inbox on another node, and
 * signals their arrival. At most once for each node, and before the wait. It never waits. */
SL_DEVICE void sl_hop_put(sl_hop *hop, int node, sl_u32 offset, sl_u32 bytes) {
  const sl_net *net = &hop->impl.net;
  sl_impl_reason misuse =
      sl_ranks_has(hop->impl.served, node) ? SL_IMPL_PUT_ORDER : SL_IMPL_NO_FAULT;
  if ((sl_u32)node >= (sl_u32)net->nodes || node == net->node) misuse = SL_IMPL_NO_SUCH_NODE;
  sl_impl_prepare_put(hop, offset, bytes, misuse);
  sl_impl_put(hop, node, misuse == SL_IMPL_NO_FAULT ? node + 1 : node, offset, bytes);
  hop->impl.served = sl_ranks_with(hop->impl.served, node);
}

SL_DEVICE void sl_impl_put_rest(sl_hop *hop, sl_u32 offset, sl_u32 bytes) {
  sl_impl_put(hop, 0, hop->impl.net.nodes, offset, bytes);
  hop->impl.served = sl_ranks_first(SL_MAX_NODES);
}

/* sl_hop_put of the same bytes to every other node that has had no put in this hop. */
SL_DEVICE void sl_hop_put_rest(sl_hop *hop, sl_u32 offset, sl_u32 bytes) {
  sl_impl_prepare_put(hop, offset, bytes, SL_IMPL_NO_FAULT);
  sl_impl_put_rest(hop, offset, bytes);
}

/* Counts a failed poll, and returns the reason to give up, if there is one. */
SL_DEVICE sl_impl_reason sl_impl_check_hop(const sl_hop *hop, sl_impl_wait *wait,
                                           sl_impl_reason so_far) {
  const sl_channel *channel = &hop->impl.net.channel;
  if (!sl_impl_check_is_due(wait)) return SL_IMPL_NO_FAULT;
  if (so_far != SL_IMPL_NO_FAULT) return so_far;
  if (hop->impl.takes_notice && sl_impl_has_notice(channel)) return SL_IMPL_CALLS_DIFFER;
  return (sl_impl_reason)sl_impl_check_wait(&channel->impl.faults, wait, 1, SL_OK);
}

/* One thread's wait for one node. NCCL's own waitSignal has no deadline. */
SL_DEVICE sl_impl_reason sl_impl_await_node(const sl_hop *hop, int node, sl_impl_reason so_far) {
  const sl_net *net = &hop->impl.net;
  sl_impl_wait wait = sl_impl_no_wait();
  /* The count is this link's epoch until the put lands, and may be two more by the time it is read.
   * The read acquires, and the barrier that follows passes that on to the block. */
  for (;;) {
    sl_bool late = sl_impl_gin_arrivals(net, hop->impl.link, node) == hop->impl.epoch;
    sl_impl_time_wait(sl_impl_wait_times_of(&net->channel.impl.faults)->node + node, &wait,
                      late && hop->impl.link == 0);
    if (!late) return so_far;
    sl_impl_reason reason = sl_impl_check_hop(hop, &wait, so_far);
    if (reason == SL_IMPL_NO_FAULT) continue;
    if (reason != SL_IMPL_CALLS_DIFFER)
      sl_impl_record_missing_node(&net->channel.impl.faults, node);
    return reason;
  }
}

/* Waits until every other node's put has arrived, or the deadline passes, and returns the status.
 * First it sends an empty put to each node that was left out, as the acknowledgement. */
SL_DEVICE sl_status sl_hop_wait(sl_hop *hop) {
  const sl_net *net = &hop->impl.net;
  if (hop->impl.waited) return hop->status;
  if (!sl_impl_ranks_cover(hop->impl.served, sl_ranks_first(net->nodes)))
    sl_hop_put_rest(hop, 0, 0);
  hop->impl.waited = 1;
  if (hop->status != SL_OK) return hop->status;

  sl_ptx_position here = sl_ptx_get_position();
  sl_impl_reason mine = SL_IMPL_NO_FAULT;
  SL_IMPL_NO_UNROLL for (int node = (int)here.thread; node < net->nodes;
                         node += (int)here.threads) {
    if (node != net->node) mine = sl_impl_await_node(hop, node, mine);
  }
  sl_impl_share_hop_status(hop, mine);
  return hop->status;
}

/* What another node put, aligned to a pack. Read it between a wait that returned SL_OK and the
 * hop's end. Bytes past the put's length hold anything, so a length that varies goes in the put. */
SL_DEVICE const void *sl_hop_inbox(const sl_hop *hop, int node) {
  return hop->impl.net.channel.impl.peers.inbox + sl_impl_inbox_at(hop, node);
}

/* sl_hop_end, but for its barrier. */
SL_DEVICE void sl_impl_close_hop(sl_hop *hop) {
  sl_bool done = sl_hop_wait(hop) == SL_OK;
  sl_ptx_st_weak_if(done && sl_ptx_get_position().thread == 0,
                    hop->impl.net.impl.epochs + hop->impl.link, 4, hop->impl.epoch + 1);
}

/* Closes the hop, after the wait if there was none, and returns its status. Its boxes then belong
 * to the network again, and the block may begin the link's next hop. A fault stays on the channel,
 * where the host sees it with sl_check. */
SL_DEVICE sl_status sl_hop_end(sl_hop *hop) {
  sl_impl_close_hop(hop);
  sl_ptx_block_sync();
  return hop->status;
}

#endif
