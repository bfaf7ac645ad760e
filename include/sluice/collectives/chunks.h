/* A buffer that is cut into a chunk for each rank, as the collectives send and receive it. */
#ifndef SL_COLLECTIVES_CHUNKS_H
#define SL_COLLECTIVES_CHUNKS_H

#include "../channel/sweep.h"
#include "../pack/buffer.h"

/* Both are arrays in device memory with an entry for each rank, counted in elements. */
typedef struct sl_chunks {
  const sl_u64 *counts;  /* or null: each is the call's capacity */
  const sl_u64 *offsets; /* or null: chunk r starts at r * capacity */
} sl_chunks;

typedef struct sl_impl_cut {
  sl_chunks chunks;
  sl_u64 capacity;
  int ranks;
  sl_type type;
} sl_impl_cut;

SL_DEVICE sl_impl_cut sl_impl_equal_cut(sl_u64 count, int ranks, sl_type type) {
  sl_impl_cut cut = {{0, 0}, count, ranks, type};
  return cut;
}

/* A rank past the last has an empty chunk. */
SL_DEVICE sl_u64 sl_impl_chunk_count(sl_impl_cut cut, int rank) {
  if (rank >= cut.ranks) return 0;
  return cut.chunks.counts == 0 ? cut.capacity : cut.chunks.counts[rank];
}

/* In bytes. */
SL_DEVICE sl_u64 sl_impl_chunk_at(sl_impl_cut cut, int rank) {
  if (rank >= cut.ranks) return 0;
  sl_u64 offset = cut.chunks.offsets == 0 ? (sl_u64)rank * cut.capacity : cut.chunks.offsets[rank];
  return offset << sl_impl_type_shift(cut.type);
}

SL_DEVICE sl_bool sl_impl_cut_fits(sl_impl_cut cut) {
  sl_bool fits = 1;
  for (int rank = 0; cut.chunks.counts != 0 && rank < cut.ranks; rank++)
    fits &= cut.chunks.counts[rank] <= cut.capacity;
  return fits;
}

typedef struct sl_impl_packs {
  sl_pack to[SL_BATCH];
} sl_impl_packs;

/* Pack number index of chunks first to first + SL_BATCH - 1. */
SL_DEVICE sl_impl_packs sl_impl_load_chunks(const void *in, sl_impl_cut cut, int first,
                                            sl_u64 index) {
  sl_impl_packs packs;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_u64 count = sl_impl_chunk_count(cut, first + k);
    packs.to[k] = sl_pack_zero();
    if (count != 0)
      packs.to[k] =
          sl_load((const char *)in + sl_impl_chunk_at(cut, first + k), index, count, cut.type);
  }
  return packs;
}

/* Sends each rank pack number index of its chunk. packs holds the first batch, which the caller
 * loads before it opens the round, so that both take one round trip. */
SL_DEVICE void sl_impl_send_chunks(sl_round *round, sl_impl_packs packs, sl_filter filter,
                                   float weight, const void *in, sl_impl_cut cut, sl_u64 index) {
  SL_IMPL_NO_UNROLL for (int first = 0;;) {
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      packs.to[k] = sl_impl_filtered(packs.to[k], filter, round->rank, weight, cut.type);
    }
    sl_send_batch(round, first, packs.to);
    first += SL_BATCH;
    if (first >= round->ranks) break;
    packs = sl_impl_load_chunks(in, cut, first, index);
  }
}

/* Receives the whole round into pack number index of each source's chunk; zeros for a dropped rank.
 * A batch that has a fault is not written. */
SL_DEVICE void sl_impl_receive_chunks(sl_round *round, void *out, sl_impl_cut cut, sl_u64 index) {
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_batch got = sl_receive(round, first);
    if (round->status != SL_OK) continue;
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_u64 count = sl_impl_chunk_count(cut, first + k);
      sl_pack pack = sl_select(got.pack[k], sl_pack_zero(), SL_U32, got.present[k]);
      if (count != 0)
        sl_store((char *)out + sl_impl_chunk_at(cut, first + k), index, count, cut.type, pack);
    }
  }
}

#endif
