#include "samples/cli/lib/harness.h"

#include "samples/cli/lib/log_error.h"

struct harness_allocation {
  harness_allocation *next;
  int rank;
  void *memory;
};

bool harness_cuda(harness *h, cudaError_t result, const char *purpose) {
  if (result != cudaSuccess && h->ok)
    h->ok = log_error("CUDA could not %s: %s", purpose, cudaGetErrorString(result));
  return h->ok;
}

static bool status_ok(harness *h, sl_status status, const char *cause) {
  if (status != SL_OK && h->ok)
    h->ok = log_error("%s%s", status == SL_UNSUPPORTED ? "cannot run here: " : "", cause);
  return h->ok;
}

static bool kit_ok(harness *h, sl_status status) { return status_ok(h, status, sl_last_error()); }

bool harness_use(const harness *h, int rank) {
  if (h->ok) team_use(&h->team, rank);
  return h->ok && team_holds(&h->team, rank);
}

/* ---- Keeping processes in step ---- */

/* One that has failed says so at the next of these calls, whichever the others are making. */
static bool share(harness *h, const char *purpose, int from, void *data, size_t bytes) {
  if (h->rendezvous == NULL || h->all_failed) return h->ok;
  h->ok = rendezvous_share(h->rendezvous, purpose, h->ok, from, data, bytes);
  h->all_failed = !h->ok;
  return h->ok;
}

static bool agree(harness *h, const char *purpose) { return share(h, purpose, 0, NULL, 0); }

static void watch(const harness *h, const char *purpose) {
  if (h->rendezvous != NULL) rendezvous_watch(h->rendezvous, purpose);
}

static void unwatch(const harness *h) {
  if (h->rendezvous != NULL) rendezvous_unwatch(h->rendezvous);
}

/* ---- Setting up ---- */

static bool join(harness *h, int ranks, int rank, int local_rank) {
  if (!agree(h, "choose a GPU")) return false; /* bad input is reported before a missing GPU */
  ncclUniqueId id = {{0}};
  if (status_ok(h, team_create_rank(&h->team, ranks, rank, local_rank), h->team.error) &&
      rank == 0) {
    ncclResult_t result = ncclGetUniqueId(&id);
    if (result != ncclSuccess)
      h->ok = log_error("NCCL could not make an id: %s", ncclGetErrorString(result));
  }
  if (!share(h, "share NCCL's id", 0, &id, sizeof id)) return false;
  watch(h, "connect the GPUs");
  sl_status status = team_connect(&h->team, &id);
  unwatch(h);
  status_ok(h, status, h->team.error);
  return agree(h, "connect the GPUs");
}

bool harness_start(harness *h, int ranks, rendezvous *m) {
  memset(h, 0, sizeof *h);
  h->ok = true;
  if (m == NULL) return status_ok(h, team_create(&h->team, ranks, TEAM_AUTO), h->team.error);
  if (ranks == 1) return join(h, 1, 0, m->place.local_rank);
  h->rendezvous = m;
  if (ranks != m->place.ranks)
    h->ok = log_error("the job has %d ranks and %d processes", ranks, m->place.ranks);
  return join(h, ranks, m->place.rank, m->place.local_rank);
}

bool harness_create(harness *h, harness_creator create, const void *context) {
  const char *purpose = "make the channel";
  if (!agree(h, purpose)) return false;
  watch(h, purpose);
  sl_status status = create(&h->team, context, h->owner);
  unwatch(h);
  for (int rank = 0; rank < h->team.ranks; rank++) {
    if (!team_holds(&h->team, rank)) h->owner[rank] = h->owner[h->team.first];
  }
  status_ok(h, status, h->team.error);
  return agree(h, purpose);
}

static sl_status create_channel(team *t, const void *config, sl_owner *owners) {
  return team_channel(t, config, owners);
}

bool harness_channel(harness *h, const sl_config *config) {
  return harness_create(h, create_channel, config);
}

typedef struct {
  int nodes;
  team_moe_creator create;
  const sl_moe_config *config;
  sl_moe *moes;
} moe_request;

