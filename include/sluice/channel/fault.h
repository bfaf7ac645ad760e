/* Internal: the record that a fault leaves for the host, and the debug checks.
 *
 * Without SL_DEBUG none of this runs until a wait has given up or a call was misused. */
#ifndef SL_CHANNEL_FAULT_H
#define SL_CHANNEL_FAULT_H

#include "../base/support.h"
#include "wait.h"

/* Adds the sources of the batch at first, one bit each, to the record. */
SL_DEVICE void sl_impl_record_missing(const sl_channel *channel, int first, sl_u32 missing) {
  sl_ptx_set_bits(channel->impl.missing + (sl_u32)first / 64,
                  (sl_u64)missing << ((sl_u32)first % 64));
}

SL_DEVICE void sl_impl_record_missing_node(const sl_channel *channel, int node) {
  sl_ptx_set_bits(&channel->impl.control->missing_nodes.word[node / 64], 1ULL << node % 64);
}

/* Keeps a fault if it is the channel's first, and tells whether it is. */
SL_DEVICE sl_bool sl_impl_record_fault(const sl_channel *channel, sl_status status, sl_u32 lane,
                                       sl_u32 epoch) {
  sl_impl_control *control = channel->impl.control;
  sl_bool first = sl_ptx_claim(&control->status, (sl_u32)status);
  sl_ptx_store_if(first, &control->lane, 8, (sl_u64)epoch << 32 | lane);
  sl_ptx_store_if(first, &channel->impl.mailbox->status, 4, (sl_u32)status);
  return first;
}

/* A fault that belongs to no round. */
SL_DEVICE sl_status sl_impl_fault(const sl_channel *channel, sl_status status) {
  sl_impl_record_fault(channel, status, 0, 0);
  return status;
}

/* Makes an objection, if it is one, the channel's fault, and returns its status. */
SL_DEVICE sl_status sl_impl_refuse(const sl_channel *channel, sl_impl_objection objection,
                                   sl_u32 request) {
  if (objection == SL_IMPL_ACCEPTED) return SL_OK;
  sl_bool first = sl_impl_record_fault(channel, sl_impl_status_of(objection), 0, 0);
  sl_ptx_store_if(first, &channel->impl.control->objection, 4, (sl_u32)objection);
  sl_ptx_store_if(first, &channel->impl.control->request, 4, request);
  return sl_impl_status_of(objection);
}

/* Refuses a request that the channel cannot serve. */
SL_DEVICE sl_status sl_impl_admit(const sl_channel *channel, sl_u32 request) {
  return sl_impl_refuse(channel, sl_impl_object(request, channel->impl.staging_buffers != 0),
                        request);
}

typedef enum sl_impl_use { SL_IMPL_OPENS, SL_IMPL_RESUMES, SL_IMPL_CLOSES } sl_impl_use;

/* With SL_DEBUG, marks a lane or a tile slot as open or closed by this launch, and returns what was
 * wrong with opening it. A claim is a time, 16 bits of the launch's number, a bit for "used" and
 * one for "open". Only the time tells a second sl_begin after sl_end from a graph's next replay, so
 * that misuse is seen where one thread commits it in optimised code. */
SL_DEVICE sl_status sl_impl_mark_use(sl_u64 *claim, sl_impl_use use) {
#ifdef SL_DEBUG
  sl_u64 closed = sl_ptx_launch_time() << 18 | (sl_ptx_launch_id() & 0xFFFF) << 2 | 2;
  sl_u64 before = sl_ptx_exchange(claim, closed | (use != SL_IMPL_CLOSES));
  if (use == SL_IMPL_RESUMES) return (before & 1) != 0 ? SL_OK : SL_BAD_ORDER;
  sl_bool open_in_this_launch = (before ^ (closed | 1)) % (1 << 18) == 0;
  if (open_in_this_launch || before == closed) return SL_LANE_REUSED;
  return (before & 1) != 0 ? SL_LANE_BUSY : SL_OK;
#else
  (void)claim, (void)use;
  return SL_OK;
#endif
}

SL_DEVICE sl_status sl_impl_mark_lane(const sl_channel *channel, sl_u32 lane, sl_impl_use use) {
  return lane < channel->lanes ? sl_impl_mark_use(channel->impl.claims + lane, use) : SL_OK;
}

#endif
