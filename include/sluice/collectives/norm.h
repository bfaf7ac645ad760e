/* All-reduce, residual add, RMSNorm and quantisation in one call, on tiles.
 *
 *   __global__ void layer(sl_channel channel, const void *in, sl_norm norm) {
 *     sl_all_reduce_norm(sl_with_ranks(channel, 8), sl_keep_all(), in, norm, SL_BF16,
 *                        SL_FORM_ONE_SHOT, SL_SENTINEL);
 *   }
 *
 * Each step rounds as it would unfused, and a row's squares are added in sl_row_squares' order. So
 * the bits are those of sl_all_reduce, sl_add_residual, sl_row_squares, sl_normalize and
 * sl_e4m3_quantize_row, for any number of tokens, any grid and either form.
 *
 * A row is cut into tiles, and neighbouring blocks take one each, so that even a single token is
 * polled by many multiprocessors. Their warps then reduce through this GPU's memory: each stores
 * the squares of its 32 packs in a word of its own, and polls the words of the whole row.
 *
 * Those words are triple-buffered. The row's first warp clears a stage once it has seen every word
 * of the next, which proves that all have read it. The others write it again only after they have
 * seen that warp's word of the stage after that. */
#ifndef SL_COLLECTIVES_NORM_H
#define SL_COLLECTIVES_NORM_H

#include "../channel/tile_exchange.h"
#include "../fuse/formats.h"
#include "../fuse/norm.h"

/* One thread's place in its row. */
typedef struct sl_impl_row {
  char *words;  /* its lane's four, in stage 0 */
  sl_u32 stage; /* in bytes */
  sl_u32 warp, warps;
} sl_impl_row;

SL_DEVICE sl_u32 sl_impl_row_lane(void) { return sl_impl_tile_thread() % SL_IMPL_WARP; }

SL_DEVICE sl_u32 *sl_impl_next_stage_at(const sl_impl_row *row) {
  return (sl_u32 *)(row->words - sl_impl_row_lane() * SL_PACK_BYTES + 3 * SL_IMPL_ROW_STAGE_BYTES);
}

/* Gives a whole warp one status. */
SL_DEVICE sl_bool sl_impl_warp_is_ok(sl_tile *tile) {
  if (sl_ptx_ballot(SL_IMPL_WHOLE_WARP, tile->status != SL_OK) == 0) return 1;
  tile->status = (sl_status)sl_ptx_warp_max((sl_u32)tile->status);
  return 0;
}

/* The sum or the maximum, over a row's threads, of a value that is not negative. A word crosses
 * with its sign bit set, so that 0 means that it has not come. Returns false, in the whole warp,
 * after a fault. */
SL_DEVICE sl_bool sl_impl_fold_row(sl_tile *tile, sl_impl_row *row, float *value,
                                   sl_impl_fold fold) {
  sl_u32 lane = sl_impl_row_lane();
  char *words = row->words + row->stage;
  sl_u32 mine = sl_ptx_bits(sl_impl_fold_team(*value, SL_IMPL_WARP, fold)) | SL_PTX_SIGN_BIT;
  sl_ptx_st_relaxed_sys_if(lane == row->warp % SL_IMPL_WARP, words + row->warp / SL_IMPL_WARP * 4,
                           4, mine);

  sl_pack got;
  for (sl_impl_wait wait = sl_impl_no_wait();;) {
    got = sl_ptx_ld_relaxed_sys_4x32_if(1, words, sl_pack_zero());
    sl_u32 come = 0;
    SL_UNROLL for (int w = 0; w < 4; w++) come += got.word[w] >> 31;
    if (sl_ptx_ballot(SL_IMPL_WHOLE_WARP, come * SL_IMPL_WARP + lane < row->warps) == 0) break;
    if (!sl_impl_check_is_due(&wait)) continue;

    /* A block that has a fault stores no word. */
    tile->status = sl_impl_first_fault(&tile->impl.channel.impl.faults);
    sl_status reason = sl_impl_check_wait(&tile->impl.channel.impl.faults, &wait, 1, SL_OK);
    if (tile->status == SL_OK && reason != SL_OK) sl_impl_tile_fault(tile, (sl_impl_reason)reason);
    if (!sl_impl_warp_is_ok(tile)) return 0;
  }

  sl_u64 total = sl_ptx_bits(sl_ptx_abs_f32(sl_ptx_float(got.word[0])));
  SL_UNROLL for (int w = 1; w < 4; w++) {
    total = sl_impl_fold_pair(total, sl_ptx_bits(sl_ptx_abs_f32(sl_ptx_float(got.word[w]))), fold);
  }
  *value = sl_impl_fold_team(sl_ptx_float((sl_u32)total), SL_IMPL_WARP, fold);
  return 1;
}

