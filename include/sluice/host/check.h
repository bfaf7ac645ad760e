/* How the host learns of a channel's fault, and puts it into words. Include host.h. */
#ifndef SL_HOST_CHECK_H
#define SL_HOST_CHECK_H

#include <string.h>

#include "../base/ranks.h"
#include "owner.h"
#include "reasons.h"

/* A channel's first fault on one rank. */
typedef struct sl_fault {
  sl_status status;
  sl_u32 lane;            /* or a tile's slot */
  sl_u32 epoch;           /* the rounds that the lane had completed, modulo 2^32 */
  sl_ranks missing;       /* the sources that any lane gave up on */
  sl_ranks missing_nodes; /* the nodes that any link gave up on */
  sl_bool on_link;        /* it happened in a hop: lane is the link, and epoch counts hops */
} sl_fault;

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

#define SL_IMPL_PLACE_BYTES 128

/* Writes the start of a message: the rank, and where on it the fault happened. */
SL_IMPL_HOST void sl_impl_name_place(char place[SL_IMPL_PLACE_BYTES], const sl_owner *owner,
                                     const sl_impl_control *record) {
  const sl_channel *channel = &owner->channel;
  if (owner->impl.kind == SL_IMPL_NET) place += sprintf(place, "node %d, ", owner->impl.node);
  place += sprintf(place, "rank %d", channel->rank);
  switch ((sl_impl_site)record->site) {
    case SL_IMPL_ON_CHANNEL:
    case SL_IMPL_IN_REQUEST:
      break;
    case SL_IMPL_ON_LANE:
      place +=
          sprintf(place, ", lane %u of %u, round %u", record->lane, channel->lanes, record->epoch);
      break;
    case SL_IMPL_ON_TILE:
      place +=
          sprintf(place, ", tile %u of %u, round %u", record->lane, channel->tiles, record->epoch);
      break;
    case SL_IMPL_ON_LINK:
      place += sprintf(place, ", link %u, hop %u", record->lane, record->epoch);
      break;
    case SL_IMPL_IN_CALL:
      place += sprintf(place, ", call %u", record->epoch);
      break;
  }
  memcpy(place, ": ", sizeof ": ");
}

SL_IMPL_HOST sl_status sl_impl_describe(const sl_owner *owner, const sl_impl_control *record) {
  sl_impl_reason reason = (sl_impl_reason)record->reason;
  char place[SL_IMPL_PLACE_BYTES], nodes[SL_IMPL_LIST_BYTES], ranks[SL_IMPL_LIST_BYTES];
  sl_impl_name_place(place, owner, record);
  if (record->site == SL_IMPL_IN_REQUEST) return sl_impl_explain(place, reason, record->lane);

  if (owner->impl.kind != SL_IMPL_MOE && reason >= SL_IMPL_MOE_TOKENS &&
      reason <= SL_IMPL_MOE_NOT_ONCE)
    reason = SL_IMPL_CALLERS_INVALID;
  if (reason == SL_IMPL_LANE_PAST_END && owner->channel.lanes == 0) reason = SL_IMPL_NO_LANES;
  if (reason == SL_IMPL_WRONG_SHAPE && owner->channel.wire == SL_COUNTED)
    reason = SL_IMPL_COUNTED_ONLY;
  sl_impl_list_missing(nodes, "nothing came from node", record->missing_nodes);
  sl_impl_list_missing(
      ranks, reason == SL_IMPL_HEADERS_DIFFER ? "compare with rank" : "nothing came from rank",
      record->missing);
  /* The block that was late for sl_next_call was itself waiting. */
  if (reason == SL_IMPL_LATE_BLOCK && (nodes[0] != 0 || ranks[0] != 0)) reason = SL_IMPL_LATE_PEER;
  return sl_impl_fail((sl_status)record->status, "%s%s%s%s", place, sl_impl_reason_text(reason),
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
  sl_status status = sl_impl_copy_now(&control, owner->channel.impl.faults.control, 0,
                                      sizeof control, "read the fault record");
  sl_impl_switch_device(before);
  if (status != SL_OK) return status;

  fault->status = (sl_status)control.status;
  fault->lane = control.site == SL_IMPL_IN_REQUEST ? 0 : control.lane;
  fault->epoch = control.epoch;
  fault->missing = control.missing;
  fault->missing_nodes = control.missing_nodes;
  fault->on_link = control.site == SL_IMPL_ON_LINK;
  return sl_impl_describe(owner, &control);
}

#endif
