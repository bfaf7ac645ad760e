/* How the host learns of a channel's fault, and puts it into words. Include host.h. */
#ifndef SL_HOST_CHECK_H
#define SL_HOST_CHECK_H

#include <string.h>

#include "../base/ranks.h"
#include "owner.h"
#include "refusal.h"

/* A channel's first fault on one rank. */
typedef struct sl_fault {
  sl_status status;
  sl_u32 lane;            /* or a tile's slot */
  sl_u32 epoch;           /* the rounds that the lane had completed, modulo 2^32 */
  sl_ranks missing;       /* the sources that any lane gave up on */
  sl_ranks missing_nodes; /* the nodes that any link gave up on */
  sl_bool on_link;        /* it happened in a hop: lane is the link, and epoch counts hops */
} sl_fault;

#define SL_IMPL_NO_MATCH \
  "the kernel's wire format, or the number given to sl_with_ranks, is not the channel's"

SL_IMPL_HOST const char *sl_impl_why_no_match(const sl_owner *owner) {
  if (owner->channel.wire == SL_COUNTED)
    return SL_IMPL_NO_MATCH "; an SL_COUNTED channel serves only sl_line_sum and SL_ATOMIC";
  return owner->multicast ? SL_IMPL_NO_MATCH ", or sl_require_multicast met a dropped rank"
                          : SL_IMPL_NO_MATCH ", or sl_require_multicast met a channel with none";
}

SL_IMPL_HOST const char *sl_impl_cause(const sl_owner *owner, const sl_fault *fault,
                                       sl_bool on_tile) {
  if (on_tile) {
    if (fault->status == SL_BAD_ORDER)
      return "a tile's steps are send, wait, receive and relay, in every thread, and then next; "
             "above 8 ranks no other tile may wait before its receives";
    if (fault->status == SL_LANE_BUSY)
      return "two launches use the tiles at once, or one left its walk early";
    if (fault->status == SL_LANE_REUSED) return "one launch walked the channel's tiles twice";
  }
  if (fault->on_link) {
    if (fault->status == SL_BAD_LANE) return "the link is past net.links";
    if (fault->status == SL_BAD_PEER) return "a put named its own node, or one past net.nodes";
    if (fault->status == SL_BAD_ORDER) return "a node was put to twice, or after the wait";
    if (fault->status == SL_BAD_INDEX) return "a put does not fit the outbox or the inbox";
  }
  const char *cause = "a router with SL_DROP_RANK or SL_DROP_ALL has no router.clean";
  if (fault->status == SL_TIMEOUT) cause = "the wait passed its deadline";
  if (fault->status == SL_ABORTED) cause = "the host aborted the wait";
  if (fault->status == SL_BAD_LANE)
    cause = owner->channel.lanes != 0 ? "the lane is past the channel's end"
                                      : "the channel has no lanes; plan it for SL_FORM_ROUNDS too";
  if (fault->status == SL_MISMATCH) cause = "what one rank sends is not what its peer expects";
  if (fault->status == SL_BAD_WIRE) cause = sl_impl_why_no_match(owner);
  if (fault->status == SL_BAD_PEER)
    cause = "a call named a rank that the channel does not have, or a root that is dropped";
  if (fault->status == SL_LANE_BUSY)
    cause = "two launches use the lane at once, or one left it open";
  if (fault->status == SL_LANE_REUSED) cause = "one launch began the lane twice; use sl_next";
  if (fault->status == SL_TOO_MANY_TOKENS)
    cause = "the call has more than config.max_tokens tokens";
  if (fault->status == SL_BAD_INDEX)
    cause = "a token is past the call's tokens, or a pack past moe.packs";
  if (fault->status == SL_BAD_TYPE)
    cause = "the kernel's rows do not match config.type and config.fp8";
  if (fault->status == SL_BAD_TICKET)
    cause = "a row was returned for a ticket that this rank did not receive in this call";
  if (fault->status == SL_BAD_STEP) {
    cause =
        "the MoE steps are out of order: begin and send, receive once, then in later kernels "
        "return, combine and end";
  }
  if (fault->status == SL_NOT_ONCE) {
    cause = "a pack was sent, returned or combined twice, or left out of an earlier call's combine";
  }
  if (fault->status == SL_BAD_ORDER) {
    cause =
        "a peer was sent to twice or after a receive, a batch was taken out of turn, or a receive "
        "half had no send half";
  }
  return cause;
}

