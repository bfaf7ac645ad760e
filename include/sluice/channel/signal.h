/* Release and acquire over a round, for data that is not in the round itself, such as a window's.
 *
 *   sl_peer_store(window, peer, i, pack, SL_F32, keep);
 *   sl_signal(&round);
 *   if (sl_wait(&round) == SL_OK) pack = sl_peer_load(window, round.rank, i, SL_F32, keep);
 *   sl_end(&round);
 *
 * This is a barrier, and costs what one does. To cover a whole block, let one thread do it between
 * two __syncthreads(). */
#ifndef SL_CHANNEL_SIGNAL_H
#define SL_CHANNEL_SIGNAL_H

#include "end.h"

/* Tells every rank that this thread's earlier accesses, through unicast or multicast addresses, are
 * done. It is the round's only send, and first waits until those stores have been acknowledged: a
 * round trip over the link if any went to a peer. On sm_90 that is three MEMBARs, two of them
 * system-wide. */
SL_DEVICE void sl_signal(sl_round *round) {
  sl_ptx_fence_release_sys(); /* pairs with sl_wait on every rank */
  sl_broadcast(round, sl_pack_zero());
}

/* Waits for every live rank's sl_signal, within the deadline, and returns the round's status. On
 * SL_OK this thread's later accesses come after all that those signals cover. */
SL_DEVICE sl_status sl_wait(sl_round *round) {
  sl_impl_drain(round);
  sl_ptx_fence_acquire_sys(); /* pairs with sl_signal on every rank */
  return round->status;
}

#endif
