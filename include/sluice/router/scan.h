/* The scan that SL_DROP_RANK and SL_DROP_ALL need first: which ranks have no bad value at all. */
#ifndef SL_ROUTER_SCAN_H
#define SL_ROUTER_SCAN_H

#include "route.h"

/* Returns the ranks of the batch at first that have said that they are clean. */
SL_DEVICE sl_u32 sl_impl_receive_clean_flags(const sl_channel *channel, sl_impl_header header,
                                             int first, sl_u32 live, sl_status *status) {
  for (sl_impl_wait wait = sl_impl_no_wait();;) {
    sl_impl_words flags;
    sl_u32 late = sl_impl_poll_headers(channel, header, first, live, &flags), clean = 0;
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) clean =
        sl_ptx_or_if(flags.of[k] != 0, clean, 1U << k);
    clean &= live & ~late;
    sl_impl_time_wait(sl_impl_wait_times_of(&channel->impl.faults)->rank + first, &wait, late);
    if (late == 0) return clean;
    sl_impl_reason reason = sl_impl_keep_awaiting_headers(channel, header, &wait, *status);
    if (reason == SL_IMPL_NO_FAULT) continue;
    sl_impl_record_missing(&channel->impl.faults, first, late);
    *status = sl_impl_raise(&channel->impl.faults, reason, SL_IMPL_ON_CHANNEL, 0, 0);
    return clean;
  }
}

/* On a whole block: the flags cross in the call's header, and a thread takes a batch of ranks,
 * which is a byte of *clean. */
SL_DEVICE sl_status sl_impl_share_clean_flag(const sl_channel *channel, sl_call call,
                                             sl_ranks *clean, sl_bool is_clean) {
  sl_ptx_position here = sl_ptx_get_position();
  sl_impl_arguments arguments = sl_impl_arguments_of(call, channel->impl.tag, channel->ranks);
  sl_impl_header header = sl_impl_next_header(channel, 1, arguments);
  sl_status status = sl_impl_first_fault(&channel->impl.faults);
  sl_ranks live = sl_impl_ranks_if(channel->impl.faults.control->live, status == SL_OK);
  if (here.thread == 0 && status == SL_OK) sl_impl_record_call(channel, arguments);
  int own = (int)here.thread * SL_BATCH, step = (int)here.threads * SL_BATCH;
  SL_IMPL_NO_UNROLL for (int done = own; done < channel->ranks; done += step) {
    int first = (sl_impl_first_send_batch(&channel->impl.peers) + done) %
                ((channel->ranks + SL_BATCH - 1) & -SL_BATCH);
    sl_impl_send_header_batch(channel, header, is_clean, first, sl_impl_ranks_batch(live, first));
  }
  sl_ptx_block_sync(); /* every thread has read the call's number */
  if (here.thread == 0) sl_impl_count_reader(channel, 0, 1);

  SL_IMPL_NO_UNROLL for (int first = own; first < SL_MAX_RANKS; first += step) {
    sl_u32 sources = sl_impl_ranks_batch(live, first);
    sl_u32 passed = first < channel->ranks
                        ? sl_impl_receive_clean_flags(channel, header, first, sources, &status)
                        : 0;
    sl_ptx_st_weak_if(1, (char *)clean + first / SL_BATCH, 1, passed);
  }
  return sl_impl_block_status(&channel->impl.faults, status);
}

/* Checks this rank's whole input, and leaves the ranks that have no bad value in *router.clean for
 * sl_route or sl_route_tiled, in a later kernel or after sl_next_call. Every thread of the grid
 * calls it, and any grid works. It has block-wide barriers, and the last block to finish exchanges
 * the result and returns that exchange's status. It needs neither lanes nor tiles.
 * Constant: type, wire. */
SL_DEVICE sl_status sl_route_scan(sl_channel channel, sl_router router, const void *in,
                                  sl_u64 count, sl_type type, sl_wire wire) {
  sl_status status =
      sl_impl_check_route(&channel, router, 0, sl_impl_routing(type, SL_ONE_SHOT, wire),
                          router.clean == 0 ? SL_IMPL_NEEDS_CLEAN : SL_IMPL_NO_FAULT);
  if (status != SL_OK) return status;

  sl_ptx_position here = sl_ptx_get_position();
  sl_bool bad = 0;
  for (sl_u64 index = sl_ptx_thread_in_grid(); index < sl_packs(count, type);
       index += here.blocks * here.threads) {
    sl_mask good = sl_within(sl_load(in, index, count, type), type, router.limit);
    bad |= sl_any(sl_and(sl_inside(index, count, type), sl_not(good)), type);
  }
  sl_u32 bad_blocks = 0;
  if (!sl_ptx_block_any(sl_impl_last_in_grid(&channel, bad, &bad_blocks))) return SL_OK;
  status = sl_impl_share_clean_flag(
      &channel, sl_describe_route("router scan", count, type, router, SL_ONE_SHOT), router.clean,
      !sl_ptx_block_any(bad_blocks != 0));
  if (router.telemetry != 0)
    sl_impl_add_to_counter(&router.telemetry->faulted, status != SL_OK && here.thread == 0);
  return status;
}

#endif
