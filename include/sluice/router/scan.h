/* The scan that SL_DROP_RANK and SL_DROP_ALL need first: which ranks have no bad value at all. */
#ifndef SL_ROUTER_SCAN_H
#define SL_ROUTER_SCAN_H

#include "../channel/header.h"
#include "route.h"

/* Tells the batch at first whether this rank is clean. */
SL_DEVICE void sl_impl_send_clean_flag(const sl_channel *channel, sl_u32 call, int first,
                                       sl_u32 live, sl_bool is_clean) {
  live = sl_impl_in_send_order(&channel->impl.peers, live);
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_impl_send_header_if(channel, live & 1U << k,
                           sl_impl_nth_send_peer(&channel->impl.peers, first, k), call, is_clean);
  }
}

/* Returns the ranks of that batch that have said that they are clean. */
SL_DEVICE sl_u32 sl_impl_receive_clean_flags(const sl_channel *channel, sl_u32 call, int first,
                                             sl_u32 live, sl_status *status) {
  for (sl_impl_wait wait = sl_impl_no_wait();;) {
    sl_impl_words flags;
    sl_u32 late = sl_impl_poll_headers(channel, call, first, live, &flags), clean = 0;
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) clean =
        sl_ptx_or_if(flags.of[k] != 0, clean, 1U << k);
    if (late == 0) return clean;
    sl_status reason = sl_impl_keep_waiting(&channel->impl.faults, &wait, *status);
    if (reason == SL_OK) continue;
    sl_impl_record_missing(&channel->impl.faults, first, late);
    *status =
        sl_impl_raise(&channel->impl.faults, (sl_impl_reason)reason, SL_IMPL_ON_CHANNEL, 0, call);
    return clean & ~late;
  }
}

/* On a whole block: the flags cross as the call's header, and a thread takes a batch of ranks,
 * which is a byte of *clean. */
SL_DEVICE sl_status sl_impl_share_clean_flag(const sl_channel *channel, sl_ranks *clean,
                                             sl_bool is_clean) {
  sl_ptx_position here = sl_ptx_get_position();
  sl_u32 call = sl_impl_header_number(channel, 1);
  sl_status status = sl_impl_first_fault(&channel->impl.faults);
  sl_ranks live = sl_impl_ranks_if(channel->impl.faults.control->live, status == SL_OK);
  int own = (int)here.thread * SL_BATCH, step = (int)here.threads * SL_BATCH;
  SL_IMPL_NO_UNROLL for (int done = own; done < channel->ranks; done += step) {
    int first = (sl_impl_first_send_batch(&channel->impl.peers) + done) %
                ((channel->ranks + SL_BATCH - 1) & -SL_BATCH);
    sl_impl_send_clean_flag(channel, call, first, sl_impl_ranks_batch(live, first), is_clean);
  }
  sl_ptx_block_sync(); /* every thread has read the call's number */
  if (here.thread == 0) sl_impl_count_header(channel, 1, 1);

  SL_IMPL_NO_UNROLL for (int first = own; first < SL_MAX_RANKS; first += step) {
    sl_u32 sources = sl_impl_ranks_batch(live, first);
    sl_u32 passed = first < channel->ranks
                        ? sl_impl_receive_clean_flags(channel, call, first, sources, &status)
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
  sl_status refusal = sl_impl_check_supported(&channel, sl_impl_routing(type, SL_ONE_SHOT, wire));
  if (refusal != SL_OK) return refusal;
  if (!sl_impl_has_shape(&channel, wire)) return sl_fail(channel, SL_BAD_WIRE);
  if (router.clean == 0) return sl_impl_fail_channel(&channel, SL_IMPL_NEEDS_CLEAN);

  sl_ptx_position here = sl_ptx_get_position();
  sl_bool bad = 0;
  for (sl_u64 index = sl_ptx_thread_in_grid(); index < sl_packs(count, type);
       index += here.blocks * here.threads) {
    sl_mask good = sl_within(sl_load(in, index, count, type), type, router.limit);
    bad |= sl_any(sl_and(sl_inside(index, count, type), sl_not(good)), type);
  }
  sl_u32 bad_blocks = 0;
  if (!sl_ptx_block_any(sl_impl_last_in_grid(&channel, bad, &bad_blocks))) return SL_OK;
  return sl_impl_share_clean_flag(&channel, router.clean, !sl_ptx_block_any(bad_blocks != 0));
}

#endif
