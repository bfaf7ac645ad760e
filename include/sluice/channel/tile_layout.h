/* Internal: where a channel's tile slots lie in each rank's copy of its symmetric buffer.
 *
 *   slot 0                                                                   slot 1 ...
 *   | stage 0                                              | stage 1       |
 *   | source 0          | source 1          | ...          |
 *   | terms   | results |
 *
 * A tile has a shard for each rank, and terms and results are a shard long: 32 packs up to 8 ranks,
 * 16 up to 16, and 8 above. So a slot is four times its tile, for any number of ranks. One-shot up
 * to 8 ranks takes a whole row, 64 packs, for its terms. Up to 4 ranks a shard is that long too,
 * and the results have rows of their own behind the terms.
 *
 * Rows are thus 1 KiB apart up to 8 ranks, and a thread's polls share one address register. LL
 * takes twice the bytes, with each 512 followed by their other halves, as in layout.h.
 *
 * Behind the slots, each of their stages has one more word for each source: the two-shot router's
 * count of bad values. */
#ifndef SL_CHANNEL_TILE_LAYOUT_H
#define SL_CHANNEL_TILE_LAYOUT_H

#include "layout.h"

#define SL_IMPL_TILE_THREADS 256 /* the least */
#define SL_IMPL_MOST_TILE_PACKS 1024
#define SL_IMPL_DIRECT_ROW_BYTES 1024U

/* A stage is found by a 32-bit count of bytes. */
#define SL_IMPL_MOST_TILE_BYTES (1ULL << 32)

/* The blocks of a row of the fused norm add up its squares in memory that peers never touch. A slot
 * has a word there for each 32 packs of a row, in three stages, and then the stage that is next. */
#define SL_IMPL_ROW_PARTS 128
#define SL_IMPL_ROW_STAGE_BYTES (SL_IMPL_ROW_PARTS * 4)
#define SL_IMPL_ROW_SUMS_BYTES (3 * SL_IMPL_ROW_STAGE_BYTES + 128)
#define SL_IMPL_MOST_ROW_PACKS (SL_IMPL_ROW_PARTS * SL_IMPL_GROUP_LANES)

/* Whether a thread polls all the sources of what it sums. With more ranks, each thread polls one
 * source's pack, and the terms meet in shared memory. */
SL_IMPL_ANYWHERE sl_bool sl_impl_polls_directly(int ranks) { return ranks <= SL_BATCH; }

SL_IMPL_ANYWHERE sl_impl_tiling sl_impl_tiling_for(int ranks) {
  sl_u32 shift = ranks <= 4 ? 6 : ranks <= 8 ? 5 : ranks <= 16 ? 4 : 3;
  sl_u32 shard = (sl_u32)SL_PACK_BYTES << shift, stage = 2 * shard * (sl_u32)ranks;
  sl_u32 threads =
      (((sl_u32)ranks << shift) + 31) / 32 * 32; /* one for each pack, in whole warps */
  sl_impl_tiling tiling;
  tiling.threads = threads < SL_IMPL_TILE_THREADS ? SL_IMPL_TILE_THREADS : threads;
  tiling.shift = shift;
  tiling.row_bytes = ranks <= 4 ? shard : 2 * shard;
  tiling.results_at = ranks <= 4 ? stage / 2 : shard;
  tiling.stage_bytes = (stage + SL_IMPL_ROW_BYTES - 1) / SL_IMPL_ROW_BYTES * SL_IMPL_ROW_BYTES;
  return tiling;
}

/* The packs of the message in one tile; in scatter and gather, those of one chunk. */
SL_IMPL_ANYWHERE sl_u32 sl_impl_tile_packs(sl_impl_tiling tiling, int ranks, sl_form form) {
  if (form == SL_FORM_TWO_SHOT) return (sl_u32)ranks << tiling.shift;
  return form == SL_FORM_ONE_SHOT && sl_impl_polls_directly(ranks)
             ? SL_IMPL_DIRECT_ROW_BYTES / SL_PACK_BYTES
             : 1U << tiling.shift;
}

/* The fused norm's, which fill whole warps. */
SL_IMPL_ANYWHERE sl_u32 sl_impl_row_tile_packs(sl_impl_tiling tiling, int ranks, sl_form form) {
  return sl_impl_tile_packs(tiling, ranks, form) / SL_IMPL_GROUP_LANES * SL_IMPL_GROUP_LANES;
}

/* Where the byte that the sentinel format has at `offset` lies in this one. */
SL_IMPL_ANYWHERE sl_u32 sl_impl_on_wire(sl_u32 offset, sl_wire wire) {
  return wire == SL_LL ? offset + offset / SL_IMPL_ROW_BYTES * SL_IMPL_ROW_BYTES : offset;
}

SL_IMPL_ANYWHERE sl_u32 sl_impl_tile_slot_bytes(int ranks, sl_wire wire) {
  return 2 * sl_impl_on_wire(sl_impl_tiling_for(ranks).stage_bytes, wire);
}

#endif
