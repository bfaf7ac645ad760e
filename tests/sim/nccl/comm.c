/* NCCL: communicators, groups, and the rendezvous of collective host calls. */
#include <stdlib.h>
#include <string.h>

#include "tests/sim/nccl/api.h"

static World **worlds; /* those that ranks are still joining */
static int world_count;
static uint64_t last_id;
static Comm **live;
static int live_count;

static _Thread_local int group_depth;
static _Thread_local Task *group;

EXPORT ncclResult_t ncclGetVersion(int *version) {
  ENTER;
  *version = options()->nccl_version != 0 ? (int)options()->nccl_version : NCCL_VERSION_CODE;
  return ncclSuccess;
}

EXPORT const char *ncclGetErrorString(ncclResult_t result) {
  static const char *const texts[] = {"no error",       "unhandled cuda error", "system error",
                                      "internal error", "invalid argument",     "invalid usage",
                                      "remote error",   "operation in progress"};
  return (size_t)result < COUNT_OF(texts) ? texts[result] : "unknown result code";
}

/* ---- Groups ---- */

/* Finishes the collective that every rank has now reached, if there is one. */
static void barrier(const World *world) {
  Task *tasks[MAX_GPUS] = {world->members[0] == NULL ? NULL : world->members[0]->tasks};
  if (world->joined < world->size || tasks[0] == NULL) return;
  for (int rank = 0; rank < world->size; rank++) {
    if (world->members[rank]->tasks == NULL) return;
    tasks[rank] = world->members[rank]->tasks;
    if (tasks[rank]->finish != tasks[0]->finish) {
      stop("rank 0 called %s while rank %d called %s", tasks[0]->call, rank, tasks[rank]->call);
    }
  }
  tasks[0]->finish(tasks, world->size);
  for (int rank = 0; rank < world->size; rank++) {
    world->members[rank]->tasks = tasks[rank]->next_of_comm;
    tasks[rank]->done = true;
  }
}

static bool all_done(const void *first) {
  for (const Task *task = first; task != NULL; task = task->next_in_group) {
    if (!task->done) return false;
  }
  return true;
}

static ncclResult_t first_failure(const Task *task) {
  while (task != NULL && task->result == ncclSuccess) task = task->next_in_group;
  return task == NULL ? ncclSuccess : task->result;
}

static ncclResult_t run_group(void) {
  Task *first = group;
  group = NULL;
  bool blocking = true, several = false;
  for (Task *task = first; task != NULL; task = task->next_in_group) {
    blocking &= task->comm->blocking;
    several |= task->comm != first->comm;
    if (task->comm->failure != ncclSuccess) task->result = task->comm->failure;
    task->done = task->finish == NULL || task->result != ncclSuccess;
    if (task->done) continue;
    Task **end = &task->comm->tasks;
    while (*end != NULL) end = &(*end)->next_of_comm;
    *end = task;
    barrier(task->comm->world);
  }
  if (first != NULL && blocking) host_wait(all_done, first, first->call);

  /* A failure aborts every communicator of a group, and sticks to a non-blocking one. */
  ncclResult_t result = first_failure(first);
  for (Task *task = first, *next = NULL; task != NULL; task = next) {
    Comm *comm = task->comm;
    if (result != ncclSuccess && (several || !blocking)) comm->failure = result;
    next = task->next_in_group;
    if (blocking) {
      free(task);
      continue;
    }
    if (comm->blocking) stop("a group holds blocking and non-blocking communicators");
    task->next_in_group = comm->job;
    comm->job = task;
    comm->polled = false;
  }
  return blocking ? result : ncclInProgress;
}

static void end_job(Comm *comm) {
  if (comm->failure == ncclSuccess) comm->failure = first_failure(comm->job);
  while (comm->job != NULL) {
    Task *task = comm->job;
    comm->job = task->next_in_group;
    free(task);
  }
}

ncclResult_t nccl_readiness(const Comm *comm) {
  return comm->job != NULL ? ncclInvalidArgument : comm->failure;
}

ncclResult_t nccl_submit(Task task) {
  if (task.comm->job != NULL) return ncclInvalidArgument;
  Task **end = &group;
  while (*end != NULL) end = &(*end)->next_in_group;
  *end = allocate(sizeof task);
  **end = task;
  return group_depth > 0 ? ncclSuccess : run_group();
}

