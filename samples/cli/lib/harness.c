#include "samples/cli/lib/harness.h"

#include "samples/cli/lib/log_error.h"

struct rig_allocation {
  rig_allocation *next;
  int rank;
  void *memory;
};

bool rig_cuda(rig *r, cudaError_t result, const char *purpose) {
  if (result != cudaSuccess && r->ok)
    r->ok = log_error("CUDA could not %s: %s", purpose, cudaGetErrorString(result));
  return r->ok;
}

static bool status_ok(rig *r, sl_status status, const char *cause) {
  if (status != SL_OK && r->ok)
    r->ok = log_error("%s%s", status == SL_UNSUPPORTED ? "cannot run here: " : "", cause);
  return r->ok;
}

bool rig_sluice(rig *r, sl_status status) { return status_ok(r, status, sl_last_error()); }

bool rig_use(const rig *r, int rank) {
  if (r->ok) team_use(&r->team, rank);
  return r->ok && team_holds(&r->team, rank);
}

/* ---- Keeping processes in step ---- */

/* One that has failed says so at the next of these calls, whichever the others are making. */
static bool share(rig *r, const char *purpose, int from, void *data, size_t bytes) {
  if (r->meeting == NULL || r->all_failed) return r->ok;
  r->ok = meeting_share(r->meeting, purpose, r->ok, from, data, bytes);
  r->all_failed = !r->ok;
  return r->ok;
}

static bool agree(rig *r, const char *purpose) { return share(r, purpose, 0, NULL, 0); }

static void watch(const rig *r, const char *purpose) {
  if (r->meeting != NULL) meeting_watch(r->meeting, purpose);
}

static void unwatch(const rig *r) {
  if (r->meeting != NULL) meeting_unwatch(r->meeting);
}

/* ---- Setting up ---- */

static bool join(rig *r, int ranks, int rank, int local_rank) {
  if (!agree(r, "choose a GPU")) return false; /* bad input is reported before a missing GPU */
  ncclUniqueId id = {{0}};
  if (status_ok(r, team_create_rank(&r->team, ranks, rank, local_rank), r->team.error) &&
      rank == 0) {
    ncclResult_t result = ncclGetUniqueId(&id);
    if (result != ncclSuccess)
      r->ok = log_error("NCCL could not make an id: %s", ncclGetErrorString(result));
  }
  if (!share(r, "share NCCL's id", 0, &id, sizeof id)) return false;
  watch(r, "connect the GPUs");
  sl_status status = team_connect(&r->team, &id);
  unwatch(r);
  status_ok(r, status, r->team.error);
  return agree(r, "connect the GPUs");
}

bool rig_start(rig *r, int ranks, meeting *m) {
  memset(r, 0, sizeof *r);
  r->ok = true;
  if (m == NULL) return status_ok(r, team_create(&r->team, ranks, TEAM_AUTO), r->team.error);
  if (ranks == 1) return join(r, 1, 0, m->place.local_rank);
  r->meeting = m;
  if (ranks != m->place.ranks)
    r->ok = log_error("the job has %d ranks and %d processes", ranks, m->place.ranks);
  return join(r, ranks, m->place.rank, m->place.local_rank);
}

bool rig_create(rig *r, rig_creator create, const void *context) {
  const char *purpose = "make the channel";
  if (!agree(r, purpose)) return false;
  watch(r, purpose);
  sl_status status = create(&r->team, context, r->owner);
  unwatch(r);
  for (int rank = 0; rank < r->team.ranks; rank++) {
    if (!team_holds(&r->team, rank)) r->owner[rank] = r->owner[r->team.first];
  }
  status_ok(r, status, r->team.error);
  return agree(r, purpose);
}

static sl_status create_channel(team *t, const void *config, sl_owner *owners) {
  return team_channel(t, config, owners);
}

bool rig_channel(rig *r, const sl_config *config) { return rig_create(r, create_channel, config); }

typedef struct {
  const sl_moe_config *config;
  sl_moe *moes;
} moe_order;

static sl_status create_moe(team *t, const void *context, sl_owner *owners) {
  const moe_order *order = context;
  return team_moe(t, order->config, owners, order->moes);
}

