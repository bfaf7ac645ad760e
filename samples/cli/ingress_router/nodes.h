/* The part of the ingress router's sample that --nodes runs. */
#ifndef SAMPLES_CLI_INGRESS_ROUTER_NODES_H
#define SAMPLES_CLI_INGRESS_ROUTER_NODES_H

#include "samples/cli/ingress_router/cluster.h"
#include "samples/cli/ingress_router/job.h"

/* One rank's part of the job, in its device's memory. */
typedef struct {
  sl_router router;
  const void *in;
  void *out;
  sl_u64 count;
  sl_type type;
} share;

/* Queues the routing on every rank, behind any scan. A failure stays on the harness. */
void route_across_nodes(harness *h, const nodes *n, router_job *job, const share *shares);

#endif
