/* A buffer that is cut into a chunk for each rank: a sweep's scatter and gather.
 *
 *   sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
 *   while (sweep.index < sweep.packs) {
 *     sl_round round = sl_sweep_scatter(&sweep, sl_keep_all(), in, count, type);
 *     sl_sweep_gather(&sweep, &round, out, count, type);
 *     sl_sweep_end(&sweep, &round);
 *   }
 *
 * A scatter opens the round itself, so that its loads and the round's take one round trip. */
#ifndef SL_COLLECTIVES_CHUNKS_H
#define SL_COLLECTIVES_CHUNKS_H

#include "../channel/one_way.h"

/* Where a buffer's chunks lie. Both are arrays in device memory with an entry for each rank,
 * counted in elements. */
typedef struct sl_chunks {
  const sl_u64 *counts;  /* or null: each is the call's capacity */
  const sl_u64 *offsets; /* or null: chunk r starts at r * capacity */
} sl_chunks;

typedef struct sl_impl_chunk_layout {
  sl_flow flow;
  const sl_u64 *offsets;
  sl_u64 capacity;
  sl_type type;
} sl_impl_chunk_layout;

SL_DEVICE sl_impl_chunk_layout sl_impl_equal_chunks(sl_u64 count, sl_type type) {
  sl_impl_chunk_layout layout = {{sl_ranks_first(SL_MAX_RANKS), 0}, 0, count, type};
  return layout;
}

/* Where a batch's chunks lie. A rank past the last, or not in the flow, has an empty one. */
typedef struct sl_impl_chunk_places {
  sl_u64 count[SL_BATCH], at[SL_BATCH]; /* in elements, and in bytes */
} sl_impl_chunk_places;

/* Chunk k is that of the batch's k-th rank, or with `send_order` of the k-th to be sent to. All the
 * tables' entries are read before any is used. */
SL_DEVICE sl_impl_chunk_places sl_impl_find_chunks(const sl_channel *channel,
                                                   sl_impl_chunk_layout layout, int first,
                                                   sl_bool send_order) {
  sl_bool all = sl_impl_ranks_cover(layout.flow.ranks, sl_ranks_first(SL_MAX_RANKS));
  sl_impl_chunk_places places;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    int rank = send_order ? sl_impl_nth_send_peer(&channel->impl.peers, first, k) : first + k;
    sl_bool on = rank < channel->ranks && (all || sl_ranks_has(layout.flow.ranks, rank));
    places.count[k] = sl_impl_table_entry(layout.flow.counts, rank, on, on ? layout.capacity : 0);
    places.at[k] = sl_impl_table_entry(layout.offsets, rank, on, (sl_u64)rank * layout.capacity)
                   << sl_impl_type_shift(layout.type);
  }
  return places;
}

typedef struct sl_impl_packs {
  sl_pack to[SL_BATCH];
} sl_impl_packs;

/* Pack number index of a batch's chunks, if `on` holds. */
SL_DEVICE sl_impl_packs sl_impl_load_chunks_if(sl_bool on, const void *in,
                                               sl_impl_chunk_places places, sl_u64 index,
                                               sl_type type) {
  sl_impl_packs packs;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    packs.to[k] = sl_pack_zero();
    if (on & (index * (sl_u64)sl_elements(type) < places.count[k]))
      packs.to[k] = sl_load((const char *)in + places.at[k], index, places.count[k], type);
  }
  return packs;
}