static sl_status create_moe(team *t, const void *context, sl_owner *owners) {
  const moe_request *request = context;
  sl_status status = request->nodes == 1 ? SL_OK : team_check_nodes(t, request->nodes);
  return status == SL_OK ? request->create(t, request->config, owners, request->moes) : status;
}

bool harness_moe(harness *h, int nodes, team_moe_creator create, const sl_moe_config *config,
                 sl_moe *moes) {
  harness_create(h, create_moe, &(moe_request){nodes, create, config, moes});
  for (int rank = 0; rank < h->team.ranks; rank++)
    share(h, "share the layout", rank, &moes[rank], sizeof moes[rank]);
  return h->ok;
}

bool harness_open(harness *h, int ranks, const sl_config *config) {
  return harness_start(h, ranks, process_rendezvous()) && harness_channel(h, config);
}

bool harness_open_planned(harness *h, sl_workload work) {
  if (!harness_start(h, work.ranks, process_rendezvous())) return false;
  work.kernel = work.two_shot_kernel = NULL; /* no device is current yet */
  sl_plan plan = harness_plan(h, work, work.max_bytes);
  return harness_channel(h, &plan.config);
}

/* ---- Memory ---- */

/* Copies in either direction, or with a null source fills with zeros, and waits for that. */
bool harness_write(harness *h, int rank, void *to, const void *from, size_t bytes) {
  if (bytes == 0 || !harness_use(h, rank)) return h->ok;
  const char *purpose = "copy between host and GPU";
  cudaStream_t stream = h->team.stream[rank];
  return harness_cuda(h,
                      from == NULL ? cudaMemsetAsync(to, 0, bytes, stream)
                                   : cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream),
                      purpose) &&
         harness_cuda(h, cudaStreamSynchronize(stream), purpose);
}

void *harness_upload(harness *h, int rank, const void *from, size_t bytes) {
  if (bytes == 0 || !harness_use(h, rank)) return NULL;
  harness_allocation *allocation = malloc(sizeof *allocation);
  if (allocation == NULL) {
    h->ok = log_error("the host is out of memory");
    return NULL;
  }
  *allocation = (harness_allocation){h->allocations, rank, NULL};
  h->allocations = allocation;
  harness_cuda(h, cudaMalloc(&allocation->memory, bytes), "allocate device memory");
  harness_write(h, rank, allocation->memory, from, bytes);
  return allocation->memory;
}

bool harness_download(harness *h, int rank, void *to, const void *from, size_t bytes) {
  harness_write(h, rank, to, from, bytes);
  return share(h, "share a result", rank, to, bytes);
}

/* ---- Running ---- */

unsigned harness_grid(harness *h, const void *kernel, int threads, sl_u64 packs) {
  unsigned blocks = 1;
  if (h->ok) kit_ok(h, sl_grid(kernel, threads, 0, packs, h->team.sharers, &blocks));
  return blocks;
}

sl_plan harness_plan(harness *h, sl_workload work, sl_u64 bytes) {
  sl_plan plan = {0};
  work.sharers = h->team.sharers;
  if (h->ok) kit_ok(h, sl_make_plan(&work, bytes, &plan));
  return plan;
}

bool harness_ready(harness *h) { return agree(h, "launch"); }

static bool launch(harness *h, const sl_plan *plans, void *parameters, size_t parameter_bytes) {
  harness_ready(h);
  for (int rank = h->team.first; harness_use(h, rank); rank++) {
    const sl_plan *plan = &plans[rank];
    void *parameter = (char *)parameters + (size_t)rank * parameter_bytes;
    dim3 grid = {plan->blocks, 1, 1}, block = {plan->threads, 1, 1};
    harness_cuda(h,
                 cudaLaunchKernel(plan->kernel, grid, block, &parameter, plan->shared_bytes,
                                  h->team.stream[rank]),
                 "launch a kernel");
  }
  return h->ok;
}

bool harness_launch(harness *h, const void *kernel, int threads, sl_u64 packs, void *parameters,
                    size_t parameter_bytes) {
  sl_plan plans[SL_MAX_RANKS] = {0};
  for (int rank = h->team.first; harness_use(h, rank); rank++) {
    plans[rank] = (sl_plan){.kernel = kernel,
                            .blocks = harness_grid(h, kernel, threads, packs),
                            .threads = (unsigned)threads};
  }
  return launch(h, plans, parameters, parameter_bytes);
}

