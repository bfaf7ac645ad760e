/* One run of the ingress router as the host sees it. Nothing here calls CUDA, and every function
 * logs a failure. */
#ifndef SAMPLES_CLI_INGRESS_ROUTER_JOB_H
#define SAMPLES_CLI_INGRESS_ROUTER_JOB_H

#include "samples/cli/lib/array_job.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  array_options options;
  array_job array;
  bool json;
  int nodes;
  bool any_order;                       /* NCCL added the nodes' sums, in an order of its own */
  sl_router router;                     /* weights points into the options */
  sl_telemetry telemetry[SL_MAX_RANKS]; /* the run fills these */
} router_job;

extern const char router_usage[];

/* Reads the flags, and unless they ask for help reads or makes the input and checks the flags
 * against it. Free job->array even on failure. */
exit_status router_job_load(int argc, char **argv, router_job *job);

/* Checks that the ranks agree, and the sample's own data against the host's reference. Then writes
 * the output if asked to. */
bool router_job_deliver(router_job *job);

/* Prints how the ranks ran, and the telemetry. With --json, standard output gets only the JSON
 * object, and the rest goes to standard error. */
void router_job_report(const router_job *job);

#ifdef __cplusplus
}
#endif

#endif
