/* Internal: how rows go from their slots to moe.received. No branch depends on an id or a payload.
 *
 * Several experts may need a row, and its slot can be read only once, so the kit reads every row
 * that was sent and the experts read the copy. A header tells which rows to wait for, and vouches
 * for none of their packs. */
#ifndef SL_MOE_ROWS_H
#define SL_MOE_ROWS_H

#include "lists.h"

/* Gives a pack's escaped words their low bits, which lie at `at`. Tells whether those came. */
SL_DEVICE sl_bool sl_impl_moe_unescape(sl_moe_call *call, char *at, sl_pack *pack) {
  sl_u32 escaped = 0;
  SL_UNROLL for (int w = 0; w < 4; w++) {
    escaped = sl_ptx_or_if(pack->word[w] == SL_IMPL_MOE_ESCAPE, escaped, 1U << w);
  }
  for (sl_impl_wait wait = sl_impl_no_wait();;) {
    sl_pack bits = sl_ptx_ld_relaxed_sys_4x32_if(escaped, at, sl_pack_zero());
    sl_u32 summary = 0;
    SL_UNROLL for (int w = 0; w < 4; w++) {
      bits.word[w] = sl_ptx_select(sl_ptx_bit(escaped, w), bits.word[w], 0);
      summary |= bits.word[w];
    }
    if (summary != SL_IMPL_SENTINEL) {
      SL_UNROLL for (int w = 0; w < 4; w++) pack->word[w] |= bits.word[w];
      sl_impl_reset_slot_if(escaped, at, call->impl.moe.impl.peers.empty, SL_SENTINEL);
      return 1;
    }
    if (sl_impl_moe_gives_up(call, &wait)) return 0;
  }
}

/* Writes pack number `index` of a row's scales as they crossed. */
SL_DEVICE void sl_impl_moe_store_scales(const sl_moe *moe, sl_bool on, sl_u32 row, sl_u32 index,
                                        sl_pack pack) {
  sl_u32 rows = (sl_u32)moe->ranks * moe->max_tokens, words = moe->received.row_scales;
  sl_scale_layout layout = moe->impl.scale_layout;
  float *matrix = moe->received.scales + (sl_u64)(row / rows) * sl_scale_rows(layout, rows) * words;
  sl_bool packs = moe->impl.payload == (sl_u32)SL_IMPL_MOE_QUANTIZED + (sl_u32)SL_FP8_UE8M0;
  if (packs) pack.word[0] |= pack.word[1] << 8 | pack.word[2] << 16 | pack.word[3] << 24;
  sl_u32 word = packs ? index : 4 * index, end = sl_ptx_min_u32(word + (packs ? 1 : 4), words);
  SL_IMPL_NO_UNROLL for (; word < end; word++) {
    sl_ptx_st_weak_if(on, matrix + sl_scale_index(layout, row % rows, word, rows, words), 4,
                      pack.word[0]);
    SL_UNROLL for (int w = 0; w < 3; w++) pack.word[w] = pack.word[w + 1];
  }
}

/* Writes those of packs index, index + 32 and so on that have a bit in `packs` to a row. */
SL_DEVICE void sl_impl_moe_store_packs(const sl_moe *moe, sl_u32 packs, sl_u32 row, sl_u32 index,
                                       const sl_pack *got) {
  sl_u32 values = moe->received.row_bytes / SL_PACK_BYTES;
  char *at =
      sl_ptx_offset(moe->received.rows + index * SL_PACK_BYTES, row, moe->received.row_bytes);
  SL_UNROLL for (sl_u32 k = 0; k < SL_IMPL_MOE_DEPTH; k++) {
    sl_bool on = sl_ptx_bit(packs, (int)k) && index + k * SL_IMPL_GROUP_LANES < values;
    sl_ptx_st_weak_pack_if(on, at + (sl_u64)k * SL_IMPL_ROW_BYTES, got[k]);
  }
  if (moe->impl.wire_packs == values || index + SL_IMPL_MOE_PIECE <= values) return;
  SL_IMPL_NO_UNROLL for (sl_u32 k = 0; k < SL_IMPL_MOE_DEPTH; k++) {
    sl_u32 scales = index + k * SL_IMPL_GROUP_LANES - values;
    if (scales >= moe->impl.wire_packs - values) continue;
    sl_pack pack = got[0];
    SL_UNROLL for (sl_u32 other = 1; other < SL_IMPL_MOE_DEPTH; other++) {
      pack = sl_select(got[other], pack, SL_U32, sl_mask_if(other == k));
    }
    sl_impl_moe_store_scales(moe, (packs >> k & 1) != 0, row, scales, pack);
  }
}