bool rig_moe(rig *r, const sl_moe_config *config, sl_moe *moes) {
  rig_create(r, create_moe, &(moe_order){config, moes});
  for (int rank = 0; rank < r->team.ranks; rank++)
    share(r, "share the layout", rank, &moes[rank], sizeof moes[rank]);
  return r->ok;
}

bool rig_open(rig *r, int ranks, const sl_config *config) {
  return rig_start(r, ranks, process_meeting()) && rig_channel(r, config);
}

bool rig_open_planned(rig *r, sl_workload work) {
  if (!rig_start(r, work.ranks, process_meeting())) return false;
  work.kernel = work.two_shot_kernel = NULL; /* no device is current yet */
  sl_plan plan = rig_plan(r, work, work.max_bytes);
  return rig_channel(r, &plan.config);
}

/* ---- Memory ---- */

/* Copies in either direction, or with a null source fills with zeros, and waits for that. */
bool rig_write(rig *r, int rank, void *to, const void *from, size_t bytes) {
  if (bytes == 0 || !rig_use(r, rank)) return r->ok;
  const char *purpose = "copy between host and GPU";
  cudaStream_t stream = r->team.stream[rank];
  return rig_cuda(r,
                  from == NULL ? cudaMemsetAsync(to, 0, bytes, stream)
                               : cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream),
                  purpose) &&
         rig_cuda(r, cudaStreamSynchronize(stream), purpose);
}

void *rig_upload(rig *r, int rank, const void *from, size_t bytes) {
  if (bytes == 0 || !rig_use(r, rank)) return NULL;
  rig_allocation *allocation = malloc(sizeof *allocation);
  if (allocation == NULL) {
    r->ok = log_error("the host is out of memory");
    return NULL;
  }
  *allocation = (rig_allocation){r->allocations, rank, NULL};
  r->allocations = allocation;
  rig_cuda(r, cudaMalloc(&allocation->memory, bytes), "allocate device memory");
  rig_write(r, rank, allocation->memory, from, bytes);
  return allocation->memory;
}

bool rig_download(rig *r, int rank, void *to, const void *from, size_t bytes) {
  rig_write(r, rank, to, from, bytes);
  return share(r, "share a result", rank, to, bytes);
}

/* ---- Running ---- */

unsigned rig_grid(rig *r, const void *kernel, int threads, sl_u64 packs) {
  unsigned blocks = 1;
  if (r->ok) rig_sluice(r, sl_grid(kernel, threads, 0, packs, r->team.sharers, &blocks));
  return blocks;
}

sl_plan rig_plan(rig *r, sl_workload work, sl_u64 bytes) {
  sl_plan plan = {0};
  work.sharers = r->team.sharers;
  if (r->ok) rig_sluice(r, sl_make_plan(&work, bytes, &plan));
  return plan;
}

/* The ranks' kernels wait for each other, so all that could block a host comes before this. */
static bool launch(rig *r, const sl_plan *plans, void *parameters, size_t parameter_bytes) {
  agree(r, "launch");
  for (int rank = r->team.first; rig_use(r, rank); rank++) {
    const sl_plan *plan = &plans[rank];
    void *parameter = (char *)parameters + (size_t)rank * parameter_bytes;
    dim3 grid = {plan->blocks, 1, 1}, block = {plan->threads, 1, 1};
    rig_cuda(r,
             cudaLaunchKernel(plan->kernel, grid, block, &parameter, plan->shared_bytes,
                              r->team.stream[rank]),
             "launch a kernel");
  }
  return r->ok;
}

bool rig_launch(rig *r, const void *kernel, int threads, sl_u64 packs, void *parameters,
                size_t parameter_bytes) {
  sl_plan plans[SL_MAX_RANKS] = {0};
  for (int rank = r->team.first; rig_use(r, rank); rank++) {
    plans[rank] = (sl_plan){.kernel = kernel,
                            .blocks = rig_grid(r, kernel, threads, packs),
                            .threads = (unsigned)threads};
  }
  return launch(r, plans, parameters, parameter_bytes);
}

