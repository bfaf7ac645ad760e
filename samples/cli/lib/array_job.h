/* An array to reduce over its first axis, as the host sees it: the input that the options describe,
 * and room for every rank's output. Nothing here calls CUDA, and every function logs a
 * failure. */
#ifndef SAMPLES_CLI_LIB_ARRAY_JOB_H
#define SAMPLES_CLI_LIB_ARRAY_JOB_H

#include <stdio.h>

#include "samples/cli/lib/array_options.h"
#include "samples/cli/lib/log_error.h"
#include "samples/cli/lib/npy.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  int ranks;
  size_t count;      /* elements on each rank */
  size_t rank_bytes; /* their size */
  sl_type type;
  sl_config channel;
  sl_workload work; /* with the form that was planned, and no kernel */
  npy_array file;   /* the input as it was read or made, and then the output */
  char *in;         /* [ranks][count], of type */

  /* The run fills these. */
  char *out; /* like in */
  sl_algorithm algorithm;
  const char *link;
  size_t symmetric_bytes; /* on one rank */
} array_job;

/* Reads the input, or makes values from -1 to 1 or small integers, and checks the options against
 * it. Free the job even on failure. */
exit_status array_job_load(const array_options *options, array_job *job);

/* Plans the job's message in a form, which may be SL_FORM_AUTO, and gives job->channel what that
 * needs. Lanes that it already has stand for the packs in flight. */
bool array_job_plan(array_job *job, sl_form form);

/* The form of --algo: rounds for an algorithm that has no tiles. */
sl_form array_job_form(const array_options *options);

/* Converts the file to the job's type, in job->in. It refuses to change an integer. */
bool array_job_convert_in(array_job *job);

/* Converts the output to the file's type, in job->file. It refuses to change an integer. */
bool array_job_convert_back(array_job *job);

/* Whether a rank's output is `out` bit for bit. whose names that for the error message. */
bool array_job_rank_holds(const array_job *job, int rank, const void *out, const char *whose);

/* Whether every rank has the same output. */
bool array_job_ranks_agree(const array_job *job);

/* Prints a line about the input and one about the channel. */
void array_job_print(FILE *to, const array_options *options, const array_job *job);

void array_job_free(array_job *job);

#ifdef __cplusplus
}
#endif

#endif
