/* Ranks that one process drives, each with a device and a stream: a GPU per rank over NCCL, or all
 * on one GPU in loopback. With a process for each rank, each has a team that holds only its own.
 *
 *   team t;
 *   if (team_create(&t, 8, TEAM_AUTO) != SL_OK) puts(t.error);
 *   team_channel(&t, &config, owners);
 *   team_use(&t, r);                                                 for each rank r
 *   kernel<<<blocks, threads, 0, t.stream[r]>>>(owners[r].channel);
 *   team_wait(&t);
 *
 * A call that fails leaves its cause in t.error. */
#ifndef SAMPLES_CLI_LIB_TEAM_H
#define SAMPLES_CLI_LIB_TEAM_H

#include <nccl.h>
#include <sluice/host.h>
#include <sluice/moe_host.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A GPU has at most this many hardware queues, and each loopback rank needs its own. */
#define TEAM_MAX_LOOPBACK_RANKS 32

typedef enum { TEAM_AUTO, TEAM_NCCL, TEAM_LOOPBACK } team_kind;

typedef struct {
  team_kind kind; /* never TEAM_AUTO once created */
  int ranks;
  int first, held; /* this process drives ranks first to first + held - 1 */
  int sharers;     /* ranks on each device, for sl_grid */
  int device[SL_MAX_RANKS];
  cudaStream_t stream[SL_MAX_RANKS];
  ncclComm_t comm[SL_MAX_RANKS]; /* null in loopback */
  char error[1024];
} team;

/* Makes a team, or returns SL_UNSUPPORTED if this machine cannot run it.
 * TEAM_AUTO takes NCCL if there is a GPU per rank and a library that suits the headers, else
 * loopback. Call it before any other CUDA call: loopback needs a setting that CUDA reads once. */
sl_status team_create(team *t, int ranks, team_kind kind);

/* How many ranks one process can have over NCCL. */
int team_most_nccl_ranks(int gpus);

/* team_create for a process that holds one rank, in two steps. The first is local, and takes GPU
 * local_rank, or the only one that the process sees. The second waits, with no deadline, for every
 * rank to bring the id that ncclGetUniqueId gave one of them. */
sl_status team_create_rank(team *t, int ranks, int rank, int local_rank);
sl_status team_connect(team *t, const ncclUniqueId *id);

/* Makes a channel over the team, and fills owners[r] for each rank r that it holds. */
sl_status team_channel(team *t, const sl_config *config, sl_owner *owners);

/* The same for routed tokens, and fills moes[r] too. */
sl_status team_moe(team *t, const sl_moe_config *config, sl_owner *owners, sl_moe *moes);
typedef sl_status (*team_moe_creator)(team *, const sl_moe_config *, sl_owner *, sl_moe *);

/* Fails unless the team's ranks lie on so many nodes, as --nodes says. */
sl_status team_check_nodes(team *t, int nodes);

/* Whether this process drives the rank. The arrays of a team say nothing of any other. */
bool team_holds(const team *t, int rank);

/* Makes the rank's device current, if the team holds it. */
void team_use(const team *t, int rank);

/* Waits for every held rank's stream, and returns the first error. */
sl_status team_wait(team *t);

/* Frees the team, after its channels have been destroyed. It keeps t->error, and may be repeated or
 * follow a team_create that failed. */
void team_destroy(team *t);

#ifdef __cplusplus
}
#endif

#endif
