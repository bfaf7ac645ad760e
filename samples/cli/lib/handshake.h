/* How the processes of a job find each other. Rank 0 listens only until all have come, so jobs that
 * share an address take turns. Both functions log a failure. */
#ifndef SAMPLES_CLI_LIB_HANDSHAKE_H
#define SAMPLES_CLI_LIB_HANDSHAKE_H

#include "samples/cli/lib/launcher.h"
#include "samples/cli/lib/log_error.h"

/* For rank 0: puts a connection to each rank k that comes in time in sockets[k], which was -1. */
exit_status handshake_accept(const placement *p, int *sockets);

/* For the other ranks: connects to rank 0. */
exit_status handshake_connect(const placement *p, int *socket);

#endif
