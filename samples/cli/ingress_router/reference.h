/* The ingress router's result, computed on the host: what the kernels are held to, bit for bit. */
#ifndef SAMPLES_CLI_INGRESS_ROUTER_REFERENCE_H
#define SAMPLES_CLI_INGRESS_ROUTER_REFERENCE_H

#include <sluice/policy.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Routes in[ranks][count] to out[count], and overwrites *telemetry.
 * router.weights is a host pointer or null; router.telemetry and router.clean are ignored. */
void router_reference(const void *in, int ranks, size_t count, sl_type type, sl_router router,
                      void *out, sl_telemetry *telemetry);

/* The same on `nodes` equal nodes, where the ranks of a node are added first and then the nodes.
 * slack, unless null, receives how far each result may move if the nodes come in another order. */
void router_reference_on_nodes(const void *in, int ranks, int nodes, size_t count, sl_type type,
                               sl_router router, void *out, sl_telemetry *telemetry, float *slack);

#ifdef __cplusplus
}
#endif

#endif
