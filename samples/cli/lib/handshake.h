/* How the processes of a job find each other. Rank 0 listens only until all have come, so jobs that
 * share an address take turns. Both functions complain on failure. */
#ifndef SAMPLES_CLI_LIB_ARRIVAL_H
#define SAMPLES_CLI_LIB_ARRIVAL_H

#include "samples/cli/lib/launcher.h"
#include "samples/cli/lib/log_error.h"

/* For rank 0: puts a connection to each rank k that comes in time in sockets[k], which was -1. */
exit_status arrival_admit(const placement *p, int *sockets);

/* For the other ranks: connects to rank 0. */
exit_status arrival_join(const placement *p, int *socket);

#endif