ncclResult_t nccl_submit_quietly(Task task) {
  ncclResult_t result = nccl_submit(task);
  return result == ncclInProgress ? ncclSuccess : result;
}

EXPORT ncclResult_t ncclGroupStart(void) {
  group_depth++;
  return ncclSuccess;
}

EXPORT ncclResult_t ncclGroupEnd(void) {
  ENTER;
  if (group_depth == 0) return ncclInvalidUsage;
  return --group_depth > 0 ? ncclSuccess : run_group();
}

/* ---- Communicators ---- */

void nccl_check(const Comm *comm, const char *call) {
  if (comm == NULL || comm->world == NULL) stop("%s on a null or destroyed communicator", call);
}

void nccl_check_allocation(const char *call) {
  for (int i = 0; i < live_count; i++) {
    const Comm *own = live[i];
    for (int rank = 0; own->gpu == current_gpu && rank < own->world->size; rank++) {
      const Comm *peer = own->world->members[rank];
      if (peer == NULL || peer->revoked || peer->queued <= own->queued) continue;
      if (pthread_equal(peer->queuer, pthread_self())) continue;
      stop(
          "%s on GPU %d can deadlock with the collective that another thread has started for "
          "rank %d: let the threads meet between the two",
          call, own->gpu, rank);
    }
  }
}

EXPORT ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  ENTER;
  last_id++;
  memset(uniqueId, 0, sizeof *uniqueId);
  memcpy(uniqueId, &last_id, sizeof last_id);
  return ncclSuccess;
}

static void finish_init(Task *const *tasks, int count) {
  for (int i = 0; i < world_count; i++) {
    if (worlds[i] == tasks[0]->comm->world) worlds[i] = worlds[--world_count];
  }
  for (int a = 0; a < count; a++) {
    for (int b = 0; b < a; b++) {
      if (tasks[a]->comm->gpu != tasks[b]->comm->gpu) continue;
      stop("ranks %d and %d share GPU %d, which NCCL refuses", b, a, tasks[a]->comm->gpu);
    }
  }
}

static World *world_with(ncclUniqueId unique, int size) {
  uint64_t id = 0;
  memcpy(&id, &unique, sizeof id);
  for (int i = 0; i < world_count; i++) {
    if (worlds[i]->id == id) return worlds[i];
  }
  World *world = allocate(sizeof *world);
  world->id = id;
  world->size = size;
  return *APPEND(worlds, world_count) = world;
}

static Comm *join(World *world, int rank, int gpu, bool blocking) {
  Comm *made = allocate(sizeof *made);
  made->world = world;
  made->rank = rank;
  made->gpu = gpu;
  made->blocking = blocking;
  world->joined++;
  *APPEND(live, live_count) = made;
  return world->members[rank] = made;
}

EXPORT ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId,
                                           int rank, ncclConfig_t *config) {
  ENTER;
  if (options()->gpus == 0) return ncclUnhandledCudaError;
  if (nranks < 1 || nranks > MAX_GPUS || rank < 0 || rank >= nranks) return ncclInvalidArgument;
  World *world = world_with(commId, nranks);
  if (world->size != nranks || world->members[rank] != NULL) return ncclInvalidUsage;

  *comm = join(world, rank, current_gpu, config == NULL || config->blocking != 0);
  return nccl_submit((Task){.call = "ncclCommInitRank", .comm = *comm, .finish = finish_init});
}

EXPORT ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
  return ncclCommInitRankConfig(comm, nranks, commId, rank, NULL);
}

EXPORT ncclResult_t ncclCommInitAll(ncclComm_t *comm, int ndev, const int *devlist) {
  int gpus = 0, before = current_gpu;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess) return ncclUnhandledCudaError;
  if (ndev < 1 || ndev > gpus) return ncclInvalidArgument;
  for (int i = 0; devlist != NULL && i < ndev; i++) {
    if (devlist[i] < 0 || devlist[i] >= gpus) return ncclInvalidArgument;
  }
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  ncclGroupStart();
  for (int rank = 0; rank < ndev; rank++) {
    current_gpu = devlist == NULL ? rank : devlist[rank];
    ncclCommInitRank(&comm[rank], ndev, id, rank);
  }
  current_gpu = before;
  return ncclGroupEnd();
}

