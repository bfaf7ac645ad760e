/* The largest value with its index over the ranks, in one hop.
 *
 *   sl_candidate best = sl_block_argmax(mine, &scratch);
 *   if (threadIdx.x != 0) return;
 *   sl_round round = sl_begin(channel, blockIdx.x, SL_SENTINEL);
 *   best = sl_round_argmax(&round, best);
 *   if (sl_end(&round) == SL_OK) tokens[blockIdx.x] = best.id;
 *
 * A candidate crosses as its key, in half a pack. No word of that is the sentinel, so every wire
 * format of rounds carries it, SL_LL8 too. */
#ifndef SL_COLLECTIVES_ARGMAX_H
#define SL_COLLECTIVES_ARGMAX_H

#include "../channel/end.h"
#include "../fuse/argmax.h"

/* A round's send and receive: gives every live rank the sl_argmax of their candidates. Ids count
 * over all ranks, so add the start of this rank's shard first. After a fault it gives
 * sl_no_candidate. */
SL_DEVICE sl_candidate sl_round_argmax(sl_round *round, sl_candidate mine) {
  sl_u64 own = sl_impl_candidate_key(mine), best = 0;
  sl_pack pack = {{(sl_u32)own, (sl_u32)(own >> 32), 0, 0}};
  sl_broadcast(round, pack);
  round->impl.drained = 1;
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_batch got = sl_receive(round, first);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_u64 key = sl_impl_element(got.pack[k], SL_U64, 0);
      best = sl_impl_fold_pair(best, sl_ptx_select_u64(got.present[k].keep[0], key, 0),
                               SL_IMPL_MAX_U64);
    }
  }
  return sl_impl_keyed_candidate(sl_ptx_select_u64(round->status == SL_OK, best, 0));
}

#endif