/* After a fold: clears the stage before, and moves on to the next. A fence must come before the
 * next fold, and pairs with the other warps' polls of that: the clearing lands first. */
SL_DEVICE void sl_impl_advance_row(sl_impl_row *row) {
  sl_u32 step = SL_IMPL_ROW_STAGE_BYTES, before = row->stage == 0 ? 2 * step : row->stage - step;
  row->stage = 3 * step - row->stage - before;
  if (row->warp != 0) return;
  sl_ptx_st_relaxed_sys_4x32_if(1, row->words + before, sl_pack_zero());
  sl_ptx_st_relaxed_sys_if(sl_impl_row_lane() == 0, sl_impl_next_stage_at(row), 4, row->stage);
}

/* In one-shot: hands the block's pieces to its first threads, as packs. */
SL_DEVICE sl_pack sl_impl_join_pieces(sl_tile *tile, sl_pack piece) {
  SL_PTX_SHARED sl_pack packs[SL_IMPL_TILE_THREADS / 4];
  sl_u32 thread = sl_impl_tile_thread();
  ((sl_u32 *)packs)[thread] = piece.word[0];
  sl_impl_share_status(tile);
  return ((const sl_pack *)packs)[thread % (SL_IMPL_TILE_THREADS / 4)];
}

/* One thread's pack of a token. */
typedef struct sl_impl_norm_pack {
  int bytes; /* that lie in the row */
  char *out, *residual_out;
  sl_u32 whole; /* a bit for each of those two that takes one store */
  sl_pack residual;
  sl_acc gain;
  float scale; /* the calibrated or the global one */
} sl_impl_norm_pack;

/* The gain of pack number index, of which `bytes` bytes lie in the row. */
SL_DEVICE sl_acc sl_impl_read_gain(const char *row, sl_norm_options options, sl_u32 index,
                                   int bytes, sl_type type) {
  sl_acc gain;
  if (options.gain_is_f32 && type != SL_F32) {
    const char *at = row + index * 2 * SL_PACK_BYTES;
    sl_pack high = sl_impl_read_table(at + SL_PACK_BYTES, 2 * bytes - SL_PACK_BYTES, SL_F32);
    gain = sl_widen(sl_impl_read_table(at, 2 * bytes, SL_F32), SL_F32);
    SL_UNROLL for (int w = 0; w < 4; w++) gain.value[4 + w] = sl_ptx_float(high.word[w]);
  } else {
    gain = sl_widen(sl_impl_read_table(row + index * SL_PACK_BYTES, bytes, type), type);
  }
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    if (options.gain_plus_one) gain.value[e] = sl_ptx_add_rn(1.0f, gain.value[e]);
  }
  return gain;
}

