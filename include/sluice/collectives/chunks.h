/* A buffer that is cut into a chunk for each rank, as the collectives send and receive it. */
#ifndef SL_COLLECTIVES_CHUNKS_H
#define SL_COLLECTIVES_CHUNKS_H

#include "../channel/one_way.h"
#include "../pack/buffer.h"

/* Both are arrays in device memory with an entry for each rank, counted in elements. */
typedef struct sl_chunks {
  const sl_u64 *counts;  /* or null: each is the call's capacity */
  const sl_u64 *offsets; /* or null: chunk r starts at r * capacity */
} sl_chunks;

typedef struct sl_impl_cut {
  sl_chunks chunks;
  sl_u64 capacity;
  sl_type type;
} sl_impl_cut;

SL_DEVICE sl_impl_cut sl_impl_equal_cut(sl_u64 count, sl_type type) {
  sl_impl_cut cut = {{0, 0}, count, type};
  return cut;
}

/* Where a batch's chunks lie. A rank past the last has an empty one. */
typedef struct sl_impl_places {
  sl_u64 count[SL_BATCH], at[SL_BATCH]; /* in elements, and in bytes */
} sl_impl_places;

/* Chunk k is that of the batch's k-th rank, or if `in_turn` of the k-th to be sent to. All the
 * tables' entries are read before any is used. */
SL_DEVICE sl_impl_places sl_impl_find_chunks(const sl_channel *channel, sl_impl_cut cut, int first,
                                             sl_bool in_turn) {
  sl_impl_places places;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    int rank = in_turn ? sl_impl_peer_in_turn(channel, first, k) : first + k;
    sl_bool on = rank < channel->ranks;
    places.count[k] = sl_impl_table_entry(cut.chunks.counts, rank, on, on ? cut.capacity : 0);
    places.at[k] = sl_impl_table_entry(cut.chunks.offsets, rank, on, (sl_u64)rank * cut.capacity)
                   << sl_impl_type_shift(cut.type);
  }
  return places;
}

SL_DEVICE sl_bool sl_impl_cut_fits(sl_impl_cut cut, int ranks) {
  sl_bool fits = 1;
  SL_IMPL_NO_UNROLL for (int first = 0; cut.chunks.counts != 0 && first < ranks;
                         first += SL_BATCH) {
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      fits &=
          sl_impl_table_entry(cut.chunks.counts, first + k, first + k < ranks, 0) <= cut.capacity;
    }
  }
  return fits;
}

typedef struct sl_impl_packs {
  sl_pack to[SL_BATCH];
} sl_impl_packs;

/* Pack number index of the chunks of the batch at first, in the order of the sends. Unless `on`
 * holds it reads only the tables. */
SL_DEVICE sl_impl_packs sl_impl_load_chunks_if(sl_bool on, const sl_channel *channel,
                                               const void *in, sl_impl_cut cut, int first,
                                               sl_u64 index) {
  sl_impl_places places = sl_impl_find_chunks(channel, cut, first, 1);
  sl_impl_packs packs;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    packs.to[k] = sl_pack_zero();
    if (on & (index * (sl_u64)sl_elements(cut.type) < places.count[k]))
      packs.to[k] = sl_load((const char *)in + places.at[k], index, places.count[k], cut.type);
  }
  return packs;
}

/* Sends each rank pack number index of its chunk. packs holds the first batch, which the caller
 * loads before it opens the round, so that both take one round trip. `way` is null in an ordinary
 * round. */
SL_DEVICE void sl_impl_send_chunks(sl_round *round, const sl_impl_one_way *way, sl_impl_packs packs,
                                   sl_filter filter, float weight, const void *in, sl_impl_cut cut,
                                   sl_u64 index) {
  const sl_channel *channel = &round->impl.channel;
  sl_impl_only_send(round);
  SL_IMPL_NO_UNROLL for (int first = sl_impl_first_in_turn(channel);;) {
    sl_u32 live = sl_impl_live_batch(round, first);
    sl_u32 data = way == 0 ? live : live & sl_impl_flow_bits(way->to, first, index, cut.type);
    sl_u32 tells = way == 0 ? 0 : live & sl_impl_partners(way, first);
    data = sl_impl_bits_in_turn(channel, data);
    tells = sl_impl_bits_in_turn(channel, tells);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_impl_send_or_tell(round, first, k, sl_ptx_bit(data, k), way != 0 && sl_ptx_bit(tells, k),
                           way != 0 && way->dense,
                           sl_impl_filtered(packs.to[k], filter, round->rank, weight, cut.type));
    }
    first = sl_impl_next_in_turn(channel, first);
    if (first < 0) break;
    packs = sl_impl_load_chunks_if(1, channel, in, cut, first, index);
  }
}

/* Receives the whole round into pack number index of each source's chunk; zeros for a dropped rank.
 * A batch that has a fault is not written. */
SL_DEVICE void sl_impl_receive_chunks(sl_round *round, sl_impl_one_way *way, void *out,
                                      sl_impl_cut cut, sl_u64 index) {
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_batch got = way == 0 ? sl_receive(round, first) : sl_impl_one_way_receive(way, round, first);
    if (round->status != SL_OK) continue;
    sl_impl_places places = sl_impl_find_chunks(&round->impl.channel, cut, first, 0);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_pack pack = sl_select(got.pack[k], sl_pack_zero(), SL_U32, got.present[k]);
      if (index * (sl_u64)sl_elements(cut.type) < places.count[k])
        sl_store((char *)out + places.at[k], index, places.count[k], cut.type, pack);
    }
  }
}

#endif
