/* A harness whose ranks are on several nodes: with a network where NCCL has GIN, and else with a
 * channel in each node and a communicator along each rail.
 *
 *   bool ok = nodes_open(&n, &h, 32, 4, threads, &config);      in place of harness_open
 *   ...
 *   nodes_close(&n, &h);                                        in place of harness_close
 *
 * Either way h.owner[k].channel is over rank k's node. Failures are handled as the harness's are.
 */
#ifndef SAMPLES_CLI_INGRESS_ROUTER_NODES_H
#define SAMPLES_CLI_INGRESS_ROUTER_NODES_H

#include <sluice/net_types.h>

#include "samples/cli/ingress_router/job.h"
#include "samples/cli/lib/harness.h"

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

/* harness_close, and then the communicators. It also serves a zeroed n beside a plain harness. */
void nodes_close(nodes *n, harness *h);

/* One rank's arguments, for the kernels of main.cu and of nodes.cu. */
typedef struct {
  sl_channel channel;
  sl_router router; /* policy, mean, limit, weights, and where the telemetry goes */
  void *in;
  void *out;
  sl_u64 count;
  sl_type type;
  sl_form form; /* one-shot or two-shot; a constant would make the kernel smaller */
} work;

/* Queues the routing on every rank, behind any scan. A failure stays on the harness. */
void route_across_nodes(harness *h, const nodes *n, router_job *job, const work *works);

#endif