#define SL_IMPL_LIST_BYTES (sizeof "; nothing came from rank" + sizeof " 127" * SL_MAX_RANKS)

/* Names the members of a set, which are ranks or nodes. */
SL_IMPL_HOST void sl_impl_list_missing(char list[SL_IMPL_LIST_BYTES], const char *lead,
                                       sl_ranks set) {
  size_t length = 0;
  list[0] = '\0';
  for (int member = 0; member < SL_MAX_RANKS; member++) {
    if (!sl_ranks_has(set, member)) continue;
    if (length == 0) length = (size_t)sprintf(list, "; %.22s", lead);
    length += (size_t)snprintf(list + length, SL_IMPL_LIST_BYTES - length, " %d", member);
  }
}

SL_IMPL_HOST sl_status sl_impl_describe(const char *who, const sl_owner *owner,
                                        const sl_fault *fault, sl_bool on_tile) {
  const char *cause = sl_impl_cause(owner, fault, on_tile);
  char nodes[SL_IMPL_LIST_BYTES], ranks[SL_IMPL_LIST_BYTES];
  sl_impl_list_missing(nodes, "nothing came from node", fault->missing_nodes);
  sl_impl_list_missing(
      ranks, fault->status == SL_MISMATCH ? "compare with rank" : "nothing came from rank",
      fault->missing);
  if (fault->on_link) {
    return sl_impl_fail(fault->status, "%s, link %u, hop %u: %s%s%s", who, fault->lane,
                        fault->epoch, cause, nodes, ranks);
  }
  if (owner->impl.nodes == 0 && owner->impl.extent.bytes > owner->impl.extent.annex_at) {
    /* Only an MoE buffer has an annex and no network. It has calls, and no lanes. */
    return sl_impl_fail(fault->status, "%s, call %u: %s%s", who, fault->epoch, cause, ranks);
  }
  if (!on_tile && owner->channel.lanes == 0)
    return sl_impl_fail(fault->status, "%s: %s%s", who, cause, ranks);
  return sl_impl_fail(fault->status, "%s, %s %u of %u, round %u: %s%s%s", who,
                      on_tile ? "tile" : "lane", fault->lane,
                      on_tile ? owner->channel.tiles : owner->channel.lanes, fault->epoch, cause,
                      nodes, ranks);
}

/* The channel's first fault on this rank, or SL_OK. fault, unless null, receives the record.
 * It covers the kernels that have finished. Without a fault it makes no CUDA call. */
SL_IMPL_HOST sl_status sl_check(const sl_owner *owner, sl_fault *fault) {
  sl_fault found;
  if (fault == NULL) fault = &found;
  memset(fault, 0, sizeof *fault);
  if (owner == NULL || owner->impl.mailbox == NULL) {
    return sl_impl_fail(SL_INVALID, "the owner holds no channel");
  }
  if (__atomic_load_n(&owner->impl.mailbox->status, __ATOMIC_ACQUIRE) == SL_OK) return SL_OK;

  sl_impl_control control;
  memset(&control, 0, sizeof control);
  int before = sl_impl_switch_device(owner->impl.device);
  sl_status status = sl_impl_write_now(&control, owner->channel.impl.control, 0, sizeof control,
                                       "read the fault record");
  sl_impl_switch_device(before);
  if (status != SL_OK) return status;

  fault->status = (sl_status)control.status;
  fault->lane = control.lane;
  fault->epoch = control.epoch;
  fault->missing = control.missing;
  fault->missing_nodes = control.missing_nodes;
  fault->on_link = control.on_link != 0;

  char who[sizeof "node -2147483648, rank -2147483648"];
  int at = owner->impl.nodes == 0 ? 0 : snprintf(who, sizeof who, "node %d, ", owner->impl.node);
  (void)snprintf(who + at, sizeof who - (size_t)at, "rank %d", owner->channel.rank);
  if (control.objection != SL_IMPL_ACCEPTED) {
    char prefix[sizeof who + sizeof ": "];
    (void)snprintf(prefix, sizeof prefix, "%s: ", who);
    return sl_impl_explain(prefix, (sl_impl_objection)control.objection, control.request);
  }
  return sl_impl_describe(who, owner, fault, control.on_tile != 0);
}

#endif
