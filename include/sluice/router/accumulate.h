/* The router's check of its settings, and of the values that have arrived, and their sum. Rounds
 * and tiles share it. */
#ifndef SL_ROUTER_ACCUMULATE_H
#define SL_ROUTER_ACCUMULATE_H

#include "../channel/header.h"
#include "types.h"

SL_DEVICE void sl_impl_add_to_counter(sl_u64 *counter, sl_u64 amount) {
  sl_ptx_red_add_relaxed_gpu_if(amount != 0, counter, amount);
}

SL_DEVICE sl_bool sl_impl_needs_scan(sl_router router) {
  return router.policy == SL_DROP_RANK || router.policy == SL_DROP_ALL;
}

/* What is wrong with a router's settings. */
SL_DEVICE sl_impl_reason sl_impl_check_router(sl_router router) {
  if ((sl_u32)router.policy > SL_DROP_ALL) return SL_IMPL_NO_SUCH_POLICY;
  if (router.clean == 0 && sl_impl_needs_scan(router)) return SL_IMPL_NEEDS_CLEAN;
  return router.limit >= 0.0f ? SL_IMPL_NO_FAULT : SL_IMPL_BAD_LIMIT;
}

/* Returns the status of a call that ends before any result, and counts it unless that is SL_OK.
 * Every thread of the grid calls it. */
SL_DEVICE sl_status sl_impl_count_refusal(sl_status status, sl_router router, sl_u64 count) {
  if (status != SL_OK && router.telemetry != 0 && sl_ptx_thread_in_grid() == 0)
    sl_impl_add_to_counter(&router.telemetry->faulted, count + (count == 0));
  return status;
}

/* sl_describe for a kernel of your own that routes: the ranks also compare the router's limit,
 * policy and mean, and in SL_TWO_SHOT whether it has telemetry. */
SL_DEVICE sl_call sl_describe_route(const char *name, sl_u64 count, sl_type type, sl_router router,
                                    sl_algorithm algorithm) {
  sl_filter filter = {sl_ranks_first(SL_MAX_RANKS), 0, 1, router.limit};
  sl_bool shares = algorithm == SL_TWO_SHOT && router.telemetry != 0;
  sl_call call = sl_describe(name, count, type, filter);
  call.algorithm = algorithm;
  call.impl.settings = (sl_u32)router.policy << SL_IMPL_POLICY_SHIFT |
                       (sl_u32)router.mean << SL_IMPL_MEAN_SHIFT |
                       (sl_u32)shares << SL_IMPL_TELEMETRY_SHIFT;
  return call;
}

/* The ranks whose good values the policy lets in. */
SL_DEVICE sl_ranks sl_impl_clean_sources(sl_router router, const sl_ranks *live) {
  if (!sl_impl_needs_scan(router) || router.clean == 0) return sl_ranks_first(SL_MAX_RANKS);
  sl_ranks clean = *router.clean;
  return sl_impl_ranks_if(clean,
                          (router.policy == SL_DROP_RANK) | sl_impl_ranks_cover(clean, *live));
}

/* What the packs of some ranks come to, before any rounding. */
typedef struct sl_impl_partial_sum {
  sl_acc sum, weight_kept;
  sl_mask any_bad; /* elements that are bad on some rank */
  int sources, dropped;
} sl_impl_partial_sum;

SL_DEVICE sl_impl_partial_sum sl_impl_empty_sum(void) {
  sl_impl_partial_sum found = {sl_acc_zero(), sl_acc_zero(), sl_mask_if(0), 0, 0};
  return found;
}

/* Checks the batch at first, and adds the good values of the clean sources in `summed`. If
 * `reports`, each source's bad values go to the telemetry. */
SL_DEVICE void sl_impl_accumulate_batch(sl_impl_partial_sum *found, const sl_batch *got, int first,
                                        sl_u32 summed, sl_ranks clean_sources,
                                        sl_impl_weights weight, sl_router router, sl_bool reports,
                                        sl_mask inside, sl_type type) {
  sl_u32 counted = sl_impl_ranks_batch(clean_sources, first), bad_values[SL_BATCH];
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_mask offered = sl_and(got->present[k], inside);
    sl_mask good = sl_within(got->pack[k], type, router.limit);
    sl_mask bad = sl_and(offered, sl_not(good));
    sl_mask keep = sl_and(good, sl_mask_if(sl_ptx_bit(counted & summed, k)));

    found->sum = sl_mask_fma(found->sum, got->pack[k], type, keep, weight.of[k]);
    found->weight_kept = sl_mask_tally(found->weight_kept, type, keep, weight.of[k]);
    found->any_bad = sl_or(found->any_bad, bad);
    found->sources += (int)got->present[k].keep[0];

    bad_values[k] = (sl_u32)sl_count(bad, type);
    found->dropped +=
        (int)sl_ptx_select(sl_ptx_bit(counted, k), bad_values[k], (sl_u32)sl_count(offered, type));
  }
  if (router.telemetry == 0 || !reports) return;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_impl_add_to_counter(&router.telemetry->bad_per_rank[first + k], bad_values[k]);
  }
}

/* The sum of what the policy lets in. It also settles found->dropped. */
SL_DEVICE sl_pack sl_impl_finalize(sl_impl_partial_sum *found, sl_router router, sl_type type) {
  if (router.mean) found->sum = sl_mean(found->sum, found->weight_kept, type);
  sl_pack result = sl_narrow(found->sum, type);
  if (router.policy == SL_DROP_ELEMENT) {
    result = sl_select(sl_pack_zero(), result, type, found->any_bad);
    found->dropped = found->sources * sl_count(found->any_bad, type);
  }
  return result;
}

SL_DEVICE sl_u64 sl_impl_count_bad(sl_pack pack, sl_router router, sl_mask inside, sl_type type) {
  return (sl_u64)sl_count(sl_and(inside, sl_not(sl_within(pack, type, router.limit))), type);
}

#endif
