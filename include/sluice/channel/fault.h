/* The record that a fault leaves for the host, and the debug checks.
 *
 * Without SL_DEBUG none of this runs until a wait has given up or a call was misused. */
#ifndef SL_CHANNEL_FAULT_H
#define SL_CHANNEL_FAULT_H

#include "../pack/filter.h"
#include "wait.h"

/* Adds the sources of the batch at first, one bit each, to the record. */
SL_DEVICE void sl_impl_record_missing(const sl_impl_faults *faults, int first, sl_u32 missing) {
  sl_ptx_red_or_relaxed_gpu(faults->missing + (sl_u32)first % SL_MAX_RANKS / 64,
                            (sl_u64)missing << ((sl_u32)first % 64));
}

SL_DEVICE void sl_impl_record_missing_node(const sl_impl_faults *faults, int node) {
  sl_ptx_red_or_relaxed_gpu(&faults->control->missing_nodes.word[node / 64], 1ULL << node % 64);
}

/* Records a fault as the sticky error, unless there is one already. */
SL_DEVICE void sl_impl_record_fault(const sl_impl_faults *faults, sl_impl_reason reason,
                                    sl_impl_site site, sl_u32 lane, sl_u32 epoch) {
  sl_u32 status = (sl_u32)sl_impl_status_of(reason);
  sl_impl_control *control = (sl_impl_control *)sl_ptx_pin_pointer(faults->control);
  if (!sl_ptx_atom_cas_relaxed_gpu(&control->status, status)) return;
  sl_ptx_st_relaxed_sys_2x32_if(1, &control->lane, lane, epoch);
  sl_ptx_st_relaxed_sys_2x32_if(1, &control->reason, (sl_u32)reason, (sl_u32)site);
  sl_ptx_st_relaxed_sys_if(1, &((sl_impl_mailbox *)sl_ptx_pin_pointer(faults->mailbox))->status, 4,
                           status);
}

/* The same unless reason is SL_IMPL_NO_FAULT. Returns its status. */
SL_DEVICE sl_status sl_impl_raise(const sl_impl_faults *faults, sl_impl_reason reason,
                                  sl_impl_site site, sl_u32 lane, sl_u32 epoch) {
  if (reason == SL_IMPL_NO_FAULT) return SL_OK;
  sl_impl_record_fault(faults, reason, site, lane, epoch);
  return sl_impl_status_of(reason);
}

/* The sticky error, or SL_OK. */
SL_DEVICE sl_status sl_impl_first_fault(const sl_impl_faults *faults) {
  return (sl_status)sl_ptx_ld_relaxed_sys(&faults->control->status);
}

/* The same in the low half, and control->multicast_status in the high. */
SL_DEVICE sl_u64 sl_impl_both_statuses(const sl_impl_faults *faults) {
  return sl_ptx_ld_relaxed_sys_pair_if(1, &faults->control->status);
}

/* The sticky error if `on` holds, or else `otherwise`. */
SL_DEVICE sl_u32 sl_impl_first_fault_if(const sl_impl_faults *faults, sl_bool on,
                                        sl_u32 otherwise) {
  return sl_ptx_ld_relaxed_sys_if(on, &faults->control->status, otherwise);
}

/* A block-wide barrier. If any thread brings a fault, which it has recorded, all return the sticky
 * error. */
SL_DEVICE sl_status sl_impl_block_status(const sl_impl_faults *faults, sl_status mine) {
  return sl_ptx_block_any(mine != SL_OK) ? sl_impl_first_fault(faults) : mine;
}

SL_DEVICE sl_status sl_impl_fail_channel(const sl_channel *channel, sl_impl_reason reason) {
  return sl_impl_raise(&channel->impl.faults, reason, SL_IMPL_ON_CHANNEL, 0, 0);
}

/* Makes status, unless it is SL_OK, the channel's fault, and returns it. Later rounds and tiles on
 * this rank send nothing, and sl_check reports it. For a round that is open, use sl_require. */
