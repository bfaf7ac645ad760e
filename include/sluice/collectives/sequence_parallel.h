/* The sequence-parallel norm: a reduce-scatter by tokens, norm.h's steps on each token's owner, and
 * an all-gather of the codes alone.
 *
 *   __global__ void layer(sl_channel channel, const void *in, sl_norm norm) {
 *     sl_norm_options options = {SL_FP8_UE8M0, SL_SCALES_COLUMN_MAJOR};
 *     sl_sequence_parallel_norm(channel, sl_keep_all(), in, norm, options, SL_BF16, SL_SENTINEL);
 *   }
 *
 * A block takes the same tile of one token of each rank, in two rounds of its slot: a scatter, then
 * a gather. For the second its threads join their codes in shared memory, so that packs cross full:
 *
 *   | the tile's scales, padded to whole packs | its codes |
 *
 * A rank that has run out of tokens sends zeros, since every round receives from every rank. */
#ifndef SL_COLLECTIVES_SEQUENCE_PARALLEL_H
#define SL_COLLECTIVES_SEQUENCE_PARALLEL_H

#include "norm.h"

/* Ends a round of a tile, and opens a further one on its slot, which gathers `bytes` bytes. */
SL_DEVICE void sl_impl_open_gather(sl_tile *tile, sl_u32 bytes) {
  sl_impl_reset_pieces(tile);
  sl_ptx_fence_acq_rel_gpu(); /* as in sl_tile_next, and as sl_impl_advance_row asks */
  sl_ptx_block_sync();
  tile->impl.form = SL_FORM_GATHER;
  tile->impl.type = SL_BYTES;
  tile->impl.skipped = 1; /* so it has no header, and does not claim the slot again */
  sl_impl_open_tile(tile, tile->impl.slot, tile->impl.number);
  tile->impl.left = bytes;
}

/* Stores pack number `column` of the scales of a tile that starts at value number `start`, and has
 * `values`. Only with SL_FP8_UE8M0 can a tile end inside a word that the next one shares. */
SL_DEVICE void sl_impl_store_tile_scales(const sl_impl_coded *to, sl_u32 start, sl_u32 values,
                                         sl_u32 column, sl_pack scales) {
  sl_u32 group = sl_impl_format_group(to->format);
  SL_UNROLL for (sl_u32 w = 0; w < 4; w++) {
    if (to->format == SL_FP8_UE8M0) {
      if (w * group < values) sl_impl_store_scale(to, start / group + w, scales.word[0] >> 8 * w);
    } else if (4 * column + w < sl_scale_words(to->format, values)) {
      *sl_impl_scale_word(to, sl_scale_words(to->format, start) + 4 * column + w) =
          sl_ptx_float(scales.word[w]);
    }
  }
}

SL_DEVICE sl_impl_reason sl_impl_check_sequence_parallel(const sl_channel *channel, sl_norm norm,
                                                         sl_norm_options options, sl_type type,
                                                         sl_wire wire, sl_u32 parts,
                                                         sl_u32 blocks) {
  if (!sl_impl_polls_directly(channel->ranks)) return SL_IMPL_NORM_TOO_MANY_RANKS;
  if (norm.codes == 0) return SL_IMPL_NORM_NEEDS_CODES;
  if (options.format == SL_NVFP4 && wire == SL_SENTINEL) return SL_IMPL_NVFP4_NEEDS_LL;
  return sl_impl_check_norm(channel, norm, options, type, SL_FORM_ONE_SHOT, parts, blocks);
}

/* sl_all_reduce_norm_with, to the bit, for ranks that each keep the residual of their own tokens.
 * With n = norm.tokens / ranks, rounded up, rank r owns the n tokens from r * n on, or those of
 * them that exist. norm.residual, norm.residual_out and norm.out have only these rows. in,
 * norm.codes and norm.scales have every token's, and a dropped rank's codes and scales are zeros.
 * Ranks must agree on the format and the scaling, and have the same calibrated or global scale. A
 * tile that has a fault is not written. It takes up to 8 ranks, and SL_NVFP4 needs SL_LL. Plan it
 * as SL_FORM_SCATTER, for the bytes of n rows.
 * Constant: options but for global_scale, type, wire. */
