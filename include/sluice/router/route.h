/* The ingress router: an all-reduce that keeps bad values out, with check, exchange and sum fused.
 *
 * In one-shot every rank sees every value and judges it alike, so the output and the telemetry
 * agree everywhere with no further exchange. In two-shot a pack's root judges it, and the telemetry
 * takes one more round. Both give the same bits, and the output is always finite.
 *
 *   __global__ void route(sl_channel channel, sl_router router, float *grads, sl_u64 count) {
 *     sl_route(channel, router, grads, grads, count, SL_F32, SL_ONE_SHOT, SL_SENTINEL);
 *   }
 *
 * SL_DROP_RANK and SL_DROP_ALL need the whole input judged first: call sl_route_scan in a kernel
 * before. */
#ifndef SL_ROUTER_ROUTE_H
#define SL_ROUTER_ROUTE_H

#include "../channel/sweep.h"
#include "../pack/buffer.h"
#include "types.h"

SL_DEVICE void sl_impl_report(sl_u64 *counter, sl_u64 amount) {
  sl_ptx_count_if(amount != 0, counter, amount);
}

SL_DEVICE sl_bool sl_impl_needs_scan(sl_router router) {
  return router.policy == SL_DROP_RANK || router.policy == SL_DROP_ALL;
}

/* The ranks whose good values the policy lets in. */
SL_DEVICE sl_ranks sl_impl_admitted(const sl_round *round, sl_router router) {
  if (!sl_impl_needs_scan(router) || router.clean == 0) return sl_ranks_first(SL_MAX_RANKS);
  sl_ranks clean = *router.clean;
  if (router.policy == SL_DROP_RANK) return clean;
  return sl_impl_ranks_if(clean, sl_impl_ranks_cover(clean, sl_live(round)));
}

SL_DEVICE sl_u32 sl_impl_routing(sl_type type, sl_algorithm algorithm, sl_wire wire) {
  return sl_impl_request(type, SL_SUM, algorithm, wire) | SL_IMPL_ROUTES;
}

/* What the packs of some ranks come to, before any rounding. */
typedef struct sl_impl_findings {
  sl_acc sum, weight_kept;
  sl_mask spoiled;
  int sources, dropped;
} sl_impl_findings;

/* Receives and judges every rank's pack. */
SL_DEVICE sl_impl_findings sl_impl_assess(sl_round *round, sl_router router, sl_mask inside,
                                          sl_type type) {
  sl_ranks admitted = sl_impl_admitted(round, router);
  sl_telemetry *telemetry = router.telemetry;
  sl_ranks live = sl_live(round);
  sl_mask spoiled = sl_mask_if(0); /* elements that are bad on some rank */
  sl_acc sum = sl_acc_zero(), weight_kept = sl_acc_zero();
  int sources = 0, dropped = 0;

  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_u32 let_in = sl_impl_ranks_batch(admitted, first);
    sl_impl_weights weight =
        sl_impl_read_weights(router.weights, first, sl_impl_ranks_batch(live, first));
    sl_batch got = sl_receive(round, first);
    sl_u32 bad_values[SL_BATCH];
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_mask offered = sl_and(got.present[k], inside);
      sl_mask good = sl_within(got.pack[k], type, router.limit);
      sl_mask bad = sl_and(offered, sl_not(good));
      sl_mask keep = sl_and(good, sl_mask_if(sl_ptx_bit(let_in & round->impl.present, k)));

      sum = sl_mask_fma(sum, got.pack[k], type, keep, weight.of[k]);
      weight_kept = sl_mask_tally(weight_kept, type, keep, weight.of[k]);
      spoiled = sl_or(spoiled, bad);
      sources += (int)got.present[k].keep[0];

      bad_values[k] = (sl_u32)sl_count(bad, type);
      dropped +=
          (int)sl_ptx_select(sl_ptx_bit(let_in, k), bad_values[k], (sl_u32)sl_count(offered, type));
    }
    if (telemetry == 0 || round->impl.relaying) continue;
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_impl_report(&telemetry->bad_per_rank[first + k], bad_values[k]);
    }
  }
  sl_impl_findings found = {sum, weight_kept, spoiled, sources, dropped};
  return found;
}

/* The sum of what the policy lets in. It also settles found->dropped. */
SL_DEVICE sl_pack sl_impl_conclude(sl_impl_findings *found, sl_router router, sl_type type) {
  if (router.mean) found->sum = sl_mean(found->sum, found->weight_kept, type);
  sl_pack result = sl_narrow(found->sum, type);
  if (router.policy == SL_DROP_ELEMENT) {
    result = sl_select(sl_pack_zero(), result, type, found->spoiled);
    found->dropped = found->sources * sl_count(found->spoiled, type);
  }
  return result;
}

/* Both of those, with the count of what was dropped. */
SL_DEVICE sl_pack sl_impl_judge(sl_round *round, sl_router router, sl_mask inside, sl_type type) {
  sl_impl_findings found = sl_impl_assess(round, router, inside, type);
  sl_pack result = sl_impl_conclude(&found, router, type);
  if (router.telemetry != 0) {
    sl_impl_report(round->impl.relaying ? &round->impl.channel.impl.control->counts[0]
                                        : &router.telemetry->dropped,
                   (sl_u64)found.dropped);
  }
  return result;
}

SL_DEVICE sl_u64 sl_impl_count_bad(sl_pack pack, sl_router router, sl_mask inside, sl_type type) {
  return (sl_u64)sl_count(sl_and(inside, sl_not(sl_within(pack, type, router.limit))), type);
}

