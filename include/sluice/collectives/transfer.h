/* The collectives that move whole buffers and reduce nothing.
 *
 *   __global__ void gather(sl_channel channel, const float *mine, float *all, sl_u64 count) {
 *     sl_all_gather(channel, sl_keep_all(), mine, all, count, SL_F32, SL_SENTINEL);
 *   }
 *
 * They are called as those of reduce.h are. Bits arrive unchanged unless the filter has
 * weights, except that the sentinel format turns one NaN into another. What a dropped rank would
 * have sent is zeros.
 *
 * Constant: type, algorithm, wire. */
#ifndef SL_COLLECTIVES_TRANSFER_H
#define SL_COLLECTIVES_TRANSFER_H

#include "chunks.h"

/* For a rank that sends or receives nothing in sl_send_receive. */
#define SL_NOBODY (-1)

SL_DEVICE sl_u32 sl_impl_transfer(sl_filter filter, sl_type type, sl_algorithm algorithm,
                                  sl_wire wire) {
  return sl_impl_request(type, SL_SUM, algorithm, wire) | SL_IMPL_MOVES |
         sl_impl_filter_flags(filter);
}

/* Puts rank r's count elements into chunk r of every rank's out. in may be this rank's chunk. */
SL_DEVICE sl_status sl_all_gather(sl_channel channel, sl_filter filter, const void *in, void *out,
                                  sl_u64 count, sl_type type, sl_wire wire) {
  sl_status refusal = sl_impl_admit(&channel, sl_impl_transfer(filter, type, SL_ONE_SHOT, wire));
  if (refusal != SL_OK) return refusal;

  float weight = sl_impl_own_weight(filter, channel.rank);
  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  while (sweep.index < sweep.packs) {
    sl_pack pack = sl_load(in, sweep.index, count, type);
    sl_round round = sl_sweep_begin(&sweep);
    sl_broadcast(&round, sl_impl_filtered(pack, filter, channel.rank, weight, type));
    sl_impl_receive_chunks(&round, out, sl_impl_equal_cut(count, channel.ranks, type), sweep.index);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

/* Copies root's count elements to every rank's out. in is read only on root, which must be live,
 * and may be out. The other ranks send zeros as their acknowledgement, so it costs what
 * sl_all_reduce does. */
SL_DEVICE sl_status sl_broadcast_from(sl_channel channel, sl_filter filter, const void *in,
                                      void *out, int root, sl_u64 count, sl_type type,
                                      sl_algorithm algorithm, sl_wire wire) {
  sl_status refusal = sl_impl_admit(&channel, sl_impl_transfer(filter, type, algorithm, wire));
  if (refusal != SL_OK) return refusal;

  float weight = sl_impl_own_weight(filter, channel.rank);
  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  while (sweep.index < sweep.packs) {
    sl_pack pack = channel.rank == root ? sl_load(in, sweep.index, count, type) : sl_pack_zero();
    sl_round round = sl_sweep_begin(&sweep);
    sl_impl_require(&round, sl_ranks_has(sl_live(&round), root), SL_BAD_PEER);
    sl_sweep_send(&sweep, &round, sl_impl_filtered(pack, filter, channel.rank, weight, type),
                  algorithm);
    pack = sl_relay(&round, sl_receive_from(&round, root));
    if (round.status == SL_OK) sl_store(out, sweep.index, count, type, pack);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

/* sl_all_to_all with chunks of any size and place, which may change on the device between launches.
 * Rank a's sent.counts[b] is rank b's received.counts[a]. No count is above capacity, which is the
 * same on every rank and is what every chunk costs. in may be out if the offsets are the same in
 * both. */
SL_DEVICE sl_status sl_all_to_all_v(sl_channel channel, sl_filter filter, const void *in,
                                    sl_chunks sent, void *out, sl_chunks received, sl_u64 capacity,
                                    sl_type type, sl_wire wire) {
  sl_u32 request = sl_impl_transfer(filter, type, SL_ONE_SHOT, wire);
  sl_status refusal = sl_impl_admit(&channel, request);
  if (refusal != SL_OK) return refusal;
  sl_impl_cut from = {sent, capacity, channel.ranks, type},
              to = {received, capacity, channel.ranks, type};
  if (!sl_impl_cut_fits(from) || !sl_impl_cut_fits(to))
    return sl_impl_refuse(&channel, SL_IMPL_OVER_CAPACITY, request);

  float weight = sl_impl_own_weight(filter, channel.rank);
  sl_sweep sweep = sl_sweep_over(channel, sl_packs(capacity, type), wire);
  while (sweep.index < sweep.packs) {
    sl_impl_packs packs = sl_impl_load_chunks(in, from, 0, sweep.index);
    sl_round round = sl_sweep_begin(&sweep);
    sl_impl_send_chunks(&round, packs, filter, weight, in, from, sweep.index);
    sl_impl_receive_chunks(&round, out, to, sweep.index);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

/* Puts chunk b of rank a's in into chunk a of rank b's out. A chunk has count elements. in may be
 * out. */
SL_DEVICE sl_status sl_all_to_all(sl_channel channel, sl_filter filter, const void *in, void *out,
                                  sl_u64 count, sl_type type, sl_wire wire) {
  sl_chunks equal = {0, 0};
  return sl_all_to_all_v(channel, filter, in, equal, out, equal, count, type, wire);
}

/* Sends count elements to rank `to`, and receives as many from rank `from`, which must be live and
 * name this rank. Either may be SL_NOBODY, and its buffer is then not used. in may be out. Every
 * rank of the channel calls it and acknowledges every pack, so give a pair that often talks alone
 * a team of its own. */
SL_DEVICE sl_status sl_send_receive(sl_channel channel, sl_filter filter, const void *in, int to,
                                    void *out, int from, sl_u64 count, sl_type type, sl_wire wire) {
  sl_status refusal = sl_impl_admit(&channel, sl_impl_transfer(filter, type, SL_ONE_SHOT, wire));
  if (refusal != SL_OK) return refusal;

  float weight = sl_impl_own_weight(filter, channel.rank);
  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  while (sweep.index < sweep.packs) {
    sl_pack pack = to == SL_NOBODY ? sl_pack_zero() : sl_load(in, sweep.index, count, type);
    sl_round round = sl_sweep_begin(&sweep);
    sl_impl_require(&round, from == SL_NOBODY || sl_ranks_has(sl_live(&round), from), SL_BAD_PEER);
    if (to != SL_NOBODY)
      sl_send(&round, to, sl_impl_filtered(pack, filter, channel.rank, weight, type));
    pack = sl_receive_from(&round, from);
    if (round.status == SL_OK && from != SL_NOBODY) sl_store(out, sweep.index, count, type, pack);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

#endif
