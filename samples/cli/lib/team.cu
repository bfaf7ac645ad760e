#include <sluice/moe_nccl.h>
#include <sluice/nccl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "samples/cli/lib/team.h"

__attribute__((format(printf, 3, 4))) static sl_status fail(team *t, sl_status status,
                                                            const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(t->error, sizeof t->error, format, arguments);
  va_end(arguments);
  return status;
}

/* 2.28 works only with its own headers; a later library takes those from 2.29 up to its own. */
static bool library_suits_headers(int library) {
  int headers = NCCL_VERSION_CODE;
  if (library < 22807) return false; /* the oldest that the kit takes */
  return headers < 22900 ? library / 100 == headers / 100 : library >= headers;
}

static sl_status check_library(team *t) {
  int library = 0;
  if (ncclGetVersion(&library) != ncclSuccess || library == 0) {
    return fail(t, SL_UNSUPPORTED, "this machine has no NCCL library");
  }
  if (!library_suits_headers(library)) {
    return fail(t, SL_UNSUPPORTED,
                "this machine has NCCL %d.%d.%d, and the program was built with %d.%d.%d",
                library / 10000, library / 100 % 100, library % 100, NCCL_MAJOR, NCCL_MINOR,
                NCCL_PATCH);
  }
  return SL_OK;
}

/* NCCL's own opt-in, from 2.30.3, lets ranks share a GPU. Its kernels must all be resident too,
 * which limits them to a few. */
int team_most_nccl_ranks(int gpus) {
  const char *enable = getenv("NCCL_MULTI_RANK_GPU_ENABLE");
  return enable != NULL && strcmp(enable, "1") == 0 && gpus < 4 ? 4 : gpus;
}

/* Whether NCCL can give each rank a GPU, or a share of the first. */
static sl_status check_nccl(team *t, int ranks, int gpus) {
  if (ranks <= team_most_nccl_ranks(gpus)) return check_library(t);
  return fail(t, SL_UNSUPPORTED, "NCCL needs a GPU for each of %d ranks, and this machine has %d",
              ranks, gpus);
}

static sl_status count_gpus(team *t, const char *remedy, int *gpus) {
  cudaError_t result = cudaGetDeviceCount(gpus);
  if (result == cudaSuccess && *gpus > 0) return SL_OK;
  return fail(t, SL_UNSUPPORTED, "this machine has no usable GPU (%s): %s",
              result == cudaSuccess ? "CUDA found none" : cudaGetErrorString(result), remedy);
}

/* Settles t->kind and t->sharers. */
static sl_status choose(team *t, int ranks, team_kind kind) {
  int gpus = 0;
  if (count_gpus(t, "run under //tests/sim", &gpus) != SL_OK) return SL_UNSUPPORTED;
  if (kind != TEAM_LOOPBACK) {
    t->kind = TEAM_NCCL;
    t->sharers = ranks <= gpus ? 1 : ranks;
    sl_status status = check_nccl(t, ranks, gpus);
    if (status == SL_OK || kind == TEAM_NCCL) return status;
  }
  t->kind = TEAM_LOOPBACK;
  t->sharers = ranks;
  if (ranks <= TEAM_MAX_LOOPBACK_RANKS) return SL_OK;
  char why_not_nccl[sizeof t->error];
  memcpy(why_not_nccl, t->error, sizeof why_not_nccl);
  return fail(t, SL_UNSUPPORTED, "%s%sloopback runs at most %d ranks, not %d", why_not_nccl,
              kind == TEAM_AUTO ? "; " : "", TEAM_MAX_LOOPBACK_RANKS, ranks);
}

static sl_status start_rank(team *t, int rank, int device) {
  t->device[rank] = device;
  cudaError_t result = cudaSetDevice(device);
  if (result == cudaSuccess) {
    result = cudaStreamCreateWithFlags(&t->stream[rank], cudaStreamNonBlocking);
  }
  if (result == cudaSuccess) return SL_OK;
  return fail(t, SL_CUDA_ERROR, "CUDA could not make a stream on GPU %d: %s", device,
              cudaGetErrorString(result));
}

static sl_status start(team *t) {
  for (int r = 0; r < t->ranks; r++) {
    sl_status status = start_rank(t, r, t->sharers == 1 ? r : 0);
    if (status != SL_OK) return status;
  }
  if (t->kind == TEAM_LOOPBACK) return SL_OK;

  ncclResult_t result = ncclCommInitAll(t->comm, t->ranks, t->device);
  if (result == ncclSuccess) return SL_OK;
  memset((void *)t->comm, 0, sizeof t->comm);
  return fail(t, SL_NCCL_ERROR, "NCCL could not connect %d %s: %s (NCCL_DEBUG=WARN says more)",
              t->ranks, t->sharers == 1 ? "GPUs" : "ranks on one GPU, which takes 2.30.3 or later",
              ncclGetErrorString(result));
}

