/* The rendezvous of a job with a process for each rank, over a TCP connection from each to rank 0.
 *
 *   rendezvous m;
 *   bool ok = rendezvous_open(&m, &place) &&
 *             rendezvous_share(&m, "share the id", true, 0, &id, sizeof id);
 *   return rendezvous_leave(&m, ok ? STATUS_DONE : STATUS_FAILED);
 *
 * Every process makes the same calls in the same order, and gets the same answers. Once one has
 * left, died, come late or fallen out of step, the rendezvous is over, and later calls fail at
 * once. A call logs a failure, unless it is the caller's own. `purpose` completes "came to ...". */
#ifndef SAMPLES_CLI_LIB_RENDEZVOUS_H
#define SAMPLES_CLI_LIB_RENDEZVOUS_H

#include <pthread.h>
#include <sluice/types.h>
#include <stddef.h>

#include "samples/cli/lib/launcher.h"
#include "samples/cli/lib/log_error.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  placement place;
  int socket[SL_MAX_RANKS]; /* to each rank, or -1 */
  bool over;
  int status; /* for every process to exit with, once it is over */

  const char *watched; /* or null */
  pthread_t watcher;
  int wake; /* ends the watcher */
} rendezvous;

/* Waits for every rank, and checks that all have the same command line. Leave even if this fails.
 */
bool rendezvous_open(rendezvous *m, const placement *place);

/* Waits for every rank, and returns whether all are ok. */
bool rendezvous_agree(rendezvous *m, const char *purpose, bool ok);

/* The same, and if all are ok gives them the data of rank `from`. A rank that is not ok may make
 * either call. */
bool rendezvous_share(rendezvous *m, const char *purpose, bool ok, int from, void *data,
                      size_t bytes);

/* These two go around a call that waits for other processes with no deadline, as NCCL's do. Nothing
 * can interrupt it, so if a rank dies or the time runs out, the process logs the error and exits.
 */
void rendezvous_watch(rendezvous *m, const char *purpose);
void rendezvous_unwatch(rendezvous *m);

/* Ends the rendezvous, and returns the worst exit status of any rank. */
int rendezvous_leave(rendezvous *m, int status);

#ifdef __cplusplus
}
#endif

#endif
