/* The ingress router on tiles: route.h's output and telemetry, on the fast path.
 *
 *   __global__ void route(sl_channel channel, sl_router router, float *grads, sl_u64 count) {
 *     sl_route_tiled(channel, router, grads, grads, count, SL_F32, SL_FORM_TWO_SHOT, SL_SENTINEL);
 *   }
 *
 * In two-shot the telemetry takes no hop of its own. A block counts its rank's bad values, and
 * sends that number to every rank beside the first hop. What only a root can tell, that an element
 * was dropped from every rank, goes back in that element's place. */
#ifndef SL_ROUTER_TILED_H
#define SL_ROUTER_TILED_H

#include "../channel/tile_exchange.h"
#include "accumulate.h"

/* Where a source's count of bad values arrives, in any rank's copy. */
SL_DEVICE sl_u64 sl_impl_count_at(const sl_tile *tile, int source) {
  sl_u32 stage = tile->impl.slot * 2 + tile->impl.epoch % 2;
  return tile->impl.channel.impl.tile_words_at +
         4 * ((sl_u64)stage * (sl_u32)tile->ranks + (sl_u32)source);
}

/* Thread r sends rank r the block's count. It takes a barrier for each bit of a thread's count. */
SL_DEVICE void sl_impl_send_count(const sl_tile *tile, sl_router router) {
  sl_type type = tile->impl.type;
  sl_u32 mine =
             (sl_u32)sl_impl_count_bad(tile->impl.kept, router, sl_impl_result_mask(tile, 1), type),
         count = 0;
  SL_UNROLL for (sl_u32 bit = 1; bit <= SL_MAX_ELEMENTS; bit *= 2) {
    if (bit <= (sl_u32)sl_elements(type)) count += bit * sl_ptx_block_count((mine & bit) != 0);
  }
  const sl_impl_peers *peers = &tile->impl.channel.impl.peers;
  int peer = (int)sl_impl_tile_thread();
  if (tile->status == SL_OK && sl_impl_tile_is_live(tile, peer))
    sl_ptx_st_relaxed_sys_if(
        1,
        sl_impl_send_address(peers, peers->slots.base + sl_impl_count_at(tile, tile->rank), peer),
        4, count);
}

/* Thread r adds rank r's count to the telemetry. */
SL_DEVICE void sl_impl_receive_count(sl_tile *tile, sl_router router, sl_ranks clean_sources) {
  int source = (int)sl_impl_tile_thread();
  if (tile->status != SL_OK || !sl_impl_tile_is_live(tile, source)) return;
  sl_u32 *at = (sl_u32 *)(tile->impl.channel.impl.peers.inbox + sl_impl_count_at(tile, source)),
         bad = 0;
  for (sl_impl_wait wait = sl_impl_no_wait();
       (bad = sl_ptx_ld_relaxed_sys(at)) == SL_IMPL_SENTINEL;) {
    if (sl_impl_tile_gives_up(tile, &wait, source, 1, 0)) return;
  }
  sl_ptx_st_relaxed_sys_if(1, at, 4, SL_IMPL_SENTINEL);
  sl_impl_add_to_counter(&router.telemetry->bad_per_rank[source], bad);
  if (router.policy != SL_DROP_ELEMENT)
    sl_impl_add_to_counter(&router.telemetry->dropped, sl_ranks_has(clean_sources, source)
                                                           ? bad
                                                           : sl_impl_round_elements(tile));
}

/* Every element an infinity. */
SL_DEVICE sl_pack sl_impl_infinities(sl_bool negative, sl_type type) {
  return sl_narrow(sl_impl_splat(sl_ptx_float(negative ? 0xFF800000U : 0x7F800000U), 0), type);
}

/* A root's result, with +Inf where it overflowed and -Inf where the element was dropped. */
SL_DEVICE sl_pack sl_impl_mark_dropped(sl_pack result, sl_mask dropped, sl_type type) {
  result = sl_select(result, sl_impl_infinities(0, type), type, sl_finite(result, type));
  return sl_select(sl_impl_infinities(1, type), result, type, dropped);
}

SL_DEVICE sl_mask sl_impl_marked_dropped(sl_pack result, sl_type type) {
  sl_acc wide = sl_widen(result, type);
  sl_mask marked;
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) marked.keep[e] =
      sl_ptx_bits(wide.value[e]) == 0xFF800000U;
  return marked;
}

/* Checks and sums this thread's piece. */
SL_DEVICE sl_pack sl_impl_route_piece(sl_tile *tile, sl_router router, sl_ranks clean_sources,
                                      sl_impl_weights weight) {
  sl_type type = tile->impl.type;
  sl_bool rooted = tile->impl.form == SL_FORM_TWO_SHOT;
  sl_impl_partial_sum found = sl_impl_empty_sum();
  SL_IMPL_NO_UNROLL for (int first = 0; first < tile->ranks; first += SL_BATCH) {
    sl_batch got = sl_tile_receive(tile, first);
    sl_u32 summed = sl_impl_summed(tile, first, router.weights == 0 && !router.mean);
    sl_impl_advance_weights(&weight, router.weights, first);
    sl_impl_accumulate_batch(&found, &got, first, summed, clean_sources, weight, router, !rooted,
                             sl_mask_if(1), type);
    found.sum = sl_impl_only_piece_of(found.sum, type);
    found.weight_kept = sl_impl_only_piece_of(found.weight_kept, type);
  }
  sl_pack piece = sl_impl_finalize(&found, router, type);
  if (router.telemetry == 0) return piece;
  if (!rooted) sl_impl_add_to_counter(&router.telemetry->dropped, (sl_u64)found.dropped);
  return rooted && router.policy == SL_DROP_ELEMENT
             ? sl_impl_mark_dropped(piece, found.any_bad, type)
             : piece;
}

