/* One run of the all-reduce sample as the host sees it. Nothing here calls CUDA, and every function
 * logs a failure. */
#ifndef SAMPLES_CLI_ALL_REDUCE_JOB_H
#define SAMPLES_CLI_ALL_REDUCE_JOB_H

#include "samples/cli/lib/array_job.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  array_options options;
  array_job array;
  sl_op op;
  sl_filter filter; /* weights points into the options */
} reduce_job;

extern const char reduce_usage[];

/* Reads the flags, and unless they ask for help reads or makes the input and checks that the kit
 * can reduce it that way. Free job->array even on failure. */
exit_status reduce_job_load(int argc, char **argv, reduce_job *job);

/* Checks the output against the host's reference, writes it if asked to, and reports. */
bool reduce_job_deliver(reduce_job *job);

#ifdef __cplusplus
}
#endif

#endif
