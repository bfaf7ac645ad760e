/* How the host learns of a channel's fault, and puts it into words. Include host.h. */
#ifndef SL_HOST_CHECK_H
#define SL_HOST_CHECK_H

#include <string.h>

#include "mismatch.h"

/* A channel's first fault on one rank. */
typedef struct sl_fault {
  sl_status status;
  sl_u32 lane;      /* or a tile's slot */
  sl_u32 epoch;     /* the rounds that the lane had completed, modulo 2^32 */
  sl_ranks missing; /* the sources that any lane gave up on; in a mismatch, those that differ */
  sl_ranks missing_nodes; /* the nodes that any link gave up on */
  sl_bool on_link;        /* it happened in a hop: lane is the link, and epoch counts hops */
} sl_fault;

#define SL_IMPL_PLACE_BYTES 128

/* Writes the start of a message: the rank, and where on it the fault happened. */
SL_IMPL_HOST void sl_impl_name_place(char place[SL_IMPL_PLACE_BYTES], const sl_owner *owner,
                                     const sl_impl_control *record) {
  const sl_channel *channel = &owner->channel;
  if (owner->impl.kind == SL_IMPL_NET) place += sprintf(place, "node %d, ", owner->impl.node);
  place += sprintf(place, "rank %d", sl_impl_own_rank(owner));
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

SL_IMPL_HOST sl_status sl_impl_report(const sl_owner *owner, const sl_impl_control *record,
                                      sl_fault *fault) {
  sl_impl_reason reason = (sl_impl_reason)record->reason;
  char place[SL_IMPL_PLACE_BYTES];
  sl_impl_name_place(place, owner, record);
  if (record->site == SL_IMPL_IN_REQUEST) return sl_impl_explain(place, reason, record->lane);

  if (owner->impl.kind != SL_IMPL_MOE && reason >= SL_IMPL_MOE_TOKENS &&
      reason <= SL_IMPL_MOE_NOT_ONCE)
    reason = SL_IMPL_CALLERS_INVALID;
  if (reason == SL_IMPL_LANE_PAST_END && owner->channel.lanes == 0) reason = SL_IMPL_NO_LANES;
  if (reason == SL_IMPL_WRONG_SHAPE && owner->channel.wire == SL_COUNTED)
    reason = SL_IMPL_COUNTED_ONLY;
  /* The block that was late for sl_next_call was itself waiting. */
  sl_bool late_ranks = sl_ranks_count(record->missing) != 0;
  if (reason == SL_IMPL_LATE_BLOCK && (late_ranks || sl_ranks_count(record->missing_nodes) != 0))
    reason = SL_IMPL_LATE_PEER;
  (void)sl_impl_fail(fault->status, "%s%s%s", place, sl_impl_reason_text(reason),
                     fault->status == SL_BAD_WIRE && owner->channel.impl.peers.distances != NULL
                         ? "; over pointers, the kernel must also be compiled with SL_PEER_POINTERS"
                         : "");
  if (reason != SL_IMPL_CALLS_DIFFER) {
    (void)sl_impl_append_set("; nothing came from node", record->missing_nodes);
    (void)sl_impl_append_set("; nothing came from rank", record->missing);
  }
  sl_status status = SL_OK;
  if (reason == SL_IMPL_CALLS_DIFFER || (late_ranks && fault->status <= SL_ABORTED))
    status = sl_impl_append_calls(owner, record, &fault->missing);
  return status == SL_OK ? fault->status : status;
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
  fault->status = (sl_status)control.status;
  fault->lane = control.site == SL_IMPL_IN_REQUEST ? 0 : control.lane;
  fault->epoch = control.epoch;
  fault->missing = control.missing;
  fault->missing_nodes = control.missing_nodes;
  fault->on_link = control.site == SL_IMPL_ON_LINK;
  SL_IMPL_STEP(status, sl_impl_report(owner, &control, fault));
  sl_impl_switch_device(before);
  return status;
}

#endif
