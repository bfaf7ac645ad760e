/* This process's part in a job that a launcher started. Without a launcher, or in a program that
 * never calls process_start, the process is the whole job. */
#ifndef SAMPLES_CLI_LIB_PROCESS_H
#define SAMPLES_CLI_LIB_PROCESS_H

#include "samples/cli/lib/rendezvous.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The first call of main. It guards the output, and under a launcher it joins the rendezvous, or
 * logs the error and exits. From then on only rank 0 has a standard output, and however they exit,
 * all have one status. */
void process_start(int argc, char **argv);

/* A program that must be the whole job calls these instead. After the first, a write that fails
 * raises no signal, and an exit with unwritten standard output is logged and is a failure. The
 * second exits under a launcher, and says why. */
void process_guard_output(void);
void process_refuse_launcher(const char *why);

/* Null without a launcher. */
rendezvous *process_rendezvous(void);

/* Whether this is the process that reports and writes files. */
bool process_leads(void);

/* The launcher's number of ranks, or `otherwise`. */
size_t process_ranks(size_t otherwise);

/* Whether the launcher, if any, started that many. `source` names what asks for them, such as a
 * flag or a file, for the error message. */
bool process_fits(size_t ranks, const char *source);

#ifdef __cplusplus
}
#endif

#endif