SL_DEVICE sl_status sl_sequence_parallel_norm(sl_channel channel, sl_filter filter, const void *in,
                                              sl_norm norm, sl_norm_options options, sl_type type,
                                              sl_wire wire) {
  SL_PTX_SHARED sl_pack staged[SL_IMPL_TILE_THREADS / 4];
  sl_ptx_position_x here = sl_ptx_get_position_x();
  sl_u32 packs = (sl_u32)sl_packs(norm.hidden, type), width = 1U << channel.impl.tiling.shift;
  sl_u32 parts = packs <= width ? 1 : ((packs - 1) >> channel.impl.tiling.shift) + 1,
         blocks = sl_ptx_min_u32(here.blocks, channel.tiles);
  sl_u32 size = width * (sl_u32)sl_elements(type);
  sl_u32 share =
      norm.tokens == 0 ? 0 : (norm.tokens - 1) / sl_ptx_max_u32((sl_u32)channel.ranks, 1) + 1;

  sl_call call = sl_describe("sequence norm", (sl_u64)share * parts * size, type, filter);
  sl_tile tile = sl_impl_start_tiles(
      channel, call, SL_FORM_SCATTER, wire,
      sl_impl_tile_request(type, SL_SUM, SL_FORM_SCATTER, wire) | sl_impl_filter_flags(filter),
      sl_impl_check_sequence_parallel(&channel, norm, options, type, wire, parts, blocks));
  sl_u32 own_row = here.block / parts, part = here.block - own_row * parts;
  if (!tile.open || (own_row + 1) * parts > blocks) return tile.status;
  sl_u32 coding =
      norm.scaling == SL_PER_GROUP ? (sl_u32)options.format : 4 + (norm.scaling == SL_PER_TENSOR);
  call.count = (sl_u64)norm.tokens * norm.hidden;
  call.impl.hidden = norm.hidden;
  call.impl.settings = coding << SL_IMPL_FORMAT_SHIFT;
  sl_tile_agree(&tile, call);
  tile.impl.last_reader |= part + 1 == parts && (own_row + 2) * parts > blocks;
  tile.impl.joins = 1;

  sl_u32 start = part * size, index = part * width + here.thread, column = sl_impl_column(&tile);
  sl_u32 values = sl_ptx_min_u32(norm.hidden - start, size);
  sl_u32 scale_packs =
      norm.scaling == SL_PER_TENSOR ? 0 : (sl_scale_words(options.format, values) + 3) / 4;
  sl_u32 bytes = scale_packs * SL_PACK_BYTES + sl_impl_code_bytes(options.format, values);
  sl_impl_row row = sl_impl_open_row(&channel, here.block - part, index, packs);
  /* In shared memory the tile is a matrix of one row. */
  sl_impl_coded stage = {(char *)(staged + scale_packs),
                         (float *)staged,
                         options.format,
                         SL_SCALES_ROW_MAJOR,
                         1,
                         values,
                         0,
                         here.thread};
  SL_IMPL_NO_UNROLL for (;;) {
    /* This thread sends part of its peer's token, and gets part of the same. */
    sl_u64 token = (sl_u64)tile.peer * share + own_row;
    sl_bool empty = own_row == share, exists = !empty && token < norm.tokens;
    sl_bool owns = !empty && (sl_u64)tile.rank * share + own_row < norm.tokens;
    const char *from =
        (const char *)in + ((token * norm.hidden + start) << sl_impl_type_shift(type));
    sl_impl_place_tile(&tile, 0, empty ? 0 : values);
    sl_pack term =
        sl_impl_read_run(from + column * SL_PACK_BYTES, SL_PACK_BYTES,
                         sl_impl_bytes_from(&tile, exists, column * SL_PACK_BYTES), type);
    sl_tile_send(&tile, term);
    ((sl_u32 *)staged)[here.thread] = 0;
    sl_impl_norm_pack mine = sl_impl_prepare_norm(&tile, norm, options, own_row, index, owns);
    sl_pack piece = sl_tile_reduce(&tile, filter, SL_SUM);
    /* A weight that is not finite would turn the zeros past the row's end into NaN. */
    if (filter.weights != 0) piece = sl_select(piece, sl_pack_zero(), type, tile.inside);
    sl_pack sum = sl_impl_join_pieces(&tile, piece);
    if (owns && here.thread < width && row.warp < row.warps && tile.status == SL_OK)
      sl_impl_finish_norm(&tile, &row, norm, &mine, &stage, sum);

    sl_impl_open_gather(&tile, empty ? 0 : bytes);
    sl_pack word = {{((const sl_u32 *)staged)[here.thread], 0, 0, 0}};
    sl_tile_send(&tile, word);
    sl_tile_wait(&tile);
    sl_pack got = sl_tile_relay(&tile, word);
    sl_impl_coded to = sl_impl_coded_of(norm, options, (sl_u32)token, 0);
    if (exists && tile.status == SL_OK) {
      if (column >= scale_packs) {
        char *at = sl_impl_row_codes(&to) + sl_impl_code_bytes(options.format, start);
        sl_impl_write_run(at + (column - scale_packs) * SL_PACK_BYTES, SL_PACK_BYTES,
                          sl_impl_bytes_from(&tile, 1, column * SL_PACK_BYTES), SL_BYTES, got);
      } else if (norm.scaling == SL_PER_GROUP) {
        sl_impl_store_tile_scales(&to, start, values, column, got);
      } else if (part == 0) {
        norm.scales[token] = sl_ptx_float(got.word[0]);
      }
    }

    tile.impl.slots = channel.tiles / parts * parts;
    tile.impl.blocks = blocks / parts * parts;
    sl_tile_next(&tile);
    if (!tile.open) break;
    tile.impl.form = SL_FORM_SCATTER;
    tile.impl.type = type;
    own_row = tile.impl.number / parts;
  }
  return tile.status;
}

#endif