/* Ranks of one colour are ordered by their keys, and then as they were. */
static void finish_split(Task *const *tasks, int count) {
  World *made[MAX_GPUS] = {0}; /* at the first rank of each colour */
  for (int old = 0; old < count; old++) {
    const Task *task = tasks[old];
    if (task->color == NCCL_SPLIT_NOCOLOR) continue;
    int first = old, rank = 0;
    for (int other = 0; other < count; other++) {
      if (tasks[other]->color != task->color) continue;
      if (other < first) first = other;
      rank += tasks[other]->key < task->key || (tasks[other]->key == task->key && other < old);
    }
    if (made[first] == NULL) made[first] = allocate(sizeof(World));
    made[first]->size++;
    *(Comm **)task->output = join(made[first], rank, task->comm->gpu, task->blocking);
  }
}

EXPORT ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                                  ncclConfig_t *config) {
  ENTER;
  nccl_check(comm, __func__);
  if (newcomm == NULL) return ncclInvalidArgument;
  *newcomm = NULL;
  return nccl_submit_quietly(
      (Task){.call = __func__,
             .comm = comm,
             .finish = finish_split,
             .output = (void *)newcomm,
             .color = color,
             .key = key,
             .blocking = config == NULL ? comm->blocking : config->blocking != 0});
}

/* Ends the communicator's kernels, and fails its calls that wait for other ranks. */
static void revoke_work(Comm *comm) {
  comm->revoked = true;
  comm->collective = NULL;
  for (; comm->tasks != NULL; comm->tasks = comm->tasks->next_of_comm) {
    comm->tasks->result = ncclInternalError;
    comm->tasks->done = true;
  }
}

EXPORT ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags) {
  ENTER;
  if (comm == NULL) return ncclSuccess;
  nccl_check(comm, __func__);
  if (revokeFlags != NCCL_REVOKE_DEFAULT || comm->revoked) return ncclInvalidArgument;
  revoke_work(comm);
  if (comm->blocking) return ncclSuccess;
  end_job(comm);
  return nccl_submit((Task){.call = __func__, .comm = comm});
}

static void free_comm(Comm *comm) {
  comm->leaving = true;
  proxy_stop(comm);
  nccl_drop_windows(comm);
  for (int i = live_count - 1; i >= 0; i--) {
    if (live[i] == comm) live[i] = live[--live_count];
  }
  if (++comm->world->left == comm->world->size) free(comm->world);
  comm->world = NULL; /* the rest stays, so that a later use can be named */
}

EXPORT ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  ENTER;
  if (comm == NULL) return ncclSuccess;
  nccl_check(comm, __func__);
  if (comm->job != NULL) return ncclInvalidArgument;
  free_comm(comm);
  return ncclSuccess;
}

EXPORT ncclResult_t ncclCommAbort(ncclComm_t comm) {
  ENTER;
  if (comm == NULL) return ncclSuccess;
  nccl_check(comm, __func__);
  revoke_work(comm);
  end_job(comm);
  free_comm(comm);
  return ncclSuccess;
}

EXPORT ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  ENTER;
  nccl_check(comm, __func__);
  return nccl_submit((Task){.call = __func__, .comm = comm});
}

static ncclResult_t tell(const Comm *comm, int value, int *answer) {
  ncclResult_t result = nccl_readiness(comm);
  if (result == ncclSuccess) *answer = value;
  return result;
}

EXPORT ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
  ENTER;
  nccl_check(comm, __func__);
  return tell(comm, comm->world->size, count);
}

EXPORT ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
  ENTER;
  nccl_check(comm, __func__);
  return tell(comm, comm->rank, rank);
}

EXPORT ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) {
  ENTER;
  nccl_check(comm, __func__);
  return tell(comm, comm->gpu, device);
}

/* A job never ends before its first poll, so a caller that does not wait for it always fails. */
EXPORT ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
  ENTER;
  nccl_check(comm, __func__);
  if (comm->polled && all_done(comm->job)) end_job(comm);
  comm->polled = true;
  *asyncError = comm->job != NULL ? ncclInProgress : comm->failure;
  return ncclSuccess;
}
