/* What the ingress router prints about a finished job. */
#ifndef SAMPLES_CLI_INGRESS_ROUTER_REPORT_H
#define SAMPLES_CLI_INGRESS_ROUTER_REPORT_H

#include <stdbool.h>

#include "samples/cli/ingress_router/job.h"
#include "samples/cli/ingress_router/options.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Prints how the ranks ran, and the telemetry. With --json, standard output gets only the JSON
 * object, and the rest goes to standard error. Logs an error if standard output cannot be written.
 */
bool router_report(const router_options *options, const router_job *job);

#ifdef __cplusplus
}
#endif

#endif