SL_DEVICE sl_status sl_fail(sl_channel channel, sl_status status) {
  return status == SL_OK ? SL_OK : sl_impl_fail_channel(&channel, sl_impl_callers_reason(status));
}

/* sl_impl_fail_channel, with a message that names the request. */
SL_DEVICE sl_status sl_impl_fail_unsupported(const sl_channel *channel, sl_impl_reason reason,
                                             sl_u32 request) {
  return sl_impl_raise(&channel->impl.faults, reason, SL_IMPL_IN_REQUEST, request, 0);
}

/* Faults the channel unless it can serve the request. */
SL_DEVICE sl_status sl_impl_check_supported(const sl_channel *channel, sl_u32 request) {
  return sl_impl_fail_unsupported(
      channel, sl_impl_check_request(request, channel->impl.staging_buffers != 0), request);
}

/* sl_check_reduction in a kernel: returns SL_OK, or makes the refusal the channel's fault.
 * Constant: type, op, algorithm, wire. */
SL_DEVICE sl_status sl_require_reduction(sl_channel channel, sl_filter filter, sl_type type,
                                         sl_op op, sl_algorithm algorithm, sl_wire wire) {
  return sl_impl_check_supported(
      &channel, sl_impl_request(type, op, algorithm, wire) | sl_impl_filter_flags(filter));
}

/* The same for data that is moved and not reduced.
 * Constant: type, algorithm, wire. */
SL_DEVICE sl_status sl_require_transfer(sl_channel channel, sl_filter filter, sl_type type,
                                        sl_algorithm algorithm, sl_wire wire) {
  return sl_impl_check_supported(&channel, sl_impl_transfer(filter, type, algorithm, wire));
}

/* The same for a message that needs a lane for each pack, as one whose rounds are paused does. */
SL_DEVICE sl_status sl_require_lanes(sl_channel channel, sl_u64 packs) {
  return sl_impl_fail_channel(&channel,
                              packs <= channel.lanes ? SL_IMPL_NO_FAULT : SL_IMPL_NEEDS_MORE_LANES);
}

typedef enum sl_impl_use { SL_IMPL_OPENS, SL_IMPL_RESUMES, SL_IMPL_CLOSES } sl_impl_use;

/* With SL_DEBUG, marks a lane or a tile slot as open or closed by this launch, and returns what was
 * wrong with opening it. A claim is a time, 16 bits of the launch's number, a bit for "used" and
 * one for "open". Only the time tells a second sl_begin after sl_end from a graph's next replay, so
 * that misuse is seen where one thread commits it in optimised code. Each sl_next_call moves the
 * time on by one. */
SL_DEVICE sl_status sl_impl_mark_use(const sl_channel *channel, sl_u64 index, sl_impl_use use) {
#ifdef SL_DEBUG
  sl_u64 *claim = channel->impl.claims + index;
  sl_u64 calls = sl_ptx_ld_relaxed_sys_64_if(1, &channel->impl.faults.control->barriers, 0) >> 32;
  sl_u64 closed = (sl_ptx_launch_time() + calls) << 18 | (sl_ptx_gridid() & 0xFFFF) << 2 | 2;
  sl_u64 before = sl_ptx_atom_exch_relaxed_gpu(claim, closed | (use != SL_IMPL_CLOSES));
  if (use == SL_IMPL_RESUMES) return (before & 1) != 0 ? SL_OK : SL_BAD_ORDER;
  sl_bool open_in_this_launch = (before ^ (closed | 1)) % (1 << 18) == 0;
  if (open_in_this_launch || before == closed) return SL_LANE_REUSED;
  return (before & 1) != 0 ? SL_LANE_BUSY : SL_OK;
#else
  (void)channel, (void)index, (void)use;
  return SL_OK;
#endif
}

SL_DEVICE sl_status sl_impl_mark_lane(const sl_channel *channel, sl_u32 lane, sl_impl_use use) {
  return lane < channel->lanes ? sl_impl_mark_use(channel, lane, use) : SL_OK;
}

#endif
