/* The ingress router: an all-reduce that keeps bad values out, with check, exchange and sum fused.
 *
 * In one-shot every rank sees every value and checks it alike, so the output and the telemetry
 * agree everywhere with no further exchange. In two-shot a pack's root checks it, and the telemetry
 * takes one more round. Both give the same bits, and the output is always finite.
 *
 *   __global__ void route(sl_channel channel, sl_router router, float *grads, sl_u64 count) {
 *     sl_route(channel, router, grads, grads, count, SL_F32, SL_ONE_SHOT, SL_SENTINEL);
 *   }
 *
 * SL_DROP_RANK and SL_DROP_ALL need the whole input checked first: call sl_route_scan in an earlier
 * kernel, or before sl_next_call. */
#ifndef SL_ROUTER_ROUTE_H
#define SL_ROUTER_ROUTE_H

#include "../channel/grid.h"
#include "../channel/sweep.h"
#include "../pack/buffer.h"
#include "accumulate.h"

SL_DEVICE sl_u32 sl_impl_routing(sl_type type, sl_algorithm algorithm, sl_wire wire) {
  return sl_impl_request(type, SL_SUM, algorithm, wire) | SL_IMPL_ROUTES;
}

/* Refuses, before a call reads or writes anything, what it cannot route. reason is the caller's own
 * for that, or none. */
SL_DEVICE sl_status sl_impl_check_route(const sl_channel *channel, sl_router router, sl_u64 count,
                                        sl_u32 request, sl_impl_reason reason) {
  if (!sl_impl_has_shape(channel, sl_impl_wire_of(request))) reason = SL_IMPL_WRONG_SHAPE;
  if (reason == SL_IMPL_NO_FAULT) reason = sl_impl_check_router(router);
  sl_status status = sl_impl_check_supported(channel, request);
  if (status == SL_OK) status = sl_impl_fail_channel(channel, reason);
  return sl_impl_count_refusal(status, router, count);
}

SL_DEVICE sl_impl_reason sl_impl_check_lanes(const sl_channel *channel) {
  return channel->lanes == 0 ? SL_IMPL_NO_LANES : SL_IMPL_NO_FAULT;
}

/* Receives and accumulates every rank's pack. */
SL_DEVICE sl_impl_partial_sum sl_impl_accumulate(sl_round *round, sl_router router, sl_mask inside,
                                                 sl_type type) {
  sl_ranks live = sl_live(round), clean_sources = sl_impl_clean_sources(router, &live);
  sl_impl_partial_sum found = sl_impl_empty_sum();
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_impl_weights weight =
        sl_impl_read_weights(router.weights, first, sl_impl_ranks_batch(live, first));
    sl_batch got = sl_receive(round, first);
    sl_impl_accumulate_batch(&found, &got, first, round->impl.present, clean_sources, weight,
                             router, !round->impl.relaying, inside, type);
  }
  return found;
}

/* The sum of what the policy lets in, with the count of what was dropped. */
SL_DEVICE sl_pack sl_impl_route_pack(sl_round *round, sl_router router, sl_mask inside,
                                     sl_type type) {
  sl_impl_partial_sum found = sl_impl_accumulate(round, router, inside, type);
  sl_pack result = sl_impl_finalize(&found, router, type);
  if (router.telemetry != 0) {
    sl_impl_add_to_counter(round->impl.relaying
                               ? &round->impl.channel.impl.faults.control->counts[0]
                               : &router.telemetry->dropped,
                           (sl_u64)found.dropped);
  }
  return result;
}

/* Counts what every rank can tell from a round's result, and makes that result finite. values is
 * how many were offered, if this round is the one to say so. */
SL_DEVICE sl_pack sl_impl_count_result(const sl_round *round, sl_router router, sl_pack result,
                                       sl_mask inside, sl_u64 values, sl_bool rooted,
                                       sl_type type) {
  sl_mask finite = sl_finite(result, type);
  sl_telemetry *telemetry = router.telemetry;
  if (telemetry != 0) {
    sl_u32 results = sl_ptx_max_u32((sl_u32)sl_count(inside, type), 1);
    sl_impl_add_to_counter(&telemetry->values, values);
    sl_impl_add_to_counter(&telemetry->overflowed,
                           (sl_u64)sl_count(sl_and(inside, sl_not(finite)), type));
    sl_impl_add_to_counter(&telemetry->faulted, round->status != SL_OK ? results : 0);
    if (rooted) {
      sl_impl_add_to_counter(&round->impl.channel.impl.faults.control->counts[1],
                             sl_impl_count_bad(round->impl.kept, router, inside, type));
    }
  }
  return sl_select(result, sl_pack_zero(), type, sl_and(inside, finite));
}

/* Receives the whole round through the router, and returns the result on every rank. Each rank has
 * sent pack number index of its count elements, by sl_broadcast or by sl_send_to_root; what lies
 * past count is ignored and comes back as +0. After a fault the result covers only the sources that
 * arrived, or with a root or a mismatch is zero. With a root, end the kernel with
 * sl_share_telemetry.
 * Constant: type, and router.policy and router.mean if the kernel sets them. */