/* Does, before the wait, all that needs no sum. */
SL_DEVICE sl_impl_norm_pack sl_impl_prepare_norm(const sl_tile *tile, sl_norm norm,
                                                 sl_norm_options options, sl_u32 token,
                                                 sl_u32 index, sl_bool exists) {
  sl_type type = tile->impl.type;
  sl_u64 offset = ((sl_u64)token * norm.hidden << sl_impl_type_shift(type)) + index * SL_PACK_BYTES;
  sl_impl_norm_pack mine;
  mine.bytes = sl_impl_bytes_from(tile, exists, sl_impl_tile_thread() * SL_PACK_BYTES);
  mine.residual = sl_impl_read_run((const char *)((sl_u64)norm.residual + offset), SL_PACK_BYTES,
                                   norm.residual != 0 ? mine.bytes : 0, type);
  mine.gain = sl_impl_read_gain((const char *)norm.gain, options, index, mine.bytes, type);
  sl_bool global = options.format == SL_NVFP4;
  mine.scale = sl_ptx_float(
      sl_ptx_ld_weak_generic_if(norm.codes != 0 && (global || norm.scaling == SL_PER_TENSOR),
                                global ? options.global_scale : norm.scales, 4, 0));
  mine.out = (char *)sl_ptx_pin_pointer((char *)norm.out + offset);
  mine.residual_out = (char *)sl_ptx_pin_pointer((char *)norm.residual_out + offset);
  sl_bool first = norm.out != 0 && sl_impl_is_one_access(mine.out, SL_PACK_BYTES, mine.bytes);
  sl_bool second =
      norm.residual_out != 0 && sl_impl_is_one_access(mine.residual_out, SL_PACK_BYTES, mine.bytes);
  mine.whole = sl_ptx_pin_u32((sl_u32)first | (sl_u32)second << 1);
  return mine;
}

/* A matrix of codes and its scales, in any memory, and one thread's pack in it. */
typedef struct sl_impl_coded {
  char *codes;
  float *scales;
  sl_format format;
  sl_scale_layout layout;
  sl_u32 rows, hidden;
  sl_u32 row, index;
} sl_impl_coded;

SL_DEVICE sl_impl_coded sl_impl_coded_of(sl_norm norm, sl_norm_options options, sl_u32 token,
                                         sl_u32 index) {
  sl_impl_coded coded = {(char *)norm.codes, norm.scales, options.format, options.scale_layout,
                         norm.tokens,        norm.hidden, token,          index};
  return coded;
}

SL_DEVICE sl_u32 sl_impl_code_bytes(sl_format format, sl_u32 values) {
  return format == SL_NVFP4 ? values / 2 : values;
}

SL_DEVICE char *sl_impl_row_codes(const sl_impl_coded *to) {
  return to->codes + (sl_u64)to->row * sl_impl_code_bytes(to->format, to->hidden);
}

SL_DEVICE float *sl_impl_scale_word(const sl_impl_coded *to, sl_u32 word) {
  return to->scales + sl_scale_index(to->layout, to->row, word, to->rows,
                                     sl_scale_words(to->format, to->hidden));
}

/* A row's last scale also clears the rest of its word, where a GEMM would multiply by a NaN. */
SL_DEVICE void sl_impl_store_scale(const sl_impl_coded *to, sl_u32 group, sl_u32 scale) {
  if (to->format == SL_FP8_F32) {
    *sl_impl_scale_word(to, group) = sl_ptx_float(scale);
    return;
  }
  unsigned char *word = (unsigned char *)sl_impl_scale_word(to, group / 4);
  word[group % 4] = (unsigned char)scale;
  if ((group + 1) * sl_impl_format_group(to->format) < to->hidden) return;
  SL_UNROLL for (sl_u32 b = 1; b < 4; b++) {
    if (b > group % 4) word[b] = 0;
  }
}

SL_DEVICE void sl_impl_store_codes(const sl_impl_coded *to, sl_type type, sl_quantized q) {
  sl_e4m3 codes = {{q.word[0], q.word[1]}};
  char *row = sl_impl_row_codes(to);
  sl_u32 bytes = sl_impl_code_bytes(to->format, to->hidden);
  if (to->format != SL_NVFP4 || type != SL_F32) {
    /* Eight e2m1 codes take the bytes of the four e4m3 codes that an f32 pack has. */
    sl_e4m3_store(row, to->index, bytes, to->format == SL_NVFP4 ? SL_F32 : type, codes);
    return;
  }
  SL_UNROLL for (sl_u32 b = 0; b < 2; b++) {
    if (2 * to->index + b < bytes) row[2 * to->index + b] = (char)(q.word[0] >> 8 * b);
  }
}