/* Counts what every rank can tell from a round's result, and makes that result finite. values is
 * how many were offered, if this round is the one to say so. */
SL_DEVICE sl_pack sl_impl_account(const sl_round *round, sl_router router, sl_pack result,
                                  sl_mask inside, sl_u64 values, sl_bool rooted, sl_type type) {
  sl_mask finite = sl_finite(result, type);
  sl_telemetry *telemetry = router.telemetry;
  if (telemetry != 0) {
    sl_mask faulted = sl_and(inside, sl_mask_if(round->status != SL_OK));
    sl_impl_report(&telemetry->values, values);
    sl_impl_report(&telemetry->overflowed, (sl_u64)sl_count(sl_and(inside, sl_not(finite)), type));
    sl_impl_report(&telemetry->faulted, (sl_u64)sl_count(faulted, type));
    if (rooted) {
      sl_impl_report(&round->impl.channel.impl.control->counts[1],
                     sl_impl_count_bad(round->impl.kept, router, inside, type));
    }
  }
  return sl_select(result, sl_pack_zero(), type, sl_and(inside, finite));
}

/* Receives the whole round through the router, and returns the result on every rank.
 * Each rank has sent pack number index of its count elements, by sl_broadcast or by
 * sl_send_to_root; what lies past count is ignored and comes back as +0. After a fault the result
 * covers only the sources that arrived, or with a root is zero. With a root, end the kernel with
 * sl_share_telemetry.
 * Constant: type, and router.policy and router.mean if the kernel sets them. */
SL_DEVICE sl_pack sl_receive_routed(sl_round *round, sl_router router, sl_u64 index, sl_u64 count,
                                    sl_type type) {
  sl_bool rooted = round->impl.relaying;
  sl_status refusal =
      sl_impl_admit(&round->impl.channel,
                    sl_impl_routing(type, rooted ? SL_TWO_SHOT : SL_ONE_SHOT, round->impl.wire));
  sl_impl_require(round, refusal == SL_OK, refusal);
  sl_impl_require(round, router.clean != 0 || !sl_impl_needs_scan(router), SL_INVALID);

  sl_u64 values = count * (sl_u64)sl_impl_members(sl_live(round));
  sl_mask inside = sl_inside(index, count, type);
  sl_pack result = sl_pack_zero();
  round->impl.drained = 1;
  if (round->collects) result = sl_impl_judge(round, router, inside, type);
  result = sl_relay(round, result);
  return sl_impl_account(round, router, result, inside, values & sl_impl_ones_if(index == 0),
                         rooted, type);
}

/* Takes this rank's share of the telemetry, in 31-bit pieces, which are never the sentinel. */
SL_DEVICE sl_pack sl_impl_take_counts(const sl_channel *channel) {
  sl_u64 dropped = sl_ptx_exchange(&channel->impl.control->counts[0], 0);
  sl_u64 bad = sl_ptx_exchange(&channel->impl.control->counts[1], 0);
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
      sl_impl_report(&telemetry->dropped, (sl_u64)theirs.word[1] << 31 | theirs.word[0]);
      sl_impl_report(&telemetry->bad_per_rank[first_rank + first + k],
                     (sl_u64)theirs.word[3] << 31 | theirs.word[2]);
    }
  }
  sl_impl_report(&telemetry->faulted, round->status != SL_OK);
  return sl_impl_close(round);
}

/* Completes the telemetry of a kernel that routed through roots: tells every rank what this one
 * dropped and how many of its own values were bad. Without telemetry, which then no rank has, it
 * does nothing. Every thread of the grid calls it once its rounds have ended. The threads of a
 * block meet at one barrier, and the last block to finish runs a round on lane 0 and returns that
 * round's status.
 * Constant: wire. */
SL_DEVICE sl_status sl_share_telemetry(sl_channel channel, sl_router router, sl_wire wire) {
  sl_telemetry *telemetry = router.telemetry;
  if (telemetry == 0) return SL_OK;
  sl_u32 unused = 0;
  sl_ptx_fence_gpu(); /* as in sl_next, for the thread that had lane 0 */
  if (!sl_impl_last_in_grid(&channel, 0, &unused)) return SL_OK;

  sl_pack mine = sl_impl_take_counts(&channel);
  sl_round round = sl_impl_start(channel, 0, wire);
  return sl_impl_add_counts(&round, mine, telemetry, 0);
}

/* Routes a whole buffer of count elements by SL_ONE_SHOT or SL_TWO_SHOT, and returns the status of
 * this thread's share. It is called as a sweep is (channel/sweep.h). in may be out.
 * Constant: type, algorithm, wire. */
SL_DEVICE sl_status sl_route(sl_channel channel, sl_router router, const void *in, void *out,
                             sl_u64 count, sl_type type, sl_algorithm algorithm, sl_wire wire) {
  sl_status status = sl_impl_admit(&channel, sl_impl_routing(type, algorithm, wire));
  if (status != SL_OK) return status;

  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  while (sweep.index < sweep.packs) {
    sl_pack mine = sl_load(in, sweep.index, count, type);
    sl_round round = sl_sweep_begin(&sweep);
    sl_sweep_send(&sweep, &round, mine, algorithm);
    sl_store(out, sweep.index, count, type,
             sl_receive_routed(&round, router, sweep.index, count, type));
    sl_sweep_end(&sweep, &round);
  }
  if (algorithm == SL_TWO_SHOT) status = sl_share_telemetry(channel, router, wire);
  return sweep.status == SL_OK ? status : sweep.status;
}

#endif