SL_DEVICE sl_pack sl_receive_routed(sl_round *round, sl_router router, sl_u64 index, sl_u64 count,
                                    sl_type type) {
  sl_bool rooted = round->impl.relaying;
  sl_impl_require_supported(
      round, sl_impl_routing(type, rooted ? SL_TWO_SHOT : SL_ONE_SHOT, round->impl.wire));
  sl_impl_reason mistake = sl_impl_check_router(router);
  sl_impl_require(round, mistake == SL_IMPL_NO_FAULT, mistake);

  sl_u32 members = (sl_u32)sl_ranks_count(sl_live(round));
  sl_mask inside = sl_inside(index, count, type);
  sl_pack result = sl_pack_zero();
  round->impl.drained = 1;
  if (round->collects) result = sl_impl_route_pack(round, router, inside, type);
  result = sl_relay(round, result);
  sl_bool differ = round->impl.has_header && round->status == SL_MISMATCH;
  result = sl_select(sl_pack_zero(), result, SL_U32, sl_mask_if(differ));
  return sl_impl_count_result(round, router, result, inside,
                              count * members & sl_impl_ones_if(index == 0), rooted, type);
}

/* Takes this rank's share of the telemetry, in 31-bit pieces, which are never the sentinel. */
SL_DEVICE sl_pack sl_impl_take_counts(const sl_channel *channel) {
  sl_u64 dropped = sl_ptx_atom_exch_relaxed_gpu(&channel->impl.faults.control->counts[0], 0);
  sl_u64 bad = sl_ptx_atom_exch_relaxed_gpu(&channel->impl.faults.control->counts[1], 0);
  sl_pack mine = {{(sl_u32)dropped & 0x7FFFFFFFU, (sl_u32)(dropped >> 31),
                   (sl_u32)bad & 0x7FFFFFFFU, (sl_u32)(bad >> 31)}};
  return mine;
}

/* A whole round in which each rank passes on such a share. Rank 0's is that of first_rank. */
SL_DEVICE sl_status sl_impl_add_counts(sl_round *round, sl_pack counts, sl_telemetry *telemetry,
                                       int first_rank) {
  sl_broadcast(round, counts);
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_batch got = sl_receive(round, first);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_pack theirs = sl_select(got.pack[k], sl_pack_zero(), SL_U32, got.present[k]);
      sl_impl_add_to_counter(&telemetry->dropped, (sl_u64)theirs.word[1] << 31 | theirs.word[0]);
      sl_impl_add_to_counter(&telemetry->bad_per_rank[first_rank + first + k],
                             (sl_u64)theirs.word[3] << 31 | theirs.word[2]);
    }
  }
  sl_impl_add_to_counter(&telemetry->faulted, round->status != SL_OK);
  return sl_impl_close(round);
}

/* Completes the telemetry of a kernel that routed through roots: tells every rank what this one
 * dropped and how many of its own values were bad. Without telemetry, which then no rank has, it
 * does nothing. Every thread of the grid calls it once its rounds have ended. It has one block-wide
 * barrier, and the last block to finish runs a round on lane 0 and returns that round's status.
 * That round has a header, so a rank that skips it gets SL_MISMATCH in its next call, if that has
 * one too. sl_describe_route catches it at once.
 * Constant: wire. */
SL_DEVICE sl_status sl_share_telemetry(sl_channel channel, sl_router router, sl_wire wire) {
  sl_telemetry *telemetry = router.telemetry;
  if (telemetry == 0) return SL_OK;
  sl_u32 unused = 0;
  sl_ptx_fence_acq_rel_gpu(); /* as in sl_next, for the thread that had lane 0 */
  if (!sl_impl_last_in_grid(&channel, 0, &unused)) return SL_OK;

  sl_pack mine = sl_impl_take_counts(&channel);
  sl_round round = sl_impl_start(channel, 0, wire);
  if (channel.impl.unchecked == 0)
    sl_impl_agree_if(&round, 1, sl_describe("telemetry", 0, SL_BYTES, sl_keep_all()), 1);
  return sl_impl_add_counts(&round, mine, telemetry, 0);
}

/* Routes a whole buffer of count elements by SL_ONE_SHOT or SL_TWO_SHOT, and returns the status of
 * this thread's share. It is called as a sweep is (channel/sweep.h). in may be out. A call that
 * is refused leaves out alone.
 * Constant: type, algorithm, wire. */
SL_DEVICE sl_status sl_route(sl_channel channel, sl_router router, const void *in, void *out,
                             sl_u64 count, sl_type type, sl_algorithm algorithm, sl_wire wire) {
  sl_status status =
      sl_impl_check_route(&channel, router, count, sl_impl_routing(type, algorithm, wire),
                          sl_impl_check_lanes(&channel));
  if (status != SL_OK) return status;

  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  sl_sweep_agree(&sweep, sl_describe_route("router", count, type, router, algorithm));
  while (sweep.index < sweep.packs) {
    sl_pack mine = sl_load(in, sweep.index, count, type);
    sl_round round = sl_sweep_begin(&sweep);
    sl_sweep_send(&sweep, &round, mine, algorithm);
    sl_store(out, sweep.index, count, type,
             sl_receive_routed(&round, router, sweep.index, count, type));
    sl_sweep_end(&sweep, &round);
  }
  /* The call's header has shown that every rank has telemetry, or none. */
  if (algorithm == SL_TWO_SHOT)
    status = sl_share_telemetry(sl_without_agreement(channel), router, wire);
  return sweep.status == SL_OK ? status : sweep.status;
}

#endif