SL_DEVICE void sl_impl_quantize_pack(sl_tile *tile, sl_impl_row *row, sl_scaling scaling,
                                     const sl_impl_norm_pack *mine, const sl_impl_coded *to,
                                     sl_pack out) {
  sl_type type = tile->impl.type;
  sl_acc values = sl_widen(out, type);
  sl_u32 span = sl_impl_format_group(to->format) / (sl_u32)sl_elements(type);
  if (to->format != SL_FP8_F32) {
    sl_quantized q = sl_quantize(values, type, to->format, mine->scale);
    if (to->index % span == 0 && mine->bytes > 0)
      sl_impl_store_scale(to, to->index / span, q.scale);
    sl_impl_store_codes(to, type, q);
    return;
  }

  /* The three scalings of fp32 scales share one division. */
  float scale = mine->scale, peak = sl_peak(values, type);
  if (scaling == SL_PER_GROUP) {
    scale = sl_e4m3_scale(sl_warp_max(peak, (int)span));
    if (to->index % span == 0 && mine->bytes > 0)
      sl_impl_store_scale(to, to->index / span, sl_ptx_bits(scale));
  } else if (scaling == SL_PER_TOKEN) {
    sl_ptx_fence_acq_rel_gpu(); /* as sl_impl_advance_row asks */
    if (!sl_impl_fold_row(tile, row, &peak, SL_IMPL_MAX_F32)) return;
    sl_impl_advance_row(row);
    scale = sl_e4m3_scale(peak);
    if (to->index == 0) to->scales[to->row] = scale;
  }
  sl_e4m3_store(sl_impl_row_codes(to), to->index, to->hidden, type,
                sl_e4m3_quantize(values, scale));
}

/* All that follows the sum, for a warp that has packs of the row. */
SL_DEVICE void sl_impl_finish_norm(sl_tile *tile, sl_impl_row *row, sl_norm norm,
                                   const sl_impl_norm_pack *mine, const sl_impl_coded *to,
                                   sl_pack sum) {
  sl_type type = tile->impl.type;
  sl_pack x = sl_impl_add_rounded(sum, mine->residual, type);
  float squares = sl_add_squares(0, x, type);
  if (!sl_impl_fold_row(tile, row, &squares, SL_IMPL_SUM_F32)) return;

  sl_pack out =
      sl_narrow(sl_impl_scale(sl_widen(x, type), sl_rms_factor(squares, norm.hidden, norm.epsilon),
                              mine->gain),
                type);
  sl_ptx_st_weak_pack_if(sl_ptx_bit(mine->whole, 0), mine->out, out);
  sl_ptx_st_weak_pack_if(sl_ptx_bit(mine->whole, 1), mine->residual_out, x);
  if (mine->whole != 3) {
    if (norm.out != 0 && (mine->whole & 1) == 0)
      sl_impl_write_parts(mine->out, SL_PACK_BYTES, mine->bytes, type, out);
    if (norm.residual_out != 0 && (mine->whole & 2) == 0)
      sl_impl_write_parts(mine->residual_out, SL_PACK_BYTES, mine->bytes, type, x);
  }
  sl_impl_advance_row(row);
  if (norm.codes != 0) sl_impl_quantize_pack(tile, row, norm.scaling, mine, to, out);
}

