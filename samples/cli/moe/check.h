/* Holds a step of the MoE sample to references on the host. */
#ifndef SAMPLES_CLI_MOE_CHECK_H
#define SAMPLES_CLI_MOE_CHECK_H

#include "samples/cli/moe/job.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether the gate's ids, each expert's count and the output are exact, and the gate's weights
 * right to rounding. Logs an error if not. */
bool moe_check(const moe_job *job);

#ifdef __cplusplus
}
#endif

#endif