sl_status team_create(team *t, int ranks, team_kind kind) {
  memset(t, 0, sizeof *t);
  if (ranks < 1 || ranks > SL_MAX_RANKS) {
    return fail(t, SL_INVALID, "a team has 1 to %d ranks, not %d", SL_MAX_RANKS, ranks);
  }
  /* Whatever the kind, since a later team of this process may be a loopback one. */
  (void)setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  sl_status status = choose(t, ranks, kind);
  if (status != SL_OK) return status;

  t->error[0] = '\0';
  t->ranks = t->held = ranks;
  status = start(t);
  if (status == SL_OK) {
    team_use(t, 0);
  } else {
    team_destroy(t);
  }
  return status;
}

sl_status team_create_rank(team *t, int ranks, int rank, int local_rank) {
  memset(t, 0, sizeof *t);
  if (rank < 0 || rank >= ranks || ranks > SL_MAX_RANKS) {
    return fail(t, SL_INVALID, "no team has a rank %d of %d", rank, ranks);
  }
  int gpus = 0;
  const char *remedy =
      ranks == 1 ? "run under //tests/sim" : "each of the launcher's processes needs one";
  if (count_gpus(t, remedy, &gpus) != SL_OK || check_library(t) != SL_OK) return SL_UNSUPPORTED;
  if (gpus > 1 && local_rank >= gpus) {
    return fail(t, SL_UNSUPPORTED,
                "rank %d needs GPU %d of its machine, and sees %d: start a process for each GPU",
                rank, local_rank, gpus);
  }
  t->kind = TEAM_NCCL;
  t->ranks = ranks;
  t->first = rank;
  t->held = t->sharers = 1;
  sl_status status = start_rank(t, rank, gpus == 1 ? 0 : local_rank);
  if (status != SL_OK) team_destroy(t);
  return status;
}

sl_status team_connect(team *t, const ncclUniqueId *id) {
  team_use(t, t->first);
  ncclResult_t result = ncclCommInitRank(&t->comm[t->first], t->ranks, *id, t->first);
  if (result == ncclSuccess) return SL_OK;
  t->comm[t->first] = NULL;
  return fail(t, SL_NCCL_ERROR,
              "NCCL could not connect rank %d of %d, which needs a GPU of its own: %s "
              "(NCCL_DEBUG=WARN says more)",
              t->first, t->ranks, ncclGetErrorString(result));
}

sl_status team_channel(team *t, const sl_config *config, sl_owner *owners) {
  int first = t->first;
  team_use(t, first);
  sl_status status = t->kind == TEAM_NCCL
                         ? sl_nccl_create_all(t->comm + first, t->held, config, owners + first)
                         : sl_loopback_create(t->ranks, config, owners);
  return status == SL_OK ? SL_OK : fail(t, status, "%s", sl_last_error());
}

sl_status team_moe(team *t, const sl_moe_config *config, sl_owner *owners, sl_moe *moes) {
  int first = t->first;
  team_use(t, first);
  sl_status status = t->kind == TEAM_NCCL ? sl_moe_nccl_create_all(t->comm + first, t->held, config,
                                                                   owners + first, moes + first)
                                          : sl_moe_loopback_create(t->ranks, config, owners, moes);
  return status == SL_OK ? SL_OK : fail(t, status, "%s", sl_last_error());
}

sl_status team_check_nodes(team *t, int nodes) {
  int reach = t->kind == TEAM_NCCL ? ncclTeamLsa(t->comm[t->first]).nRanks : 0;
  if (reach * nodes == t->ranks) return SL_OK;
  char has[64] = "no GPU for each rank, or no NCCL";
  if (reach != 0) (void)snprintf(has, sizeof has, "%d on each", reach);
  return fail(t, SL_UNSUPPORTED,
              "--nodes %d puts %d of the %d ranks on each node, and this machine has %s", nodes,
              t->ranks / nodes, t->ranks, has);
}

bool team_holds(const team *t, int rank) { return rank >= t->first && rank < t->first + t->held; }

void team_use(const team *t, int rank) {
  if (team_holds(t, rank)) (void)cudaSetDevice(t->device[rank]);
}

sl_status team_wait(team *t) {
  sl_status status = SL_OK;
  for (int r = t->first; team_holds(t, r); r++) {
    team_use(t, r);
    cudaError_t result = cudaStreamSynchronize(t->stream[r]);
    if (result == cudaSuccess || status != SL_OK) continue;
    status = fail(t, SL_CUDA_ERROR, "rank %d's work failed: %s", r, cudaGetErrorString(result));
  }
  return status;
}

void team_destroy(team *t) {
  for (int r = t->first; team_holds(t, r); r++) {
    team_use(t, r);
    if (t->comm[r] != NULL) (void)ncclCommDestroy(t->comm[r]);
    if (t->stream[r] != NULL) (void)cudaStreamDestroy(t->stream[r]);
    t->comm[r] = NULL;
    t->stream[r] = NULL;
  }
  t->ranks = t->held = 0;
}