SL_DEVICE sl_impl_reason sl_impl_check_norm_options(sl_norm norm, sl_norm_options options) {
  if ((sl_u32)options.format > SL_NVFP4 || (sl_u32)options.scale_layout > SL_SCALES_SWIZZLED)
    return SL_IMPL_NORM_FORMAT;
  if (norm.codes == 0) return SL_IMPL_NO_FAULT;
  sl_bool plain = options.format == SL_FP8_F32 && options.scale_layout == SL_SCALES_ROW_MAJOR;
  if (!plain && norm.scaling != SL_PER_GROUP) return SL_IMPL_NORM_NEEDS_GROUPS;
  if (options.format == SL_NVFP4 && (options.global_scale == 0 || norm.hidden % 2 != 0))
    return SL_IMPL_NORM_NVFP4;
  return SL_IMPL_NO_FAULT;
}

/* parts is the tiles of a row, and blocks how many of the grid's have a slot. */
SL_DEVICE sl_impl_reason sl_impl_check_norm(const sl_channel *channel, sl_norm norm,
                                            sl_norm_options options, sl_type type, sl_form form,
                                            sl_u32 parts, sl_u32 blocks) {
  if (!sl_impl_is_short_float(type)) return SL_IMPL_NORM_FLOATS_ONLY;
  if (form != sl_impl_either_shot(form)) return SL_IMPL_WRONG_FORM;
  sl_bool scaled = norm.scales != 0 && (sl_u32)norm.scaling <= SL_PER_TENSOR;
  if (norm.hidden == 0 || norm.gain == 0 || (norm.codes != 0 && !scaled))
    return SL_IMPL_NORM_SETTINGS;
  sl_impl_reason reason = sl_impl_check_norm_options(norm, options);
  if (reason != SL_IMPL_NO_FAULT) return reason;
  if (sl_packs(norm.hidden, type) > SL_IMPL_MOST_ROW_PACKS) return SL_IMPL_NORM_ROW_TOO_LONG;
  if (form == SL_FORM_ONE_SHOT && !sl_impl_polls_directly(channel->ranks))
    return SL_IMPL_NORM_NEEDS_TWO_SHOT;
  return channel->tiles != 0 && blocks < parts ? SL_IMPL_NORM_NEEDS_WHOLE_ROW : SL_IMPL_NO_FAULT;
}

/* The place of pack number index in a row of `packs`, whose first tile is that of block `first`. */
SL_DEVICE sl_impl_row sl_impl_open_row(const sl_channel *channel, sl_u32 first, sl_u32 index,
                                       sl_u32 packs) {
  sl_impl_row row = {channel->impl.row_sums + (sl_u64)first * SL_IMPL_ROW_SUMS_BYTES +
                         sl_impl_row_lane() * SL_PACK_BYTES,
                     0, index / SL_IMPL_WARP, (packs - 1) / SL_IMPL_WARP + 1};
  row.stage = sl_ptx_ld_relaxed_sys(sl_impl_next_stage_at(&row));
  return row;
}

/* sl_all_reduce_norm in any block-scaled format and scale layout, and with any kind of gain. The
 * codes and scales are sl_quantize's of out. Ranks need not have the same options.
 * Constant: options but for global_scale, type, form, wire. */
