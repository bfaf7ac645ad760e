/* The router's backward pass. With g[q] the output's gradient on rank q, rank r's input gets
 *
 *   weight[r] * (g[0] + g[1] + ...)      divided, under mean, by the weight that was kept
 *
 * It gets +0 where its value was dropped, the result overflowed or a mean kept no weight, whatever
 * g holds there. The output does not show those, so the inputs cross again, and then g.
 *
 * In two-shot each live rank owns a shard. It receives that shard of the inputs and of g, and sends
 * each rank its gradient in a third round, rounded once. So both algorithms give the same bits. */
#ifndef SL_ROUTER_GRADIENT_H
#define SL_ROUTER_GRADIENT_H

#include "route.h"

/* The number in the buffer of the sweep's current pack of a live rank's shard. */
SL_DEVICE sl_u64 sl_impl_pack_of_shard(const sl_sweep *sweep, sl_ranks live, int rank) {
  return (sl_u64)sl_ranks_count(sl_ranks_and(live, sl_ranks_first(rank))) * sweep->packs +
         sweep->index;
}

/* Sends each rank that sums the current pack its term. */
SL_DEVICE void sl_impl_send_terms(const sl_sweep *sweep, sl_round *round, const void *buffer,
                                  sl_u64 count, sl_type type, sl_algorithm algorithm) {
  if (algorithm == SL_ONE_SHOT) {
    sl_broadcast(round, sl_load(buffer, sweep->index, count, type));
    return;
  }
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_pack packs[SL_BATCH];
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      packs[k] = sl_load(buffer, sl_impl_pack_of_shard(sweep, round->impl.members, first + k),
                         count, type);
    }
    sl_send_batch(round, first, packs);
  }
}

SL_DEVICE sl_pack sl_impl_weigh_gradient(sl_acc sum, float weight, sl_mask flows, sl_type type) {
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) sum.value[e] =
      sl_ptx_mul(sum.value[e], weight);
  return sl_select(sl_narrow(sum, type), sl_pack_zero(), type, flows);
}

/* Writes the gradient of sl_route's or sl_route_tiled's input to out, given that input and this
 * rank's gradient of the output. It is called as sl_route is, with the same settings, and counts
 * only in telemetry.faulted. out may be upstream. A pack that has a fault becomes zero.
 * Constant: type, algorithm, wire. */
SL_DEVICE sl_status sl_route_gradient(sl_channel channel, sl_router router, const void *in,
                                      const void *upstream, void *out, sl_u64 count, sl_type type,
                                      sl_algorithm algorithm, sl_wire wire) {
  sl_status status =
      sl_impl_check_route(&channel, router, count, sl_impl_routing(type, algorithm, wire),
                          sl_impl_check_lanes(&channel));
  if (status != SL_OK) return status;

  sl_router counting = router;
  router.telemetry = 0;
  sl_ranks live = *channel.impl.live;
  sl_u64 shards = algorithm == SL_ONE_SHOT ? 1 : (sl_u64)sl_ranks_count(live);
  sl_mask counted = sl_mask_if(sl_ranks_has(sl_impl_clean_sources(router, &live), channel.rank));
  sl_sweep sweep = sl_sweep_over(channel, (sl_packs(count, type) + shards - 1) / shards, wire);
  sl_sweep_agree(&sweep, sl_describe_route("router gradient", count, type, router, algorithm));
  while (sweep.index < sweep.packs) {
    sl_round round = sl_sweep_begin(&sweep);
    sl_impl_send_terms(&sweep, &round, in, count, type, algorithm);
    sl_impl_partial_sum found = sl_impl_accumulate(&round, router, sl_mask_if(1), type);
    sl_mask flows = sl_finite(sl_impl_finalize(&found, router, type), type);
    SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
      flows.keep[e] &= !(router.policy == SL_DROP_ELEMENT && found.any_bad.keep[e]);
      flows.keep[e] &= !router.mean || found.weight_kept.value[e] != 0;
    }

    sl_next(&round);
    sl_impl_send_terms(&sweep, &round, upstream, count, type, algorithm);
    sl_acc sum = sl_receive_sum(&round, live, type, 0);
    if (router.mean) sum = sl_mean(sum, found.weight_kept, type);

    if (algorithm == SL_ONE_SHOT) {
      sl_mask kept = sl_within(sl_load(in, sweep.index, count, type), type, router.limit);
      kept = sl_and(sl_and(kept, counted), sl_mask_if(round.status == SL_OK));
      float weight = router.weights == 0 ? 1.0f : router.weights[round.rank];
      sl_store(out, sweep.index, count, type,
               sl_impl_weigh_gradient(sum, weight, sl_and(flows, kept), type));
    } else {
      sl_next(&round);
      SL_IMPL_NO_UNROLL for (int first = 0; first < round.ranks; first += SL_BATCH) {
        sl_impl_weights weight =
            sl_impl_read_weights(router.weights, first, sl_impl_ranks_batch(live, first));
        sl_pack packs[SL_BATCH];
        SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
          packs[k] = sl_impl_weigh_gradient(sum, weight.of[k], flows, type);
        }
        sl_send_batch(&round, first, packs);
      }
      SL_IMPL_NO_UNROLL for (int first = 0; first < round.ranks; first += SL_BATCH) {
        sl_batch got = sl_receive(&round, first);
        SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
          if (!sl_ranks_has(live, first + k)) continue;
          sl_u64 index = sl_impl_pack_of_shard(&sweep, live, first + k);
          sl_mask kept = sl_within(sl_load(in, index, count, type), type, router.limit);
          kept = sl_and(sl_and(kept, counted), got.present[k]);
          sl_store(out, index, count, type, sl_select(got.pack[k], sl_pack_zero(), type, kept));
        }
      }
    }
    sl_sweep_end(&sweep, &round);
  }
  if (counting.telemetry != 0)
    sl_impl_add_to_counter(&counting.telemetry->faulted, sweep.status != SL_OK);
  return sweep.status;
}

#endif
