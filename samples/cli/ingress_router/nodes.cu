/* The ingress router across nodes: one kernel where NCCL has GIN, and where it has not, two kernels
 * around an ncclAllReduce along the rails. Both have every policy and the same telemetry.
 *
 *   ./bazelw run //samples:ingress_router -- --in grads.npy --nodes 4 --json
 *
 * Policies `rank` and `all` take the scan of main.cu, on the channel of the rank's node. */
#include <sluice/net.h>
#include <sluice/net_nccl.h>
#include <sluice/shards.h>
#include <stdio.h>

#include "samples/cli/ingress_router/nodes.h"
#include "samples/cli/lib/log_error.h"

/* ---- The kernels ---- */

/* Your own kernels would name one type and one wire format, as constants, and be smaller for it. */
SL_DEVICE sl_type type_of(work w) {
  return w.type == SL_F32 ? SL_F32 : w.type == SL_F16 ? SL_F16 : SL_BF16;
}
SL_DEVICE sl_wire wire_of(work w) { return w.channel.wire == SL_LL ? SL_LL : SL_SENTINEL; }

typedef struct {
  sl_net net;
  work mine;
} net_work;

__global__ void route_over_gin(net_work n) {
  work w = n.mine;
  sl_net_route(n.net, w.router, w.in, w.out, w.count, type_of(w), wire_of(w));
}

typedef struct {
  int node;
  float *shard;
  work mine; /* whose channel is over the rank's node */
} shard_work;

__global__ void route_to_shard(shard_work s) {
  work w = s.mine;
  sl_route_to_shard(w.channel, w.router, s.node, w.in, s.shard, w.count, type_of(w), wire_of(w));
}

__global__ void route_from_shard(shard_work s) {
  work w = s.mine;
  sl_route_from_shard(w.channel, w.router, s.node, s.shard, w.out, w.count, type_of(w), wire_of(w));
}

/* ---- Set-up and teardown ---- */

typedef struct {
  nodes *n;
  sl_config config;
} request;

static sl_status create_network(team *t, nodes *n, sl_config config, sl_owner *owners) {
  sl_u32 links = (config.lanes - 1) / (sl_u32)(n->node_ranks * n->threads) + 1;
  sl_net_config wanted = {};
  wanted.links = links < 8 ? links : 8; /* as many as one GIN context takes */
  wanted.threads = (sl_u32)n->threads;
  wanted.wire = config.wire;
  wanted.multicast = config.multicast;
  wanted.timeout_ms = config.timeout_ms;
  return sl_net_nccl_create_all(&t->comm[t->first], t->held, &wanted, &owners[t->first],
                                &n->net[t->first]);
}

/* Gives each rank a communicator over its node, or over its rail. */
static ncclResult_t split(const team *t, int node_ranks, bool by_node, ncclComm_t *parts) {
  ncclResult_t result = ncclGroupStart();
  for (int rank = t->first; team_holds(t, rank) && result == ncclSuccess; rank++) {
    int colour = by_node ? rank / node_ranks : rank % node_ranks;
    result = ncclCommSplit(t->comm[rank], colour, rank, &parts[rank], NULL);
  }
  ncclResult_t ended = ncclGroupEnd();
  return result == ncclSuccess ? ended : result;
}

/* A process holds one rank, or whole nodes. */
static sl_status create_channels(team *t, nodes *n, sl_config config, sl_owner *owners) {
  if (n->node_ranks == 1) config.multicast = SL_MULTICAST_OFF;
  int together = t->held < n->node_ranks ? t->held : n->node_ranks;
  sl_status status = SL_OK;
  for (int rank = t->first; team_holds(t, rank) && status == SL_OK; rank += together)
    status = sl_nccl_create_all(&n->node[rank], together, &config, &owners[rank]);
  return status;
}

static sl_status create(team *t, const void *context, sl_owner *owners) {
  const request *o = (const request *)context;
  nodes *n = o->n;
  sl_status status = team_check_nodes(t, t->ranks / n->node_ranks);
  if (status != SL_OK) return status;

  status = create_network(t, n, o->config, owners);
  n->has_gin = status == SL_OK;
  if (status == SL_UNSUPPORTED) {
    if (t->first == 0) {
      (void)fprintf(stderr, "note: %s\nnote: going on with ncclAllReduce along the rails\n",
                    sl_last_error());
    }
    ncclResult_t result = split(t, n->node_ranks, true, n->node);
    if (result == ncclSuccess) result = split(t, n->node_ranks, false, n->rail);
    if (result != ncclSuccess) {
      (void)snprintf(t->error, sizeof t->error, "NCCL could not split the communicator: %s",
                     ncclGetErrorString(result));
      return SL_NCCL_ERROR;
    }
    status = create_channels(t, n, o->config, owners);
  }
  if (status != SL_OK) (void)snprintf(t->error, sizeof t->error, "%s", sl_last_error());
  return status;
}

