/* A harness whose ranks are on several nodes: with a network where NCCL has GIN, and else with a
 * channel in each node and a communicator along each rail.
 *
 *   bool ok = nodes_open(&n, &h, 32, 4, threads, &config);      in place of harness_open
 *   ...
 *   nodes_close(&n, &h);                                        in place of harness_close
 *
 * Either way h.owner[k].channel is over rank k's node. Failures are handled as the harness's are. */
#ifndef SAMPLES_CLI_INGRESS_ROUTER_CLUSTER_H
#define SAMPLES_CLI_INGRESS_ROUTER_CLUSTER_H

#include <sluice/net_types.h>

#include "samples/cli/lib/harness.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  int node_ranks;
  int threads; /* in a block */
  bool has_gin;
  sl_net net[SL_MAX_RANKS];                          /* with GIN */
  ncclComm_t node[SL_MAX_RANKS], rail[SL_MAX_RANKS]; /* without */
  char link[128];                                    /* as harness_link has it */
} nodes;

/* The machine must have `count` nodes. Without GIN it says so on standard error, and goes on.
 * config->lanes becomes what the channels got. Close it even if this fails. */
bool nodes_open(nodes *n, harness *h, int ranks, int count, int threads, sl_config *config);

/* Queues an ncclAllReduce that sums buffers[k] in place over comms[k], for each rank k. */
bool nodes_sum(harness *h, const ncclComm_t *comms, void *const *buffers, size_t count,
               ncclDataType_t type);

/* harness_close, and then the communicators. It also serves a zeroed n beside a plain harness. */
void nodes_close(nodes *n, harness *h);

#ifdef __cplusplus
}
#endif

#endif
