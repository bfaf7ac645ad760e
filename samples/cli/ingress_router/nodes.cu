/* The ingress router across nodes: one kernel where NCCL has GIN, and where it has not, two kernels
 * around an ncclAllReduce along the rails. Both have every policy and the same telemetry.
 *
 *   ./bazelw run //samples:ingress_router -- --in grads.npy --nodes 4 --json
 *
 * Policies `rank` and `all` take the scan of main.cu, on the channel of the rank's node. */
#include <sluice/net.h>
#include <sluice/shards.h>

#include "samples/cli/ingress_router/nodes.h"

/* ---- The kernels ---- */

/* Your own kernels would name one type and one wire format, as constants, and be smaller for it. */
SL_DEVICE sl_type type_of(share s) {
  return s.type == SL_F32 ? SL_F32 : s.type == SL_F16 ? SL_F16 : SL_BF16;
}
SL_DEVICE sl_wire wire_of(sl_channel channel) {
  return channel.wire == SL_LL ? SL_LL : SL_SENTINEL;
}

typedef struct {
  sl_net net;
  share mine;
} net_work;

__global__ void route_over_gin(net_work w) {
  sl_net_route(w.net, w.mine.router, w.mine.in, w.mine.out, w.mine.count, type_of(w.mine),
               wire_of(w.net.channel));
}

typedef struct {
  sl_channel channel; /* over the rank's node */
  int node;
  float *shard;
  share mine;
} shard_work;

__global__ void route_to_shard(shard_work w) {
  sl_route_to_shard(w.channel, w.mine.router, w.node, w.mine.in, w.shard, w.mine.count,
                    type_of(w.mine), wire_of(w.channel));
}

__global__ void route_from_shard(shard_work w) {
  sl_route_from_shard(w.channel, w.mine.router, w.node, w.shard, w.mine.out, w.mine.count,
                      type_of(w.mine), wire_of(w.channel));
}

/* ---- Running them ---- */

static void run_with_gin(harness *h, const nodes *n, const router_job *job, const share *shares) {
  static net_work each[SL_MAX_RANKS];
  for (int rank = 0; rank < job->array.ranks; rank++) each[rank] = {n->net[rank], shares[rank]};
  harness_launch(h, (const void *)route_over_gin, n->threads, job->array.channel.lanes, each,
             sizeof each[0]);
}

static void run_without_gin(harness *h, const nodes *n, const router_job *job, const share *shares) {
  static shard_work each[SL_MAX_RANKS];
  void *shards[SL_MAX_RANKS], *telemetry[SL_MAX_RANKS];
  const array_job *array = &job->array;
  size_t floats = sl_shard_floats(job->router, array->count, array->type, n->node_ranks);
  for (int rank = 0; rank < array->ranks; rank++) {
    shards[rank] = harness_upload(h, rank, NULL, floats * sizeof(float));
    telemetry[rank] = shares[rank].router.telemetry;
    each[rank] = {h->owner[rank].channel, rank / n->node_ranks, (float *)shards[rank],
                  shares[rank]};
  }

  sl_u64 lanes = array->channel.lanes;
  harness_launch(h, (const void *)route_to_shard, n->threads, lanes, each, sizeof each[0]);
  nodes_sum(h, n->rail, shards, floats, ncclFloat);
  harness_launch(h, (const void *)route_from_shard, n->threads, lanes, each, sizeof each[0]);

  /* Each rank has counted its own share. A job would add them up only when it wants to look. */
  nodes_sum(h, h->team.comm, telemetry, sizeof(sl_telemetry) / sizeof(sl_u64), ncclUint64);
}

void route_across_nodes(harness *h, const nodes *n, router_job *job, const share *shares) {
  job->array.algorithm = SL_TWO_SHOT;
  job->any_order = !n->has_gin;
  (n->has_gin ? run_with_gin : run_without_gin)(h, n, job, shares);
}
