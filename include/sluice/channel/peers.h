/* What a kernel may know of its peers at compile time, and the order in which it sends to them.
 *
 * If every rank stored to rank 0 first, rank 0's link would take all the first stores while the
 * others stood idle. So a rank starts at the next one. It goes round that rank's batch, and then
 * round the further batches, each from the same place. */
#ifndef SL_CHANNEL_PEERS_H
#define SL_CHANNEL_PEERS_H

#include "../base/ranks.h"
#include "../ptx/memory.h"
#include "tile_layout.h"

/* The channel with its number of ranks as a compile-time constant, which unrolls the loops over
 * ranks and frees the polls of their predicates. If the channel has another number, its rounds and
 * tiles fault with SL_BAD_WIRE.
 * Constant: ranks. */
SL_DEVICE sl_channel sl_with_ranks(sl_channel channel, int ranks) {
  channel.ranks = channel.impl.peers.slots.ranks = ranks;
  channel.impl.tiling = sl_impl_tiling_for(ranks);
  if (ranks <= SL_BATCH || channel.impl.peers.first_batch >= ranks)
    channel.impl.peers.first_batch = 0;
  return channel;
}

/* The channel for a kernel that always sends by unicast, and so holds no code for multicast. */
SL_DEVICE sl_channel sl_without_multicast(sl_channel channel) {
  channel.impl.peers.slots.multicast = 0;
  channel.impl.unicasts = 1;
  return channel;
}

/* What a channel over pointers adds to an address that the stride gave. Any peer may be asked. */
SL_DEVICE sl_u64 sl_impl_distance(const sl_impl_peers *peers, int peer) {
#ifdef SL_PEER_POINTERS
  sl_bool listed = peers->distances != 0 && (sl_u32)peer < (sl_u32)peers->slots.ranks;
  return listed ? peers->distances[peer] : 0;
#else
  (void)peers, (void)peer;
  return 0;
#endif
}

/* What `at` is in rank 0's copy, in a peer's. */
SL_DEVICE char *sl_impl_send_address(const sl_impl_peers *peers, char *at, int peer) {
  return sl_ptx_offset(at, peers->pitch, (sl_u32)peer * SL_IMPL_PITCH_BYTES) +
         sl_impl_distance(peers, peer);
}

/* What `own` is in this rank's copy, in another's. Only a network needs it, never over pointers. */
SL_DEVICE char *sl_impl_on_rank(const sl_channel *channel, char *own, int rank) {
  return own + (long long)(rank - channel->rank) * (long long)channel->impl.peers.slots.stride;
}

/* For slow paths: it takes a load, and no register beforehand. */
SL_DEVICE sl_bool sl_impl_is_live(const sl_channel *channel, int rank) {
  return (((const unsigned char *)channel->impl.live)[(sl_u32)rank / 8] >> (sl_u32)rank % 8 & 1) !=
         0;
}

/* The member of a set that has n members before it; `ranks` if there is none below that. */
SL_DEVICE int sl_impl_nth_rank(sl_ranks set, int ranks, int n) {
  int rank = 0;
  SL_IMPL_NO_UNROLL for (; rank < ranks; rank++) {
    n -= (int)sl_ranks_has(set, rank);
    if (n < 0) break;
  }
  return rank;
}

/* A bit for each rank that the channel has in the batch at first. */
SL_DEVICE sl_u32 sl_impl_batch_of(int ranks, int first) {
  int left = ranks - first;
  return left < SL_BATCH ? ~(~0U << (left & 31)) : SL_IMPL_FULL_BATCH;
}

/* The batches in the order of the sends, each by its first rank, and then -1. */
SL_DEVICE int sl_impl_first_send_batch(const sl_impl_peers *peers) {
  __builtin_assume(peers->first_batch >= 0);
  return peers->first_batch;
}

SL_DEVICE int sl_impl_next_send_batch(const sl_impl_peers *peers, int ranks, int first) {
  first = first + SL_BATCH < ranks ? first + SL_BATCH : 0;
  return first == peers->first_batch ? -1 : first;
}

/* The rank that gets the k-th send of that batch. It may be past the last. */
SL_DEVICE int sl_impl_nth_send_peer(const sl_impl_peers *peers, int first, int k) {
  sl_impl_words order = peers->order;
  return first + (int)(order.of[k] / SL_IMPL_PITCH_BYTES);
}

/* sl_impl_send_address for that rank. */
SL_DEVICE char *sl_impl_nth_send_address(const sl_impl_peers *peers, char *at, int first, int k) {
  sl_impl_words order = peers->order;
  at += peers->slots.stride * (sl_u32)first;
#ifdef SL_PEER_POINTERS /* even unused, a second copy of the order delays the folding of constants \
                         */
  at += sl_impl_distance(peers, sl_impl_nth_send_peer(peers, first, k));
#endif
  return sl_ptx_offset(at, order.of[k], peers->pitch);
}

/* A batch's bits in the order of the sends. Those above the eighth mean nothing. */
SL_DEVICE sl_u32 sl_impl_in_send_order(const sl_impl_peers *peers, sl_u32 bits) {
  return bits * (1U << SL_BATCH | 1) >> peers->rotation;
}

#endif
