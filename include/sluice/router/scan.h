/* The scan that SL_DROP_RANK and SL_DROP_ALL need first: which ranks have no bad value at all. */
#ifndef SL_ROUTER_SCAN_H
#define SL_ROUTER_SCAN_H

#include "route.h"

/* Tells every rank whether this one is clean, on lane 0, and stores the set of those that are. */
SL_DEVICE sl_status sl_impl_share_verdict(sl_channel channel, sl_ranks *clean, sl_bool is_clean,
                                          sl_wire wire) {
  sl_round round = sl_begin(channel, 0, wire);
  sl_impl_require(&round, clean != 0, SL_INVALID);
  sl_pack verdict = {{is_clean, 0, 0, 0}};
  sl_broadcast(&round, verdict);

  sl_ranks found = sl_ranks_first(0);
  SL_IMPL_NO_UNROLL for (int first = 0; first < round.ranks; first += SL_BATCH) {
    sl_batch got = sl_receive(&round, first);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_bool passed = got.present[k].keep[0];
      passed &= got.pack[k].word[0] != 0;
      found = sl_ranks_with(found, (int)sl_ptx_select(passed, (sl_u32)(first + k), SL_MAX_RANKS));
    }
  }
  if (clean != 0) *clean = found;
  return sl_end(&round);
}

/* Judges this rank's whole input, and leaves the ranks that have no bad value in *router.clean for
 * a later kernel's sl_route.
 * Every thread of the grid calls it, once per launch; any grid works. The threads of a block meet
 * at one barrier, and the last block to finish runs a round on lane 0 and returns that round's
 * status.
 * Constant: type, wire. */
SL_DEVICE sl_status sl_route_scan(sl_channel channel, sl_router router, const void *in,
                                  sl_u64 count, sl_type type, sl_wire wire) {
  sl_status refusal = sl_impl_admit(&channel, sl_impl_routing(type, SL_ONE_SHOT, wire));
  if (refusal != SL_OK) return refusal;

  sl_ptx_place here = sl_ptx_here();
  sl_bool bad = 0;
  for (sl_u64 index = sl_ptx_thread_in_grid(); index < sl_packs(count, type);
       index += here.blocks * here.threads) {
    sl_mask good = sl_within(sl_load(in, index, count, type), type, router.limit);
    bad |= sl_any(sl_and(sl_inside(index, count, type), sl_not(good)), type);
  }
  sl_u32 bad_blocks = 0;
  if (!sl_impl_last_in_grid(&channel, bad, &bad_blocks)) return SL_OK;
  return sl_impl_share_verdict(channel, router.clean, bad_blocks == 0, wire);
}

#endif
