/* The ingress router's settings and telemetry, for host code and kernels. route.h has the router.
 *
 *   sl_router router = sl_router_defaults(SL_BF16);
 *   router.policy = SL_DROP_ELEMENT;
 *   router.telemetry = zeroed_device_memory; */
#ifndef SL_ROUTER_TYPES_H
#define SL_ROUTER_TYPES_H

#include "../channel/layout.h"

/* What a bad value takes out of the sum. */
typedef enum sl_policy {
  SL_DROP_VALUE,   /* itself */
  SL_DROP_ELEMENT, /* that element, from every rank */
  SL_DROP_RANK,    /* everything from its rank; needs sl_route_scan first */
  SL_DROP_ALL      /* everything: the output is zero; needs sl_route_scan first */
} sl_policy;

/* Counters that the router adds to, so zero them to start a new count.
 * They are complete when the kernel has finished, and without a fault the same on every rank. */
typedef struct sl_telemetry {
  sl_u64 values;     /* offered: elements times live ranks */
  sl_u64 dropped;    /* values that were left out of the sum */
  sl_u64 overflowed; /* results that were not finite and became 0 */
  sl_u64 faulted;    /* results that a fault or a refusal cost, and at least 1 for each such call */
  sl_u64 bad_per_rank[SL_MAX_RANKS];
} sl_telemetry;

/* The router's settings. Every rank passes the same policy, mean, limit and weights. In two-shot
 * all have telemetry or none has. Pointers are to device memory. */
typedef struct sl_router {
  sl_policy policy;
  sl_bool mean;            /* divide each element by the weight that was kept for it */
  float limit;             /* 0 or more: a value is bad unless |x| <= limit */
  const float *weights;    /* one per rank, also in shared or local memory; or null for all 1 */
  sl_telemetry *telemetry; /* or null */
  sl_ranks *clean;         /* where sl_route_scan leaves the ranks with no bad value */
} sl_router;

/* A plain sum that drops values above a tenth of the type's largest. */
SL_IMPL_ANYWHERE sl_router sl_router_defaults(sl_type type) {
  float limit = 3.402823466e+38f * 0.1f;
  if (type == SL_F16) limit = 65504.0f * 0.1f;
  if (type == SL_BF16) limit = 3.389531389e+38f * 0.1f;
  sl_router router = {SL_DROP_VALUE, 0, limit, 0, 0, 0};
  return router;
}

/* The share of the values that was dropped, from 0 to 1. */
SL_IMPL_ANYWHERE double sl_drop_rate(const sl_telemetry *telemetry) {
  return (double)telemetry->dropped / (double)(telemetry->values + (telemetry->values == 0));
}

/* Whether no value was bad, no result overflowed and no call had a fault or was refused. */
SL_IMPL_ANYWHERE sl_bool sl_integrity(const sl_telemetry *telemetry) {
  /* Every policy drops at least the bad values, and drops nothing without one. */
  return (telemetry->dropped | telemetry->overflowed | telemetry->faulted) == 0;
}

/* The packs that a pack's elements fill in fp32. */
SL_IMPL_ANYWHERE sl_u32 sl_impl_wide_packs(sl_type type) { return type == SL_F32 ? 1 : 2; }

/* Whether a bad value on one node takes values out of the sum on the others. */
SL_IMPL_ANYWHERE sl_bool sl_impl_drops_on_all_nodes(sl_router router) {
  return router.policy == SL_DROP_ELEMENT || router.policy == SL_DROP_ALL;
}

/* The packs that a root has, which takes a warp's worth at a time. */
SL_IMPL_ANYWHERE sl_u64 sl_impl_shard_packs(sl_u64 count, sl_type type, int ranks) {
  sl_u64 row = (sl_u64)ranks * SL_IMPL_GROUP_LANES;
  return (sl_packs(count, type) + row - 1) / row * SL_IMPL_GROUP_LANES;
}

/* The length of a shard, on nodes of `ranks` ranks. It starts at a multiple of 16 bytes. */
SL_IMPL_ANYWHERE sl_u64 sl_shard_floats(sl_router router, sl_u64 count, sl_type type, int ranks) {
  sl_u64 parts = 1 + (sl_u64)router.mean + (sl_u64)sl_impl_drops_on_all_nodes(router);
  return 4 * (1 + parts * sl_impl_wide_packs(type) * sl_impl_shard_packs(count, type, ranks));
}

#endif