/* Copies packs index, index + 32 and so on of a token, if it was sent here, and tells whether all
 * came. `held` is its first entry's place in the chunk. */
SL_DEVICE sl_bool sl_impl_moe_copy(sl_moe_call *call, sl_u32 source, sl_u32 token, sl_u32 held,
                                   sl_u32 index) {
  const sl_moe *moe = &call->impl.moe;
  const sl_impl_moe_shared *shared = sl_impl_moe_get_shared();
  sl_u32 wanted = 0;
  SL_UNROLL for (sl_u32 k = 0; k < SL_IMPL_MOE_DEPTH; k++) {
    wanted |= (sl_u32)(index + k * SL_IMPL_GROUP_LANES < moe->impl.wire_packs) << k;
  }
  wanted = sl_ptx_select((shared->entry[held] & SL_IMPL_MOE_ROW_FOLLOWS) != 0, wanted, 0);

  sl_pack got[SL_IMPL_MOE_DEPTH];
  char *at = moe->impl.peers.inbox + (sl_u64)index * SL_PACK_BYTES +
             sl_impl_moe_row_at(moe, (int)source, token);
  sl_impl_moe_poll_packs(at, wanted, SL_IMPL_MOE_DEPTH, got);
  sl_u32 arrived = sl_impl_moe_await_packs(call, at, wanted, SL_IMPL_MOE_DEPTH, got);
  if (moe->impl.escapes_at != 0) {
    /* The packs go round, so that one copy of the wait serves all. */
    SL_IMPL_NO_UNROLL for (sl_u32 k = 0; k < SL_IMPL_MOE_DEPTH; k++) {
      sl_pack pack = got[0];
      if (!sl_impl_moe_unescape(call, at + moe->impl.escapes_at + k * SL_IMPL_ROW_BYTES, &pack))
        arrived &= ~(1U << k);
      SL_UNROLL for (int other = 1; other < SL_IMPL_MOE_DEPTH; other++) got[other - 1] = got[other];
      got[SL_IMPL_MOE_DEPTH - 1] = pack;
    }
  }

  sl_bool by_expert = moe->layout == SL_EXPERT_MAJOR;
  SL_IMPL_NO_UNROLL for (sl_u32 k = 0; k < (by_expert ? moe->top_k : 1); k++) {
    sl_u32 row = by_expert ? shared->weight[held + k] : source * moe->max_tokens + token;
    sl_impl_moe_store_packs(moe, sl_ptx_select(row != SL_IMPL_MOE_NOWHERE, arrived, 0), row, index,
                            got);
  }
  if (arrived != wanted) sl_impl_moe_record_missing(call, (int)source);
  return arrived == wanted;
}

/* Copies the run's pieces of the chunk's tokens. Each whole warp, or a block of less, takes one
 * piece at a time. The last go first, since the first warp also walks the entries. */
SL_DEVICE void sl_impl_moe_copy_rows(sl_moe_call *call, const sl_impl_moe_share *share,
                                     const sl_impl_moe_run *run, sl_u32 token, sl_u32 end_token) {
  sl_ptx_position here = sl_impl_moe_here();
  sl_u32 lanes = sl_ptx_min_u32(here.threads, SL_IMPL_WARP), warp = here.thread / SL_IMPL_WARP;
  sl_u32 warps = sl_ptx_max_u32(here.threads / SL_IMPL_WARP, 1);
  sl_u32 first = sl_ptx_max_u32(token * share->pieces, run->piece);
  sl_u32 end = warp < warps ? sl_ptx_min_u32(end_token * share->pieces, run->end_piece) : 0;
  SL_IMPL_NO_UNROLL for (sl_u32 piece = first + warps - 1 - warp; piece < end; piece += warps) {
    sl_u32 its = piece / share->pieces, index = piece % share->pieces * SL_IMPL_MOE_PIECE;
    SL_IMPL_NO_UNROLL for (sl_u32 lane = here.thread % SL_IMPL_WARP; lane < SL_IMPL_GROUP_LANES;
                           lane += lanes) {
      sl_u32 held = (its - token) * call->impl.moe.top_k;
      if (!sl_impl_moe_copy(call, run->source, its, held, index + lane)) return;
    }
  }
}

#endif