/* `way` is null in an ordinary sweep. */
SL_DEVICE sl_round sl_impl_scatter(const sl_sweep *sweep, sl_one_way *way, sl_filter filter,
                                   const void *in, sl_impl_chunk_layout layout) {
  const sl_channel *channel = &sweep->impl.channel;
  sl_bool fits = way == 0 || way->impl.fits;
  int first = sl_impl_first_send_batch(&channel->impl.peers);
  float weight = sl_impl_own_weight(filter, channel->rank);

  /* The round's loads share a round trip with the packs', or with the tables'. */
  sl_impl_chunk_places places = sl_impl_find_chunks(channel, layout, first, 1);
  sl_impl_packs packs;
  if (way == 0) packs = sl_impl_load_chunks_if(fits, in, places, sweep->index, layout.type);
  sl_round round = way == 0 ? sl_sweep_begin(sweep) : sl_one_way_begin(way);
  if (way != 0) packs = sl_impl_load_chunks_if(fits, in, places, sweep->index, layout.type);
  sl_impl_require_supported(&round,
                            sl_impl_transfer(filter, layout.type, SL_ONE_SHOT, round.impl.wire));
  sl_impl_only_send(&round);
  SL_IMPL_NO_UNROLL for (;;) {
    sl_u32 live = sl_impl_live_batch(&round, first);
    sl_u32 data = way == 0 ? live : live & sl_impl_flow_bits(way, layout.flow, first, sweep->index);
    sl_u32 acks = way == 0 ? 0 : live & sl_impl_partners(way, first);
    data = sl_impl_in_send_order(&channel->impl.peers, data);
    acks = sl_impl_in_send_order(&channel->impl.peers, acks);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_impl_send_or_ack(&round, first, k, sl_ptx_bit(data, k), way != 0 && sl_ptx_bit(acks, k),
                          way != 0 && way->impl.dense,
                          sl_impl_filtered(packs.to[k], filter, round.rank, weight, layout.type));
    }
    first = sl_impl_next_send_batch(&channel->impl.peers, channel->ranks, first);
    if (first < 0) return round;
    places = sl_impl_find_chunks(channel, layout, first, 1);
    packs = sl_impl_load_chunks_if(fits, in, places, sweep->index, layout.type);
  }
}

SL_DEVICE void sl_impl_gather(const sl_sweep *sweep, sl_one_way *way, sl_round *round, void *out,
                              sl_impl_chunk_layout layout) {
  sl_u64 index = sweep->index;
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_batch got = way == 0 ? sl_receive(round, first)
                            : sl_impl_one_way_collect(way, round, layout.flow.ranks, first);
    if (round->status != SL_OK) continue;
    sl_impl_chunk_places places = sl_impl_find_chunks(&round->impl.channel, layout, first, 0);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_pack pack = sl_select(got.pack[k], sl_pack_zero(), SL_U32, got.present[k]);
      if (index * (sl_u64)sl_elements(layout.type) < places.count[k])
        sl_store((char *)out + places.at[k], index, places.count[k], layout.type, pack);
    }
  }
}

/* Opens the round of pack sweep->index, and sends each rank that pack of its chunk of `in`, through
 * sl_filter_apply. A chunk has count elements.
 * Constant: type. */
SL_DEVICE sl_round sl_sweep_scatter(const sl_sweep *sweep, sl_filter filter, const void *in,
                                    sl_u64 count, sl_type type) {
  sl_round round = sl_impl_scatter(sweep, 0, filter, in, sl_impl_equal_chunks(count, type));
  sl_impl_send_header(&round, 0);
  sl_impl_record_misuse(&round);
  return round;
}

/* Receives the whole round into pack sweep->index of each source's chunk of `out`. A dropped rank's
 * is zeros, and a batch that has a fault is not written.
 * Constant: type. */
SL_DEVICE void sl_sweep_gather(const sl_sweep *sweep, sl_round *round, void *out, sl_u64 count,
                               sl_type type) {
  sl_impl_require_supported(round,
                            sl_impl_transfer(sl_keep_all(), type, SL_ONE_SHOT, round->impl.wire));
  sl_impl_gather(sweep, 0, round, out, sl_impl_equal_chunks(count, type));
}

/* sl_sweep_scatter to the ranks of a one-way sweep's flow `to`, in place of sl_one_way_begin and
 * sl_one_way_send. offsets is as in sl_chunks. */
SL_DEVICE sl_round sl_one_way_scatter(sl_one_way *way, sl_filter filter, const void *in,
                                      const sl_u64 *offsets) {
  sl_impl_chunk_layout layout = {way->impl.to, offsets, way->impl.count, way->impl.type};
  sl_round round = sl_impl_scatter(&way->sweep, way, filter, in, layout);
  sl_impl_one_way_sent(way, &round);
  return round;
}

/* sl_sweep_gather from the ranks of a one-way sweep's flow `from`, after a one-shot send. */
SL_DEVICE void sl_one_way_gather(sl_one_way *way, sl_round *round, void *out,
                                 const sl_u64 *offsets) {
  sl_impl_chunk_layout layout = {way->impl.from, offsets, way->impl.count, way->impl.type};
  sl_impl_require_pattern(way, round, sl_ranks_first(0), sl_ranks_first(0));
  sl_impl_gather(&way->sweep, way, round, out, layout);
}

#endif
