/* One run of the MoE sample as the host sees it: data that is read from files or made up, and the
 * results of a step. */
#ifndef SAMPLES_CLI_MOE_JOB_H
#define SAMPLES_CLI_MOE_JOB_H

#include <sluice/moe_host.h>

#include "samples/cli/lib/log_error.h"
#include "samples/cli/lib/npy.h"
#include "samples/cli/moe/options.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One rank's part. Each array has room for the job's tokens. */
typedef struct {
  sl_u32 tokens;  /* in this step */
  char *in, *out; /* [token][hidden] of config.type */
  float *logits;  /* [token][expert], if the job gates */
  int *ids;       /* [token][choice] */
  float *weights;
  sl_moe_skipped skipped;
} moe_share;

typedef struct {
  sl_moe_config config;
  int ranks, nodes;
  size_t tokens; /* on each rank, at most */
  size_t row_bytes;
  size_t steps;
  bool gates;     /* the data is made up, and the device chooses ids and weights */
  npy_array file; /* the tokens as they were read, and then the output */
  moe_share share[SL_MAX_RANKS];
  sl_u32 *rows_per_expert;
  bool loopback;
} moe_job;

/* Reads and checks the input, and that the output can be written. Logs an error unless it is done.
 * Free the job in either case. */
exit_status moe_job_load(const moe_options *options, moe_job *job);

/* If the job gates, makes up the step's token counts, tokens and logits. Unused rows are NaN. */
void moe_job_start_step(moe_job *job, size_t step);

/* Whether the gate's ids, each expert's count and the output are exact, and the gate's weights
 * right to rounding. Logs an error if not. */
bool moe_check(const moe_job *job);

/* Prints the report on standard output. With --json the words go to standard error, and standard
 * output gets one object. Logs a failure. */
bool moe_report(const moe_options *options, const moe_job *job);

/* Writes every rank's output in the type of the tokens' file. Logs a failure. */
bool moe_job_write(moe_job *job, const char *path);

void moe_job_free(moe_job *job);

#ifdef __cplusplus
}
#endif

#endif
