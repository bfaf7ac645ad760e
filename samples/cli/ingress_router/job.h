/* One run of the ingress router as the host sees it. Nothing here calls CUDA, and every function
 * logs a failure. */
#ifndef SAMPLES_CLI_INGRESS_ROUTER_JOB_H
#define SAMPLES_CLI_INGRESS_ROUTER_JOB_H

#include "samples/cli/ingress_router/options.h"
#include "samples/cli/lib/array_job.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  array_job array;
  int nodes;
  bool any_order;                       /* NCCL added the nodes' sums, in an order of its own */
  sl_router router;                     /* weights points into the options */
  sl_telemetry telemetry[SL_MAX_RANKS]; /* the run fills these */
} router_job;

/* Reads or makes the input, and checks the options against it. Free job->array even on failure. */
exit_status router_job_load(const router_options *options, router_job *job);

/* Whether every rank has the same output and telemetry. */
bool router_job_ranks_agree(const router_job *job);

/* Whether rank 0's output and telemetry are router_reference's: bit for bit, or with any_order to
 * rounding. */
bool router_job_matches_reference(const router_job *job);

/* Converts the output to the file's type. A result that does not fit becomes 0, and the telemetry
 * counts it as overflowed. */
bool router_job_convert_back(router_job *job);

#ifdef __cplusplus
}
#endif

#endif
