/* All-reduce, reduce-scatter and all-gather on tiles: the fast path, for any number of ranks.
 *
 *   __global__ void all_reduce(sl_channel channel, float *data, sl_u64 count) {
 *     sl_all_reduce_tiled(channel, sl_keep_all(), data, data, count, SL_F32, SL_SUM,
 *                         SL_FORM_TWO_SHOT, SL_SENTINEL);
 *   }
 *
 * Each has the arguments and gives the bits of its namesake in reduce.h or transfer.h, and is
 * called as that is, but in the launch that sl_make_plan gives. Another block shape is a fault
 * whose message says so. They have block-wide barriers. What has a fault is not written.
 *
 * Constant: type, op, form, wire. */
#ifndef SL_COLLECTIVES_TILED_H
#define SL_COLLECTIVES_TILED_H

#include "../channel/tile_exchange.h"

SL_DEVICE sl_status sl_impl_reduce_tiles(sl_channel channel, sl_filter filter, const void *in,
                                         void *out, sl_u64 count, sl_type type, sl_op op,
                                         sl_form form, sl_wire wire, sl_impl_reason reason) {
  sl_u32 request = sl_impl_tile_request(type, op, form, wire) | sl_impl_filter_flags(filter);
  sl_call call = form == SL_FORM_SCATTER ? sl_describe("reduce-scatter", count, type, filter)
                                         : sl_describe("all-reduce", count, type, filter);
  call.op = op;
  sl_tile tile = sl_impl_start_tiles(channel, call, form, wire, request, reason);
  SL_IMPL_NO_UNROLL for (; tile.open; sl_tile_next(&tile)) {
    sl_tile_send(&tile, sl_tile_load(&tile, in));
    sl_pack result = sl_tile_reduce(&tile, filter, op);
    sl_tile_store(&tile, out, result);
  }
  return tile.status;
}

/* sl_all_reduce on tiles. form is SL_FORM_ONE_SHOT or SL_FORM_TWO_SHOT. */
SL_DEVICE sl_status sl_all_reduce_tiled(sl_channel channel, sl_filter filter, const void *in,
                                        void *out, sl_u64 count, sl_type type, sl_op op,
                                        sl_form form, sl_wire wire) {
  return sl_impl_reduce_tiles(channel, filter, in, out, count, type, op, sl_impl_either_shot(form),
                              wire, sl_impl_check_shot(form));
}

/* sl_reduce_scatter on tiles, planned with SL_FORM_SCATTER. */
SL_DEVICE sl_status sl_reduce_scatter_tiled(sl_channel channel, sl_filter filter, const void *in,
                                            void *out, sl_u64 count, sl_type type, sl_op op,
                                            sl_wire wire) {
  return sl_impl_reduce_tiles(channel, filter, in, out, count, type, op, SL_FORM_SCATTER, wire,
                              SL_IMPL_NO_FAULT);
}

/* sl_all_gather on tiles, planned with SL_FORM_GATHER. */
SL_DEVICE sl_status sl_all_gather_tiled(sl_channel channel, sl_filter filter, const void *in,
                                        void *out, sl_u64 count, sl_type type, sl_wire wire) {
  sl_u32 request = sl_impl_transfer(filter, type, SL_ONE_SHOT, wire);
  sl_tile tile = sl_impl_start_tiles(channel, sl_describe("all-gather", count, type, filter),
                                     SL_FORM_GATHER, wire, request, SL_IMPL_NO_FAULT);
  float weight = sl_impl_own_weight(filter, channel.rank);
  SL_IMPL_NO_UNROLL for (; tile.open; sl_tile_next(&tile)) {
    sl_tile_send(&tile,
                 sl_impl_filtered(sl_tile_load(&tile, in), filter, channel.rank, weight, type));
    sl_tile_wait(&tile);
    sl_pack result = sl_tile_relay(&tile, sl_pack_zero());
    sl_tile_store(&tile, out, result);
  }
  return tile.status;
}

#endif