bool nodes_open(nodes *n, harness *h, int ranks, int count, int threads, sl_config *config) {
  memset(n, 0, sizeof *n);
  n->node_ranks = ranks / count;
  n->threads = threads;
  request o = {n, *config};
  if (!harness_start(h, ranks, process_rendezvous()) || !harness_create(h, create, &o))
    return false;

  config->lanes = h->owner[0].channel.lanes;
  (void)snprintf(n->link, sizeof n->link, "%d nodes of %d joined by %s, %s", count, n->node_ranks,
                 n->has_gin ? "GIN" : "ncclAllReduce",
                 h->owner[0].multicast ? "multicast" : "unicast");
  return true;
}

/* Queues an ncclAllReduce that sums buffers[k] in place over comms[k], for each rank k. */
static bool nodes_sum(harness *h, const ncclComm_t *comms, void *const *buffers, size_t count,
                      ncclDataType_t type) {
  if (!h->ok) return false;
  const team *t = &h->team;
  ncclResult_t result = ncclGroupStart();
  for (int k = t->first; team_holds(t, k) && result == ncclSuccess; k++)
    result = ncclAllReduce(buffers[k], buffers[k], count, type, ncclSum, comms[k], t->stream[k]);
  ncclResult_t ended = ncclGroupEnd();
  if (result == ncclSuccess) result = ended;
  if (result != ncclSuccess)
    h->ok = log_error("NCCL could not start an all-reduce: %s", ncclGetErrorString(result));
  return h->ok;
}

void nodes_close(nodes *n, harness *h) {
  harness_close(h); /* the channels go before the communicators that they were made over */
  /* ncclCommDestroy may wait for a rank that has gone. */
  ncclResult_t (*release)(ncclComm_t) = h->ok ? ncclCommDestroy : ncclCommAbort;
  for (int rank = 0; rank < SL_MAX_RANKS; rank++) {
    if (n->rail[rank] != NULL) (void)release(n->rail[rank]);
    if (n->node[rank] != NULL) (void)release(n->node[rank]);
    n->rail[rank] = n->node[rank] = NULL;
  }
}

/* ---- Running them ---- */

static void run_with_gin(harness *h, const nodes *n, const router_job *job, const work *works) {
  static net_work each[SL_MAX_RANKS];
  for (int rank = 0; rank < job->array.ranks; rank++) each[rank] = {n->net[rank], works[rank]};
  harness_launch(h, (const void *)route_over_gin, n->threads, job->array.channel.lanes, each,
                 sizeof each[0]);
}

static void run_without_gin(harness *h, const nodes *n, const router_job *job, const work *works) {
  static shard_work each[SL_MAX_RANKS];
  void *shards[SL_MAX_RANKS], *telemetry[SL_MAX_RANKS];
  const array_job *array = &job->array;
  size_t floats = sl_shard_floats(job->router, array->count, array->type, n->node_ranks);
  for (int rank = 0; rank < array->ranks; rank++) {
    shards[rank] = harness_upload(h, rank, NULL, floats * sizeof(float));
    telemetry[rank] = works[rank].router.telemetry;
    each[rank] = {rank / n->node_ranks, (float *)shards[rank], works[rank]};
  }

  sl_u64 lanes = array->channel.lanes;
  harness_launch(h, (const void *)route_to_shard, n->threads, lanes, each, sizeof each[0]);
  nodes_sum(h, n->rail, shards, floats, ncclFloat);
  harness_launch(h, (const void *)route_from_shard, n->threads, lanes, each, sizeof each[0]);

  /* Each rank has counted its own share. A job would add them up only when it wants to look. */
  nodes_sum(h, h->team.comm, telemetry, sizeof(sl_telemetry) / sizeof(sl_u64), ncclUint64);
}

void route_across_nodes(harness *h, const nodes *n, router_job *job, const work *works) {
  job->array.algorithm = SL_TWO_SHOT;
  job->any_order = !n->has_gin;
  (n->has_gin ? run_with_gin : run_without_gin)(h, n, job, works);
}