SL_DEVICE sl_u32 sl_impl_tile_routing(sl_type type, sl_form form, sl_wire wire) {
  return sl_impl_tile_request(type, SL_SUM, form, wire) | SL_IMPL_ROUTES;
}

/* After sl_tile_send, in one-shot or two-shot: waits, routes, and returns what sl_tile_relay would.
 * It is finite, and zero after a fault. Every thread calls it, and the telemetry needs no more.
 * Constant: router.policy and router.mean, if the kernel sets them. */
SL_DEVICE sl_pack sl_tile_route(sl_tile *tile, sl_router router) {
  sl_type type = tile->impl.type;
  sl_telemetry *telemetry = router.telemetry;
  sl_bool shares = telemetry != 0 && tile->impl.form == SL_FORM_TWO_SHOT && tile->impl.left != 0;
  sl_impl_tile_check_supported(tile, sl_impl_tile_routing(type, tile->impl.form, tile->impl.wire),
                               tile->impl.form == sl_impl_either_shot(tile->impl.form));
  sl_impl_reason mistake = sl_impl_check_router(router);
  if (mistake != SL_IMPL_NO_FAULT) sl_impl_tile_fault(tile, mistake);
  if (telemetry != 0 && (tile->impl.number | tile->impl.skipped | sl_impl_tile_thread()) == 0)
    sl_impl_add_to_counter(
        &telemetry->values,
        tile->status == SL_OK ? tile->impl.count * (sl_u64)sl_impl_tile_members(tile) : 0);
  sl_ranks clean_sources = sl_impl_clean_sources(router, tile->impl.channel.impl.live);
  sl_impl_weights weight = sl_impl_fetch_weights(tile, router.weights);
  if (shares) sl_impl_send_count(tile, router);

  sl_pack result = sl_pack_zero();
  if (sl_impl_wait_to_sum(tile)) result = sl_impl_route_piece(tile, router, clean_sources, weight);
  sl_impl_pass_piece_on(tile, result);
  if (shares) sl_impl_receive_count(tile, router, clean_sources); /* while the result crosses */
  result = sl_impl_await_result(tile, result);

  sl_mask finite = sl_finite(result, type);
  if (telemetry != 0) {
    sl_mask lost = sl_and(tile->inside, sl_not(finite));
    if (shares && router.policy == SL_DROP_ELEMENT) {
      sl_mask dropped = sl_and(lost, sl_impl_marked_dropped(result, type));
      int terms = sl_count(dropped, type) * sl_impl_tile_members(tile);
      sl_impl_add_to_counter(&telemetry->dropped, (sl_u64)terms);
      lost = sl_and(lost, sl_not(dropped));
    }
    sl_impl_add_to_counter(&telemetry->overflowed, (sl_u64)sl_count(lost, type));
    if (tile->status != SL_OK) { /* a thread with no result may still have waited for a count */
      int results = sl_count(sl_impl_result_mask(tile, 1), type);
      results += results == 0 && (shares || tile->impl.count == 0) &&
                 (int)sl_impl_tile_thread() < tile->ranks;
      sl_impl_add_to_counter(&telemetry->faulted, (sl_u64)results);
    }
  }
  return sl_select(result, sl_pack_zero(), type, sl_and(finite, sl_mask_if(tile->status == SL_OK)));
}

/* sl_route, in the launch that sl_make_plan gives; collectives/tiled.h has the rules. form is
 * SL_FORM_ONE_SHOT or SL_FORM_TWO_SHOT. A result that has a fault becomes zero, and a call that
 * is refused leaves out alone.
 * Constant: type, form, wire. */
SL_DEVICE sl_status sl_route_tiled(sl_channel channel, sl_router router, const void *in, void *out,
                                   sl_u64 count, sl_type type, sl_form form, sl_wire wire) {
  sl_impl_reason reason = sl_impl_check_router(router);
  sl_tile tile =
      sl_impl_start_tiles(channel,
                          sl_describe_route("router", count, type, router,
                                            form == SL_FORM_TWO_SHOT ? SL_TWO_SHOT : SL_ONE_SHOT),
                          sl_impl_either_shot(form), wire, sl_impl_tile_routing(type, form, wire),
                          reason == SL_IMPL_NO_FAULT ? sl_impl_check_shot(form) : reason);
  if (!tile.open) return sl_impl_count_refusal(tile.status, router, count);
  SL_IMPL_NO_UNROLL for (; tile.open; sl_tile_next(&tile)) {
    sl_tile_send(&tile, sl_tile_load(&tile, in));
    sl_pack result = sl_tile_route(&tile, router);
    sl_impl_tile_write(&tile, 1, out, result);
  }
  return tile.status;
}

#endif
