#include <sluice/net_nccl.h>
#include <stdio.h>

#include "samples/cli/ingress_router/cluster.h"
#include "samples/cli/lib/log_error.h"

typedef struct {
  nodes *n;
  sl_config config;
} request;

static sl_status check_machine(team *t, int node_ranks) {
  int reach = t->kind == TEAM_NCCL ? ncclTeamLsa(t->comm[t->first]).nRanks : 0;
  if (reach == node_ranks) return SL_OK;
  int at = snprintf(t->error, sizeof t->error,
                    "--nodes %d puts %d of the %d ranks on each node, and this machine has ",
                    t->ranks / node_ranks, node_ranks, t->ranks);
  if (reach == 0) {
    (void)snprintf(t->error + at, sizeof t->error - at, "no GPU for each rank, or no NCCL");
  } else {
    (void)snprintf(t->error + at, sizeof t->error - at, "%d on each", reach);
  }
  return SL_UNSUPPORTED;
}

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
  sl_status status = check_machine(t, n->node_ranks);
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
  if (!harness_start(h, ranks, process_rendezvous()) || !harness_create(h, create, &o)) return false;

  config->lanes = h->owner[0].channel.lanes;
  (void)snprintf(n->link, sizeof n->link, "%d nodes of %d joined by %s, %s", count, n->node_ranks,
                 n->has_gin ? "GIN" : "ncclAllReduce",
                 h->owner[0].multicast ? "multicast" : "unicast");
  return true;
}

bool nodes_sum(harness *h, const ncclComm_t *comms, void *const *buffers, size_t count,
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