SL_DEVICE sl_status sl_all_reduce_norm_with(sl_channel channel, sl_filter filter, const void *in,
                                            sl_norm norm, sl_norm_options options, sl_type type,
                                            sl_form form, sl_wire wire) {
  sl_ptx_position_x here = sl_ptx_get_position_x();
  sl_form shot = sl_impl_either_shot(form);
  sl_u32 elements = (sl_u32)sl_elements(type), packs = (sl_u32)sl_packs(norm.hidden, type);
  sl_u32 width = sl_impl_row_tile_packs(channel.impl.tiling, channel.ranks, shot);
  if (width == 0) width = SL_IMPL_WARP; /* one-shot above 8 ranks, which is refused below */
  sl_u32 parts = packs <= width ? 1 : (packs - 1) / width + 1,
         blocks = sl_ptx_min_u32(here.blocks, channel.tiles);
  sl_u32 request = sl_impl_tile_request(type, SL_SUM, shot, wire) | sl_impl_filter_flags(filter);

  /* The loop is over rows that are padded to whole tiles, with the slots and blocks of whole
   * rows. */
  sl_u64 padded = (sl_u64)norm.tokens * parts *
                  (sl_impl_tile_packs(channel.impl.tiling, channel.ranks, shot) * elements);
  sl_call call = sl_describe("all-reduce norm", padded, type, filter);
  sl_tile tile =
      sl_impl_start_tiles(channel, call, shot, wire, request,
                          sl_impl_check_norm(&channel, norm, options, type, form, parts, blocks));
  sl_u32 token = here.block / parts, part = here.block - token * parts;
  if (!tile.open || (token + 1) * parts > blocks) return tile.status;
  call.count = (sl_u64)norm.tokens * norm.hidden;
  call.impl.hidden = norm.hidden;
  sl_tile_agree(&tile, call);
  tile.impl.last_reader |= part + 1 == parts && (token + 2) * parts > blocks;
  tile.impl.joins = shot == SL_FORM_ONE_SHOT;

  sl_u32 start = part * width * elements, index = part * width + here.thread;
  sl_impl_row row = sl_impl_open_row(&channel, here.block - part, index, packs);
  int shift = sl_impl_type_shift(type);
  sl_pack sum = sl_pack_zero();
  SL_IMPL_NO_UNROLL for (;;) {
    sl_u64 row_at = (sl_u64)token * norm.hidden << shift;
    if (token == norm.tokens) row.warps = 0; /* the tile is empty */
    sl_impl_place_tile(&tile, 0,
                       row.warps == 0 ? 0 : sl_ptx_min_u32(norm.hidden - start, width * elements));
    sl_tile_send(&tile, sl_tile_load(&tile, (const char *)in + row_at + (start << shift)));
    sl_impl_norm_pack mine = sl_impl_prepare_norm(&tile, norm, options, token, index, 1);
    sl_impl_coded to = sl_impl_coded_of(norm, options, token, index);
    sl_pack result = sl_tile_reduce(&tile, filter, SL_SUM);
    /* A weight that is not finite would turn the zeros past the row's end into NaN. */
    if (filter.weights != 0) result = sl_select(result, sl_pack_zero(), type, tile.inside);
    if (shot == SL_FORM_ONE_SHOT) {
      sum = sl_impl_join_pieces(&tile, result);
    } else if (tile.impl.has_pack || tile.impl.skipped == 0) {
      sum = result;
    }
    sl_bool finishes = here.thread < width && row.warp < row.warps && !sl_impl_tile_repeats(&tile);
    if (finishes && (shot == SL_FORM_ONE_SHOT ? tile.status == SL_OK : sl_impl_warp_is_ok(&tile)))
      sl_impl_finish_norm(&tile, &row, norm, &mine, &to, sum);

    parts = sl_ptx_pin_u32(parts);
    tile.impl.slots = channel.tiles / parts * parts;
    tile.impl.blocks = blocks / parts * parts;
    sl_tile_next(&tile);
    if (!tile.open) break;
    sl_ptx_fence_acq_rel_gpu(); /* as sl_impl_advance_row asks */
    token = tile.impl.number / parts;
  }
  return tile.status;
}

/* Sums norm.tokens rows over the ranks as sl_all_reduce_tiled does, and is called as that is. Then
 * it adds the residual, normalises and quantises, and writes what `norm` asks for. out may be in. A
 * row that lacks a sum is not written at all. type is SL_F32, SL_F16 or SL_BF16.
 * Constant: type, form, wire. */
SL_DEVICE sl_status sl_all_reduce_norm(sl_channel channel, sl_filter filter, const void *in,
                                       sl_norm norm, sl_type type, sl_form form, sl_wire wire) {
  sl_norm_options plain = {SL_FP8_F32, SL_SCALES_ROW_MAJOR, 0, 0, 0};
  return sl_all_reduce_norm_with(channel, filter, in, norm, plain, type, form, wire);
}

#endif
