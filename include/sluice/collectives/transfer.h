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

/* Puts the ranks' shards of a matrix side by side: each in is [rows][columns], and every rank's out
 * is [rows][ranks * columns]. They do not overlap. Each row takes whole packs, so plan for
 * rows * sl_packs(columns, type) of them. */
SL_DEVICE sl_status sl_all_gather_strided(sl_channel channel, sl_filter filter, const void *in,
                                          void *out, sl_u32 rows, sl_u64 columns, sl_type type,
                                          sl_wire wire) {
  sl_status refusal = sl_require_transfer(channel, filter, type, SL_ONE_SHOT, wire);
  if (refusal != SL_OK) return refusal;

  sl_call call = sl_describe("all-gather", columns, type, filter);
  call.rows = rows;
  if (rows == 0) columns = 0;
  sl_u64 packs = sl_packs(columns, type), bytes = columns * (sl_u64)sl_type_bytes(type);
  sl_sweep sweep = sl_sweep_over(channel, rows * packs, wire);
  sl_sweep_agree(&sweep, call);
  while (sweep.index < sweep.packs) {
    sl_u64 row = rows == 1 || packs == 0 ? 0 : sweep.index / packs;
    sl_sweep in_row = sweep;
    in_row.index -= row * packs;
    sl_pack pack = sl_load((const char *)in + row * bytes, in_row.index, columns, type);
    sl_round round = sl_sweep_begin(&sweep);
    sl_broadcast(&round, sl_filter_apply(filter, channel.rank, pack, type));
    sl_sweep_gather(&in_row, &round, (char *)out + row * bytes * (sl_u64)channel.ranks, columns,
                    type);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

/* Puts rank r's count elements into chunk r of every rank's out. in may be this rank's chunk. */
SL_DEVICE sl_status sl_all_gather(sl_channel channel, sl_filter filter, const void *in, void *out,
                                  sl_u64 count, sl_type type, sl_wire wire) {
  return sl_all_gather_strided(channel, filter, in, out, 1, count, type, wire);
}

/* Copies root's count elements to every rank's out. in is read only on root, which must be live,
 * and may be out. Two-shot shares the sending among the ranks. A channel that multicasts has no
 * need of that, and takes one hop either way. */
SL_DEVICE sl_status sl_broadcast_from(sl_channel channel, sl_filter filter, const void *in,
                                      void *out, int root, sl_u64 count, sl_type type,
                                      sl_algorithm algorithm, sl_wire wire) {
  if ((sl_u32)root >= (sl_u32)channel.ranks) return sl_fail(channel, SL_BAD_PEER);
  sl_status refusal = sl_require_transfer(channel, filter, type, algorithm, wire);
  if (refusal != SL_OK) return refusal;

  sl_call call = sl_describe("broadcast", count, type, filter);
  call.algorithm = algorithm;
  call.root = root;
  sl_bool sends = channel.rank == root;
  sl_flow to = {sl_ranks_first(sends ? SL_MAX_RANKS : 0), 0};
  sl_flow from = {sl_ranks_with(sl_ranks_first(0), root), 0};
  sl_one_way way = sl_one_way_over(channel, to, from, count, type, wire);
  sl_sweep_agree(&way.sweep, call);
  while (way.sweep.index < way.sweep.packs) {
    sl_pack pack = sends ? sl_load(in, way.sweep.index, count, type) : sl_pack_zero();
    sl_round round = sl_one_way_begin(&way);
    sl_one_way_send(&way, &round, sl_filter_apply(filter, channel.rank, pack, type),
                    round.multicast ? SL_ONE_SHOT : algorithm);
    pack = sl_one_way_receive(&way, &round);
    if (round.status == SL_OK) sl_store(out, way.sweep.index, count, type, pack);
    sl_sweep_end(&way.sweep, &round);
  }
  return way.sweep.status;
}

/* sl_all_to_all with chunks of any size and place, which may change on the device between launches.
 * Rank a's sent.counts[b] is rank b's received.counts[a]; if not, all end with SL_MISMATCH. No
 * count is above capacity, which is the same on every rank. in may be out if the offsets are the
 * same in both. */
SL_DEVICE sl_status sl_all_to_all_v(sl_channel channel, sl_filter filter, const void *in,
                                    sl_chunks sent, void *out, sl_chunks received, sl_u64 capacity,
                                    sl_type type, sl_wire wire) {
  sl_status refusal = sl_require_transfer(channel, filter, type, SL_ONE_SHOT, wire);
  if (refusal != SL_OK) return refusal;

  sl_flow to = {sl_ranks_first(SL_MAX_RANKS), sent.counts}, from = {to.ranks, received.counts};
  sl_one_way way = sl_one_way_over(channel, to, from, capacity, type, wire);
  sl_sweep_agree(&way.sweep, sl_describe("all-to-all-v", capacity, type, filter));
  while (way.sweep.index < way.sweep.packs) {
    sl_round round = sl_one_way_scatter(&way, filter, in, sent.offsets);
    sl_one_way_gather(&way, &round, out, received.offsets);
    sl_sweep_end(&way.sweep, &round);
  }
  return way.sweep.status;
}

/* Puts chunk b of rank a's in into chunk a of rank b's out. A chunk has count elements. in may be
 * out. */
SL_DEVICE sl_status sl_all_to_all(sl_channel channel, sl_filter filter, const void *in, void *out,
                                  sl_u64 count, sl_type type, sl_wire wire) {
  sl_status refusal = sl_require_transfer(channel, filter, type, SL_ONE_SHOT, wire);
  if (refusal != SL_OK) return refusal;

  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  sl_sweep_agree(&sweep, sl_describe("all-to-all", count, type, filter));
  while (sweep.index < sweep.packs) {
    sl_round round = sl_sweep_scatter(&sweep, filter, in, count, type);
    sl_sweep_gather(&sweep, &round, out, count, type);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

/* Sends count elements to rank `to`, and receives as many from rank `from`, which must be live and
 * name this rank; if it does not, all end with SL_MISMATCH. Either may be SL_NOBODY, and its
 * buffer is then not used. What `to` does not ask for is discarded. in may be out. Every rank of
 * the channel calls it and receives every rank's header, so give a pair that must not wait for the
 * others a team of its own. */
SL_DEVICE sl_status sl_send_receive(sl_channel channel, sl_filter filter, const void *in, int to,
                                    void *out, int from, sl_u64 count, sl_type type, sl_wire wire) {
  sl_status refusal = sl_require_transfer(channel, filter, type, SL_ONE_SHOT, wire);
  if (refusal != SL_OK) return refusal;

  sl_flow sends = {sl_ranks_with(sl_ranks_first(0), to), 0};
  sl_flow receives = {sl_ranks_with(sl_ranks_first(0), from), 0};
  sl_one_way way = sl_one_way_over(channel, sends, receives, count, type, wire);
  way.discards = 1;
  sl_sweep_agree(&way.sweep, sl_describe("send-receive", count, type, filter));
  while (way.sweep.index < way.sweep.packs) {
    sl_pack pack = to == SL_NOBODY ? sl_pack_zero() : sl_load(in, way.sweep.index, count, type);
    sl_round round = sl_one_way_begin(&way);
    sl_require(&round, from == SL_NOBODY || sl_ranks_has(sl_live(&round), from), SL_BAD_PEER);
    sl_require(&round, to >= SL_NOBODY && to < channel.ranks, SL_BAD_PEER);
    sl_one_way_send(&way, &round, sl_filter_apply(filter, channel.rank, pack, type), SL_ONE_SHOT);
    pack = sl_one_way_receive(&way, &round);
    if (round.status == SL_OK && from != SL_NOBODY)
      sl_store(out, way.sweep.index, count, type, pack);
    sl_sweep_end(&way.sweep, &round);
  }
  return way.sweep.status;
}

#endif
