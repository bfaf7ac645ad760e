/* What the MoE sample prints. */
#ifndef SAMPLES_CLI_MOE_REPORT_H
#define SAMPLES_CLI_MOE_REPORT_H

#include "samples/cli/moe/job.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Prints the report on standard output. With --json the words go to standard error, and standard
 * output gets one object. Logs an error if it cannot write. */
bool moe_report(const moe_options *options, const moe_job *job);

#ifdef __cplusplus
}
#endif

#endif
