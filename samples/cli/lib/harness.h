/* A team with one channel and its device memory: all that a sample needs in order to launch
 * kernels.
 *
 *   rig r;
 *   bool ok = rig_open_planned(&r, workload);
 *   work[k].data = rig_upload(&r, k, host, bytes);                   for each rank k
 *   ok = ok && rig_launch_planned(&r, workload, bytes, work, sizeof work[0]) && rig_finish(&r);
 *   rig_close(&r);
 *
 * Under a launcher every process makes the same calls, for every rank. Each acts on the rank that
 * it holds, and all get the same results and downloads.
 *
 * A call that fails complains, and makes the later ones fail without a word. */
#ifndef SAMPLES_CLI_LIB_HARNESS_H
#define SAMPLES_CLI_LIB_HARNESS_H

#include <stdbool.h>

#include "samples/cli/lib/process.h"
#include "samples/cli/lib/team.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rig_allocation rig_allocation;

typedef struct {
  team team;
  sl_owner owner[SL_MAX_RANKS]; /* for a rank that is not held, a copy to read settings from */
  cudaGraphExec_t graph[SL_MAX_RANKS];
  rig_allocation *allocations;
  meeting *meeting; /* null if this process holds every rank */
  bool ok;
  bool all_failed; /* and every process knows it */
} rig;

/* ---- Setting up ---- */

/* rig_start with the process's meeting, and rig_channel. Close the rig even if this fails. */
bool rig_open(rig *r, int ranks, const sl_config *config);

/* rig_open with the configuration that sl_make_plan gives a workload. */
bool rig_open_planned(rig *r, sl_workload work);

/* Makes the team, over the processes of m unless that is null. `ranks` is then their number, or 1
 * for a team of this process alone on its GPU. Close the rig even if this fails. */
bool rig_start(rig *r, int ranks, meeting *m);

/* Each gives a started rig its owners. Of moes[k], the pointers are good only where k is held. */
bool rig_channel(rig *r, const sl_config *config);
bool rig_moe(rig *r, const sl_moe_config *config, sl_moe *moes);

/* The same with any creator, which fills the owners of the held ranks or leaves its cause in
 * t->error. It may wait for other processes. */
typedef sl_status (*rig_creator)(team *t, const void *context, sl_owner *owners);
bool rig_create(rig *r, rig_creator create, const void *context);

/* ---- Memory ---- */

/* Memory on the rank's device that holds a copy of `from`, or zeros if that is null.
 * It lasts until rig_close, and is null where the rank is not held. */
void *rig_upload(rig *r, int rank, const void *from, size_t bytes);

/* Gives such memory new contents. */
bool rig_write(rig *r, int rank, void *to, const void *from, size_t bytes);

bool rig_download(rig *r, int rank, void *to, const void *from, size_t bytes);

/* ---- Running ---- */

/* Launches a kernel of one parameter on every rank, with a resident grid of up to a thread for each
 * of `packs`. Rank k's parameter is element k of an array. */
bool rig_launch(rig *r, const void *kernel, int threads, sl_u64 packs, void *parameters,
                size_t parameter_bytes);

/* The same in the launch that sl_make_plan gives a message of `bytes` bytes. */
bool rig_launch_planned(rig *r, sl_workload work, sl_u64 bytes, void *parameters,
                        size_t parameter_bytes);

/* sl_make_plan for the current device. */
sl_plan rig_plan(rig *r, sl_workload work, sl_u64 bytes);

/* Whether the rig is ok and holds the rank. If so, the rank's device is now current. */
bool rig_use(const rig *r, int rank);

/* sl_grid for the current device. */
unsigned rig_grid(rig *r, const void *kernel, int threads, sl_u64 packs);

/* What is launched on the rank's stream between these two becomes its graph, once. Call the second
 * only if the first succeeds, which it does not for a rank that is not held. */
bool rig_begin_capture(rig *r, int rank);
bool rig_end_capture(rig *r, int rank);

/* Launches the graphs of those ranks. */
bool rig_replay(rig *r, sl_ranks running);

/* Waits for every rank, and reports each one's fault. */
bool rig_finish(rig *r);

/* Waits for every rank, and leaves their faults for the caller to check. */
bool rig_wait(rig *r);

/* ---- The rest ---- */

/* These take the result of the caller's own call. `purpose` completes "CUDA could not ...". */
bool rig_cuda(rig *r, cudaError_t result, const char *purpose);
bool rig_sluice(rig *r, sl_status status);

/* Such as "NCCL with a GPU per rank, multicast". */
const char *rig_link(const rig *r);

void rig_close(rig *r);

#ifdef __cplusplus
}
#endif

#endif
