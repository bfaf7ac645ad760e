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
    sl_impl_receive_chunks(&round, 0, out, sl_impl_equal_cut(count, type), sweep.index);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

/* Receives a one-way round that has at most one source, and returns its pack. */
SL_DEVICE sl_pack sl_impl_receive_one(sl_impl_one_way *way, sl_round *round, int root, int source) {
  sl_pack pack = sl_pack_zero();
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_batch got =
        sl_impl_one_way_collect(way, round, root, sl_ranks_with(sl_ranks_first(0), source), first);
    pack = sl_impl_only_present(&got, pack);
  }
  return pack;
}

/* Copies root's count elements to every rank's out. in is read only on root, which must be live,
 * and may be out. Two-shot shares the sending among the ranks. A channel that multicasts has no
 * need of that, and takes one hop either way. */
SL_DEVICE sl_status sl_broadcast_from(sl_channel channel, sl_filter filter, const void *in,
                                      void *out, int root, sl_u64 count, sl_type type,
                                      sl_algorithm algorithm, sl_wire wire) {
  sl_status refusal = sl_impl_admit(&channel, sl_impl_transfer(filter, type, algorithm, wire));
  if (refusal != SL_OK) return refusal;

  float weight = sl_impl_own_weight(filter, channel.rank);
  sl_bool sends = channel.rank == root;
  sl_impl_one_way way = sl_impl_one_way_over(channel, sl_impl_flow_with_all(sends, count),
                                             sl_impl_flow_with(root, count), count, type, wire);
  while (way.sweep.index < way.sweep.packs) {
    sl_pack pack = sends ? sl_load(in, way.sweep.index, count, type) : sl_pack_zero();
    sl_round round = sl_impl_one_way_begin(&way);
    sl_impl_require(&round, sl_ranks_has(sl_live(&round), root), SL_BAD_PEER);
    int via =
        sl_impl_one_way_root(&way, &round, algorithm == SL_TWO_SHOT && round.impl.detour != 0);
    sl_impl_one_way_send(&way, &round, via,
                         sl_impl_filtered(pack, filter, channel.rank, weight, type));
    pack = sl_impl_one_way_relay(&way, &round, via, sl_ranks_first(SL_MAX_RANKS),
                                 sl_impl_receive_one(&way, &round, via, root));
    if (round.status == SL_OK) sl_store(out, way.sweep.index, count, type, pack);
    sl_sweep_end(&way.sweep, &round);
  }
  return way.sweep.status;
}

/* sl_all_to_all with chunks of any size and place, which may change on the device between launches.
 * Rank a's sent.counts[b] is rank b's received.counts[a]; if not, both end with SL_MISMATCH. No
 * count is above capacity, which is the same on every rank. in may be out if the offsets are the
 * same in both. */
SL_DEVICE sl_status sl_all_to_all_v(sl_channel channel, sl_filter filter, const void *in,
                                    sl_chunks sent, void *out, sl_chunks received, sl_u64 capacity,
                                    sl_type type, sl_wire wire) {
  sl_u32 request = sl_impl_transfer(filter, type, SL_ONE_SHOT, wire);
  sl_status refusal = sl_impl_admit(&channel, request);
  if (refusal != SL_OK) return refusal;

  sl_impl_cut from = {sent, capacity, type}, to = {received, capacity, type};
  sl_bool fits = sl_impl_cut_fits(from, channel.ranks);
  fits &= sl_impl_cut_fits(to, channel.ranks);
  float weight = sl_impl_own_weight(filter, channel.rank);
  sl_impl_flow sends = {sl_ranks_first(channel.ranks), sent.counts, capacity};
  sl_impl_flow receives = {sends.ranks, received.counts, capacity};
  sl_impl_one_way way = sl_impl_one_way_over(channel, sends, receives, capacity, type, wire);
  while (way.sweep.index < way.sweep.packs) {
    sl_impl_packs packs = sl_impl_load_chunks_if(fits, &channel, in, from,
                                                 sl_impl_first_in_turn(&channel), way.sweep.index);
    if (!fits) break; /* only now, so that the check shares a round trip with the chunks' places */
    sl_round round = sl_impl_one_way_begin(&way);
    sl_impl_send_chunks(&round, &way, packs, filter, weight, in, from, way.sweep.index);
    sl_impl_one_way_sent(&way, &round);
    sl_impl_receive_chunks(&round, &way, out, to, way.sweep.index);
    sl_sweep_end(&way.sweep, &round);
  }
  return fits ? way.sweep.status : sl_impl_refuse(&channel, SL_IMPL_OVER_CAPACITY, request);
}

/* Puts chunk b of rank a's in into chunk a of rank b's out. A chunk has count elements. in may be
 * out. */
SL_DEVICE sl_status sl_all_to_all(sl_channel channel, sl_filter filter, const void *in, void *out,
                                  sl_u64 count, sl_type type, sl_wire wire) {
  sl_status refusal = sl_impl_admit(&channel, sl_impl_transfer(filter, type, SL_ONE_SHOT, wire));
  if (refusal != SL_OK) return refusal;

  float weight = sl_impl_own_weight(filter, channel.rank);
  sl_impl_cut cut = sl_impl_equal_cut(count, type);
  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  while (sweep.index < sweep.packs) {
    sl_impl_packs packs =
        sl_impl_load_chunks_if(1, &channel, in, cut, sl_impl_first_in_turn(&channel), sweep.index);
    sl_round round = sl_sweep_begin(&sweep);
    sl_impl_send_chunks(&round, 0, packs, filter, weight, in, cut, sweep.index);
    sl_impl_receive_chunks(&round, 0, out, cut, sweep.index);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

/* Sends count elements to rank `to`, and receives as many from rank `from`, which must be live and
 * name this rank; if it does not, both end with SL_MISMATCH. Either may be SL_NOBODY, and its
 * buffer is then not used. What `to` does not ask for is discarded. in may be out. Every rank of
 * the channel calls it and hears every rank's header, so give a pair that must not wait for the
 * others a team of its own. */
SL_DEVICE sl_status sl_send_receive(sl_channel channel, sl_filter filter, const void *in, int to,
                                    void *out, int from, sl_u64 count, sl_type type, sl_wire wire) {
  sl_status refusal = sl_impl_admit(&channel, sl_impl_transfer(filter, type, SL_ONE_SHOT, wire));
  if (refusal != SL_OK) return refusal;

  float weight = sl_impl_own_weight(filter, channel.rank);
  sl_impl_one_way way = sl_impl_one_way_over(channel, sl_impl_flow_with(to, count),
                                             sl_impl_flow_with(from, count), count, type, wire);
  way.lenient = 1;
  while (way.sweep.index < way.sweep.packs) {
    sl_pack pack = to == SL_NOBODY ? sl_pack_zero() : sl_load(in, way.sweep.index, count, type);
    sl_round round = sl_impl_one_way_begin(&way);
    sl_impl_require(&round, from == SL_NOBODY || sl_ranks_has(sl_live(&round), from), SL_BAD_PEER);
    sl_impl_require(&round, to >= SL_NOBODY && to < channel.ranks, SL_BAD_PEER);
    sl_impl_one_way_send(&way, &round, SL_IMPL_NO_ROOT,
                         sl_impl_filtered(pack, filter, channel.rank, weight, type));
    pack = sl_impl_receive_one(&way, &round, SL_IMPL_NO_ROOT, from);
    if (round.status == SL_OK && from != SL_NOBODY)
      sl_store(out, way.sweep.index, count, type, pack);
    sl_sweep_end(&way.sweep, &round);
  }
  return way.sweep.status;
}

#endif
