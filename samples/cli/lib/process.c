#include "samples/cli/lib/process.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static rendezvous job;

/* Flushes, and turns success into failure if any output was lost. */
static int with_output(int status) {
  bool flushed = fflush(stdout) == 0;
  if (status != STATUS_DONE || (flushed && !ferror(stdout))) return status;
  log_error("cannot write to standard output: %s", flushed ? "a write failed" : strerror(errno));
  return STATUS_FAILED;
}

/* It flushes first, since a launcher may end every process as soon as one has exited. */
static void leave(int status, void *unused) {
  (void)unused;
  int final = with_output(status);
  if (process_rendezvous() != NULL) final = rendezvous_leave(&job, final);
  if (final != status) _exit(final);
}

void process_guard_output(void) {
  (void)signal(SIGPIPE, SIG_IGN);
  (void)signal(SIGXFSZ, SIG_IGN);
  if (on_exit(leave, NULL) == 0) return;
  log_error("cannot set up the exit of the process");
  exit(STATUS_FAILED);
}

void process_start(int argc, char **argv) {
  process_guard_output();
  placement place;
  if (!launcher_read(argc, argv, &place)) exit(STATUS_BAD_INPUT);
  if (place.launcher == NULL) return;
  const char *why_alone = getenv("SLUICE_ONE_PROCESS"); /* from tools/run_sample.sh */
  if (why_alone != NULL && place.ranks > 1) {
    log_error("cannot run here as one of %s's %d processes: %s", place.launcher, place.ranks,
              why_alone);
    exit(STATUS_FAILED);
  }
  if (!rendezvous_open(&job, &place)) exit(job.status);
  if (!process_leads() && !freopen("/dev/null", "w", stdout)) {
    log_error("rank %d cannot set up its standard output", place.rank);
    exit(STATUS_FAILED);
  }
}

void process_refuse_launcher(const char *why) {
  placement place;
  if (!launcher_read(0, NULL, &place)) exit(STATUS_BAD_INPUT);
  if (place.launcher == NULL) return;
  log_error("%s: start it without %s, or as one process with SLUICE_LAUNCHER=none", why,
            place.launcher);
  exit(STATUS_BAD_INPUT);
}

rendezvous *process_rendezvous(void) { return job.place.launcher != NULL ? &job : NULL; }

bool process_leads(void) { return job.place.rank == 0; }

size_t process_ranks(size_t otherwise) {
  return job.place.launcher != NULL ? (size_t)job.place.ranks : otherwise;
}

bool process_fits(size_t ranks, const char *source) {
  if (process_ranks(ranks) == ranks) return true;
  return log_error("%s asks for %zu rank%s, but %s started %d: make them the same%s", source, ranks,
                   ranks == 1 ? "" : "s", job.place.launcher, job.place.ranks,
                   job.place.ranks == 1 ? ", or set SLUICE_LAUNCHER=none" : "");
}