bool harness_launch_planned(harness *h, sl_workload work, sl_u64 bytes, void *parameters,
                            size_t parameter_bytes) {
  sl_plan plans[SL_MAX_RANKS] = {0};
  for (int rank = h->team.first; harness_use(h, rank); rank++)
    plans[rank] = harness_plan(h, work, bytes);
  return launch(h, plans, parameters, parameter_bytes);
}

bool harness_begin_capture(harness *h, int rank) {
  return harness_use(h, rank) &&
         harness_cuda(
             h, cudaStreamBeginCapture(h->team.stream[rank], cudaStreamCaptureModeThreadLocal),
             "capture a graph");
}

/* The upload comes now, and not later behind a kernel that waits. */
bool harness_end_capture(harness *h, int rank) {
  const char *purpose = "capture a graph";
  cudaStream_t stream = h->team.stream[rank];
  cudaGraph_t graph = NULL;
  harness_cuda(h, cudaGetLastError(), purpose);
  bool ok = harness_cuda(h, cudaStreamEndCapture(stream, &graph), purpose) &&
            harness_cuda(h, cudaGraphInstantiate(&h->graph[rank], graph, 0), purpose) &&
            harness_cuda(h, cudaGraphUpload(h->graph[rank], stream), purpose) &&
            harness_cuda(h, cudaStreamSynchronize(stream), purpose);
  if (graph != NULL) (void)cudaGraphDestroy(graph);
  return ok;
}

bool harness_replay(harness *h) {
  harness_ready(h);
  for (int rank = h->team.first; harness_use(h, rank); rank++) {
    harness_cuda(h, cudaGraphLaunch(h->graph[rank], h->team.stream[rank]), "launch a graph");
  }
  return h->ok;
}

/* The kit's kernels have deadlines, but a stream may also hold one of NCCL's. */
static sl_status drain(harness *h) {
  watch(h, "finish the kernels");
  sl_status status = team_wait(&h->team);
  unwatch(h);
  return status;
}

bool harness_finish(harness *h) {
  bool launched = h->ok;
  if (launched) status_ok(h, drain(h), h->team.error);
  /* Ranks may miss different peers, so report them all, and most of all when a GPU has failed. */
  for (int rank = h->team.first; launched && team_holds(&h->team, rank); rank++) {
    if (sl_check(&h->owner[rank], NULL) != SL_OK) h->ok = log_error("%s", sl_last_error());
  }
  return agree(h, "finish the kernels");
}

const char *harness_link(const harness *h) {
  if (h->team.kind == TEAM_LOOPBACK) return "loopback on one GPU, unicast";
  return h->owner[0].multicast ? "NCCL with a GPU per rank, multicast"
                               : "NCCL with a GPU per rank, unicast";
}

/* ---- Closing ---- */

static void release(harness *h) {
  team *t = &h->team;
  while (h->allocations != NULL) {
    harness_allocation *allocation = h->allocations;
    h->allocations = allocation->next;
    team_use(t, allocation->rank);
    (void)cudaFree(allocation->memory);
    free(allocation);
  }
  for (int rank = t->first; team_holds(t, rank); rank++) {
    team_use(t, rank);
    if (h->graph[rank] != NULL) (void)cudaGraphExecDestroy(h->graph[rank]);
    (void)sl_destroy(&h->owner[rank]);
  }
  if (h->rendezvous != NULL && h->rendezvous->over && t->comm[t->first] != NULL) {
    (void)ncclCommAbort(t->comm[t->first]); /* ncclCommDestroy may wait for a rank that has gone */
    t->comm[t->first] = NULL;
  }
  team_destroy(t);
}

void harness_close(harness *h) {
  /* After a failed launch, the ranks that did start would wait until their deadline. */
  for (int rank = h->team.first; team_holds(&h->team, rank); rank++) sl_abort(&h->owner[rank]);
  (void)drain(h);
  if (!h->ok) agree(h, "close");
  /* Nothing is freed while another process's kernel may still write to it. */
  if (h->rendezvous != NULL) rendezvous_agree(h->rendezvous, "close", true);
  watch(h, "close");
  release(h);
  unwatch(h);
}