bool rig_launch_planned(rig *r, sl_workload work, sl_u64 bytes, void *parameters,
                        size_t parameter_bytes) {
  sl_plan plans[SL_MAX_RANKS] = {0};
  for (int rank = r->team.first; rig_use(r, rank); rank++) plans[rank] = rig_plan(r, work, bytes);
  return launch(r, plans, parameters, parameter_bytes);
}

bool rig_begin_capture(rig *r, int rank) {
  return rig_use(r, rank) &&
         rig_cuda(r, cudaStreamBeginCapture(r->team.stream[rank], cudaStreamCaptureModeThreadLocal),
                  "capture a graph");
}

/* The upload comes now, and not later behind a kernel that waits. */
bool rig_end_capture(rig *r, int rank) {
  const char *purpose = "capture a graph";
  cudaStream_t stream = r->team.stream[rank];
  cudaGraph_t graph = NULL;
  rig_cuda(r, cudaGetLastError(), purpose);
  bool ok = rig_cuda(r, cudaStreamEndCapture(stream, &graph), purpose) &&
            rig_cuda(r, cudaGraphInstantiate(&r->graph[rank], graph, 0), purpose) &&
            rig_cuda(r, cudaGraphUpload(r->graph[rank], stream), purpose) &&
            rig_cuda(r, cudaStreamSynchronize(stream), purpose);
  if (graph != NULL) (void)cudaGraphDestroy(graph);
  return ok;
}

bool rig_replay(rig *r, sl_ranks running) {
  agree(r, "launch");
  for (int rank = r->team.first; rig_use(r, rank); rank++) {
    if (!sl_ranks_has(running, rank)) continue;
    rig_cuda(r, cudaGraphLaunch(r->graph[rank], r->team.stream[rank]), "launch a graph");
  }
  return r->ok;
}

/* The kit's kernels have deadlines, but a stream may also hold one of NCCL's. */
static sl_status drain(rig *r) {
  watch(r, "finish the kernels");
  sl_status status = team_wait(&r->team);
  unwatch(r);
  return status;
}

static bool wait_here(rig *r) { return r->ok && status_ok(r, drain(r), r->team.error); }

bool rig_wait(rig *r) {
  wait_here(r);
  return agree(r, "finish the kernels");
}

bool rig_finish(rig *r) {
  bool launched = r->ok;
  wait_here(r);
  /* Ranks may blame different peers, so hear them all, and most of all when a GPU has failed. */
  for (int rank = r->team.first; launched && team_holds(&r->team, rank); rank++) {
    if (sl_check(&r->owner[rank], NULL) != SL_OK) r->ok = log_error("%s", sl_last_error());
  }
  return agree(r, "finish the kernels");
}

const char *rig_link(const rig *r) {
  if (r->team.kind == TEAM_LOOPBACK) return "loopback on one GPU, unicast";
  return r->owner[0].multicast ? "NCCL with a GPU per rank, multicast"
                               : "NCCL with a GPU per rank, unicast";
}

/* ---- Closing ---- */

static void release(rig *r) {
  team *t = &r->team;
  while (r->allocations != NULL) {
    rig_allocation *allocation = r->allocations;
    r->allocations = allocation->next;
    team_use(t, allocation->rank);
    (void)cudaFree(allocation->memory);
    free(allocation);
  }
  for (int rank = t->first; team_holds(t, rank); rank++) {
    team_use(t, rank);
    if (r->graph[rank] != NULL) (void)cudaGraphExecDestroy(r->graph[rank]);
    (void)sl_destroy(&r->owner[rank]);
  }
  if (r->meeting != NULL && r->meeting->over && t->comm[t->first] != NULL) {
    (void)ncclCommAbort(t->comm[t->first]); /* ncclCommDestroy may wait for a rank that has gone */
    t->comm[t->first] = NULL;
  }
  team_destroy(t);
}

void rig_close(rig *r) {
  /* After a failed launch, the ranks that did start would wait until their deadline. */
  for (int rank = r->team.first; team_holds(&r->team, rank); rank++) sl_abort(&r->owner[rank]);
  (void)drain(r);
  if (!r->ok) agree(r, "close");
  /* Nothing is freed while another process's kernel may still write to it. */
  if (r->meeting != NULL) meeting_agree(r->meeting, "close", true);
  watch(r, "close");
  release(r);
  unwatch(r);
}
