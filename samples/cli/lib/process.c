#include "samples/cli/lib/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static rendezvous job;

static void leave(int status, void *unused) {
  (void)unused;
  (void)fflush(NULL); /* a launcher may end every process as soon as one has exited */
  int agreed = rendezvous_leave(&job, status);
  if (agreed != status) _exit(agreed);
}

void process_start(int argc, char **argv) {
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
  if (on_exit(leave, NULL) != 0 || (!process_leads() && !freopen("/dev/null", "w", stdout))) {
    log_error("rank %d cannot set up its exit and its standard output", place.rank);
    exit(STATUS_FAILED);
  }
}

void process_start_alone(const char *why) {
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
