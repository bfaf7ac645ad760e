/* Sending tokens that the kernel quantises. A row crosses as its codes and then its words of
 * scales, except that SL_FP8_UE8M0 takes a word for each scale, which the receiver packs. */
#ifndef SL_MOE_QUANTIZED_H
#define SL_MOE_QUANTIZED_H

#include "../fuse/formats.h"
#include "send.h"

/* The receiver waits for whole packs, so the last thread fills up the codes and the scales. Both
 * ends are in bytes from the start of the row. */
SL_DEVICE void sl_impl_moe_pad_row(const sl_moe_call *call, const sl_moe_route *route,
                                   sl_u32 codes_end, sl_u32 scales_end) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 end = moe->impl.wire_packs * SL_PACK_BYTES;
  SL_IMPL_NO_UNROLL for (sl_u32 at = codes_end; at < end; at += 4) {
    if (at == moe->received.row_bytes) at = scales_end;
    if (at < end) sl_impl_moe_scatter(call, route, at, sl_pack_zero(), 1);
  }
}

/* Sends the codes of pack number index, and with the first pack of every `span` values their word
 * of scales.
 * Constant: span, type, format. */
SL_DEVICE void sl_impl_moe_send_codes(sl_moe_call *call, const sl_moe_route *route, sl_u32 index,
                                      sl_quantized q, sl_u32 span, sl_type type, sl_format format) {
  const sl_moe *moe = &call->impl.moe;
  sl_bool fits = moe->impl.payload == (sl_u32)SL_IMPL_MOE_QUANTIZED + (sl_u32)format;
  if (!sl_impl_moe_may_send(call, route, index, fits && type == moe->type)) return;
  sl_u32 values = (sl_u32)sl_elements(type), bytes = format == SL_NVFP4 ? values / 2 : values;
  sl_pack codes = {{q.word[0], q.word[1], 0, 0}}, scales = {{q.scale, 0, 0, 0}};
  if (format != SL_NVFP4) {
    sl_impl_moe_scatter(call, route, index * bytes, codes, sl_elements(type) / 4);
  } else if (index * bytes % 4 == 0) {
    sl_impl_moe_scatter_exact(call, route, index * bytes, codes, 1);
  }
  sl_impl_moe_send_entries(call, route, index);

  sl_u32 scale_at = moe->received.row_bytes + index * values / span * 4;
  if (index * values % span == 0) sl_impl_moe_scatter(call, route, scale_at, scales, 1);
  if (index == moe->packs - 1) sl_impl_moe_pad_row(call, route, (index + 1) * bytes, scale_at + 4);
}

/* sl_moe_send for a buffer with config.fp8: codes stand for pack number index of a row of type,
 * which must be the buffer's. scale is that of the pack's group of 128 values; the one that comes
 * with the group's first pack is sent.
 * Constant: type. */
SL_DEVICE void sl_moe_send_fp8(sl_moe_call *call, const sl_moe_route *route, sl_u32 index,
                               sl_e4m3 codes, float scale, sl_type type) {
  sl_quantized q = {{codes.word[0], codes.word[1]}, sl_ptx_bits(scale)};
  sl_impl_moe_send_codes(call, route, index, q, SL_E4M3_GROUP, type, SL_FP8_F32);
}

/* sl_moe_send for what sl_quantize gives, in the buffer's type and format. The threads that hold
 * 128 values are neighbours in a warp that start at a multiple of their number, and call together.
 * Constant: type, format. */
SL_DEVICE void sl_moe_send_quantized(sl_moe_call *call, const sl_moe_route *route, sl_u32 index,
                                     sl_quantized q, sl_type type, sl_format format) {
  sl_u32 span = sl_impl_format_group(format), team = SL_E4M3_GROUP / (sl_u32)sl_elements(type);
  sl_u32 members = sl_impl_first_lanes(team) << (sl_ptx_laneid() & (0 - team));
  if (span < SL_E4M3_GROUP) { /* the first thread of four groups gathers their bytes */
    sl_u32 width = span / (sl_u32)sl_elements(type);
    q.scale |= sl_ptx_shuffle_xor(members, q.scale, width) << 8;
    q.scale |= sl_ptx_shuffle_xor(members, q.scale, 2 * width) << 16;
    span *= 4;
  }
  if (format == SL_NVFP4 && type == SL_F32) /* and the first of two their half words */
    q.word[0] |= sl_ptx_shuffle_xor(members, q.word[0], 1) << 16;
  sl_impl_moe_send_codes(call, route, index, q, span, type, format);
}

#endif
