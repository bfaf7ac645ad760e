/* A team with one channel and its device memory: all that a sample needs in order to launch
 * kernels.
 *
 *   harness h;
 *   harness_open_planned(&h, workload);
 *   work[k].data = harness_upload(&h, k, host, bytes);                   for each rank k
 *   harness_launch_planned(&h, workload, bytes, work, sizeof work[0]);
 *   bool ok = harness_finish(&h);
 *   harness_close(&h);
 *
 * Under a launcher every process makes the same calls, for every rank. Each acts on the rank that
 * it holds, and all get the same results and downloads.
 *
 * A call that fails logs the error, and makes the later ones fail without a word. */
#ifndef SAMPLES_CLI_LIB_HARNESS_H
#define SAMPLES_CLI_LIB_HARNESS_H

#include <stdbool.h>

#include "samples/cli/lib/process.h"
#include "samples/cli/lib/team.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct harness_allocation harness_allocation;

typedef struct {
  team team;
  sl_owner owner[SL_MAX_RANKS]; /* for a rank that is not held, a copy to read settings from */
  cudaGraphExec_t graph[SL_MAX_RANKS];
  harness_allocation *allocations;
  rendezvous *rendezvous; /* null if this process holds every rank */
  bool ok;
  bool all_failed; /* and every process knows it */
} harness;

/* ---- Setting up ---- */

/* harness_start with the process's rendezvous, and harness_channel. Close the harness even if this
 * fails. */
bool harness_open(harness *h, int ranks, const sl_config *config);

/* harness_open with the configuration that sl_make_plan gives a workload. */
bool harness_open_planned(harness *h, sl_workload work);

/* Makes the team, over the processes of m unless that is null. `ranks` is then their number, or 1
 * for a team of this process alone on its GPU. Close the harness even if this fails. */
bool harness_start(harness *h, int ranks, rendezvous *m);

/* Each gives a started harness its owners. Of moes[k], the pointers are good only where k is held.
 */
bool harness_channel(harness *h, const sl_config *config);
bool harness_moe(harness *h, int nodes, team_moe_creator create, const sl_moe_config *config,
                 sl_moe *moes);

/* The same with any creator, which fills the owners of the held ranks or leaves its cause in
 * t->error. It may wait for other processes. */
typedef sl_status (*harness_creator)(team *t, const void *context, sl_owner *owners);
bool harness_create(harness *h, harness_creator create, const void *context);

/* ---- Memory ---- */

/* Memory on the rank's device that holds a copy of `from`, or zeros if that is null.
 * It lasts until harness_close, and is null where the rank is not held. */
void *harness_upload(harness *h, int rank, const void *from, size_t bytes);

/* Gives such memory new contents. */
bool harness_write(harness *h, int rank, void *to, const void *from, size_t bytes);

bool harness_download(harness *h, int rank, void *to, const void *from, size_t bytes);

/* ---- Running ---- */

/* Launches a kernel of one parameter on every rank, with a resident grid of up to a thread for each
 * of `packs`. Rank k's parameter is element k of an array. */
bool harness_launch(harness *h, const void *kernel, int threads, sl_u64 packs, void *parameters,
                    size_t parameter_bytes);

/* The same in the launch that sl_make_plan gives a message of `bytes` bytes. */
bool harness_launch_planned(harness *h, sl_workload work, sl_u64 bytes, void *parameters,
                            size_t parameter_bytes);

/* For a launch of the caller's own: waits for the other processes. The ranks' kernels wait for each
 * other, so all that could block a host comes before this. */
bool harness_ready(harness *h);

/* sl_make_plan for the current device. */
sl_plan harness_plan(harness *h, sl_workload work, sl_u64 bytes);

/* Whether the harness is ok and holds the rank. If so, the rank's device is now current. */
bool harness_use(const harness *h, int rank);

/* sl_grid for the current device. */
unsigned harness_grid(harness *h, const void *kernel, int threads, sl_u64 packs);

/* What is launched on the rank's stream between these two becomes its graph, once. Call the second
 * only if the first succeeds, which it does not for a rank that is not held. */
bool harness_begin_capture(harness *h, int rank);
bool harness_end_capture(harness *h, int rank);

/* Launches every rank's graph. */
bool harness_replay(harness *h);

/* Waits for every rank, and reports each one's fault. */
bool harness_finish(harness *h);

/* ---- The rest ---- */

/* Takes the result of the caller's own call. `purpose` completes "CUDA could not ...". */
bool harness_cuda(harness *h, cudaError_t result, const char *purpose);

/* Such as "NCCL with a GPU per rank, multicast". */
const char *harness_link(const harness *h);

void harness_close(harness *h);

#ifdef __cplusplus
}
#endif

#endif
