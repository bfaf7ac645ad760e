/* NCCL: symmetric memory, windows and device communicators.
 *
 * Each rank sees a window's copies at its own base, a stride apart, and its own copy there is a
 * second mapping of what ncclMemAlloc returned. Only the copies of its load/store team are mapped.
 */
#include <string.h>

#include "tests/sim/memory/store_buffer.h"
#include "tests/sim/nccl/api.h"

static uint64_t multicast_base(Comm *comm) {
  if (comm->multicast_base == 0) comm->multicast_base = memory_reserve(comm->gpu, MAX_WINDOWS);
  return comm->multicast_base;
}

EXPORT ncclResult_t ncclMemAlloc(void **ptr, size_t size) {
  ENTER;
  if (size == 0) return ncclInvalidArgument;
  nccl_check_allocation(__func__);
  uint64_t address = options()->gpus == 0 ? 0 : memory_allocate(current_gpu, size, "ncclMemAlloc");
  if (address == 0) return ncclUnhandledCudaError;
  *ptr = (void *)(uintptr_t)address;
  return ncclSuccess;
}

EXPORT ncclResult_t ncclMemFree(void *ptr) {
  ENTER;
  store_buffer_land_all();
  proxy_drain();
  if (ptr != NULL && !memory_free((uintptr_t)ptr, "ncclMemAlloc")) {
    stop("ncclMemFree of %p, which is no live result of ncclMemAlloc", ptr);
  }
  return ncclSuccess;
}

/* Registration only speeds up NCCL's own kernels, so the handle holds nothing. */
EXPORT ncclResult_t ncclCommRegister(ncclComm_t comm, void *buff, size_t size, void **handle) {
  ENTER;
  nccl_check(comm, __func__);
  if (nccl_readiness(comm) != ncclSuccess) return nccl_readiness(comm);
  memory_for_host((uintptr_t)buff, size, __func__);
  comm->registrations++;
  *handle = &comm->registrations;
  return ncclSuccess;
}

EXPORT ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle) {
  ENTER;
  nccl_check(comm, __func__);
  if (handle == NULL) return ncclSuccess;
  if (handle != &comm->registrations || comm->registrations == 0) return ncclInvalidUsage;
  comm->registrations--;
  return ncclSuccess;
}

/* ---- Windows ---- */

static Window *add_window(Comm *comm) {
  for (int tried = 0; tried < MAX_WINDOWS; tried++) {
    Window *window = &comm->windows[comm->window_cursor++ % MAX_WINDOWS];
    if (window->handle != 0) continue;
    window->handle = memory_allocate(comm->gpu, nccl_window_bytes(), "ncclCommWindowRegister");
    if (window->handle == 0) stop("GPU %d has no room for a window's handle", comm->gpu);
    return window;
  }
  stop("a simulated communicator holds at most %d windows", MAX_WINDOWS);
}

static uint64_t multicast_offset(const Comm *comm, const Window *window) {
  return (uint64_t)(window - comm->windows) * MAPPING_STRIDE;
}

static int first_in_team(const Comm *comm) {
  return comm->rank - comm->rank % nccl_membership(comm).lsa_size;
}

static Placement placement(const Comm *comm, const Window *window) {
  uint64_t base = window->base + (uint64_t)first_in_team(comm) * MAPPING_STRIDE;
  return (Placement){window->handle, base, MAPPING_STRIDE, multicast_offset(comm, window),
                     window->serial};
}

/* A world rank that is taken for a rank in the team must not lead into another mapping. */
static int reserved_copies(const Comm *comm) { return comm->world->size + first_in_team(comm); }

static void remove_window(Comm *comm, Window *window) {
  proxy_drain();
  comm->leaving = true;
  for (int peer = window->base == 0 ? -1 : reserved_copies(comm) - 1; peer >= 0; peer--) {
    memory_unmap(window->base + (uint64_t)peer * MAPPING_STRIDE, false);
  }
  memory_unmap(multicast_base(comm) + multicast_offset(comm, window), true);
  memory_free(window->handle, "ncclCommWindowRegister");
  if (window->resources != 0) {
    store_buffer_land_all();
    memory_free(window->resources, "ncclDevCommCreate");
  }
  *window = (Window){0};
}

void nccl_drop_windows(Comm *comm) {
  for (int i = 0; i < MAX_WINDOWS && comm->multicast_base != 0; i++) {
    if (comm->windows[i].handle != 0) remove_window(comm, &comm->windows[i]);
    memory_unmap(comm->multicast_base + (uint64_t)i * MAPPING_STRIDE, false);
  }
}

/* Gives one rank its window over the memory of every task. */
static Window *open_window(Task *const *tasks, int count, int rank) {
  Comm *comm = tasks[rank]->comm;
  uint64_t bytes = tasks[0]->bytes;
  if (tasks[rank]->bytes != bytes) stop("%s: ranks 0 and %d differ in size", tasks[0]->call, rank);

  static uint64_t last_serial;
  Membership self = nccl_membership(comm);
  int first = first_in_team(comm);
  Home homes[MAX_GPUS];
  Window *window = add_window(comm);
  window->base = memory_reserve(comm->gpu, reserved_copies(comm));
  window->serial = last_serial += rank == 0;
  window->home = tasks[rank]->home;
  window->bytes = bytes;
  for (int peer = 0; peer < count; peer++) {
    uint64_t address = window->base + (uint64_t)peer * MAPPING_STRIDE;
    homes[peer] = tasks[peer]->home;
    if (peer >= first && peer < first + self.lsa_size) {
      memory_map(address, &homes[peer], 1, false, bytes);
    } else {
      memory_map_out_of_reach(address, &homes[peer], bytes);
    }
  }
  uint64_t multicast = multicast_base(comm) + multicast_offset(comm, window);
  if (self.multicast) memory_map(multicast, homes + first, self.lsa_size, true, bytes);
  nccl_fill_window(memory_for_host(window->handle, nccl_window_bytes(), tasks[0]->call), self,
                   placement(comm, window));
  return window;
}

static void finish_register(Task *const *tasks, int count) {
  for (int rank = 0; rank < count; rank++) {
    uint64_t handle = open_window(tasks, count, rank)->handle;
    *(ncclWindow_t *)tasks[rank]->output = (ncclWindow_t)(uintptr_t)handle;
  }
}

EXPORT ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buff, size_t size,
                                           ncclWindow_t *win, int winFlags) {
  ENTER;
  nccl_check(comm, __func__);
  if (!(winFlags & NCCL_WIN_COLL_SYMMETRIC)) stop("only symmetric windows are simulated");
  Task task = {.call = __func__, .comm = comm, .output = (void *)win, .bytes = size};
  *win = NULL;
  if (!nccl_membership(comm).symmetric) {
    if (NCCL_VERSION_CODE < 22900) { /* success, with a handle that is no window */
      multicast_base(comm);
      *win = (ncclWindow_t)(uintptr_t)add_window(comm)->handle;
    }
    return nccl_submit_quietly(task);
  }

  int gpu = -1;
  const char *origin = memory_identify((uintptr_t)buff, size, &task.home, &gpu);
  if (origin == NULL || strcmp(origin, "ncclMemAlloc") != 0 || gpu != comm->gpu ||
      task.home.start % NCCL_WIN_REQUIRED_ALIGNMENT != 0) {
    task.result = ncclInvalidArgument;
  }
  if (comm->revoked || comm->spoilt) task.result = ncclInvalidUsage;
  task.finish = finish_register;
  return nccl_submit_quietly(task);
}

EXPORT ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win) {
  ENTER;
  nccl_check(comm, __func__);
  if (win == NULL) return ncclSuccess;
  for (Window *window = comm->windows; window < comm->windows + MAX_WINDOWS; window++) {
    if (window->handle != (uintptr_t)win) continue;
    remove_window(comm, window);
    return ncclSuccess;
  }
  stop("ncclCommWindowDeregister of a window that the communicator does not have");
}

/* ---- Device communicators ---- */

static void finish_device_comm(Task *const *tasks, int count) {
  uint64_t resources[MAX_GPUS] = {0};
  for (int rank = 0; rank < count && tasks[0]->bytes != 0; rank++) {
    Task *task = tasks[rank];
    int gpu = task->comm->gpu;
    resources[rank] = memory_allocate(gpu, task->bytes, "ncclDevCommCreate");
    memset(memory_for_host(resources[rank], task->bytes, task->call), 0, task->bytes);
    memory_identify(resources[rank], task->bytes, &task->home, &gpu);
  }
  for (int rank = 0; rank < count; rank++) {
    const Task *task = tasks[rank];
    if (task->asked.multimem != tasks[0]->asked.multimem) {
      stop("ncclDevCommCreate: ranks 0 and %d differ in lsaMultimem, which hangs NCCL", rank);
    }
    if (task->asked.gin != tasks[0]->asked.gin) {
      stop("ncclDevCommCreate: ranks 0 and %d differ in asking for GIN, which hangs NCCL", rank);
    }
    Placement where = {0};
    if (tasks[0]->bytes != 0) {
      Window *window = open_window(tasks, count, rank);
      window->resources = resources[rank];
      where = placement(task->comm, window);
    }
    task->comm->multicast_bound |= task->asked.multimem;
    GinShare gin = {0};
    if (task->comm->gin != GIN_TO_NONE) gin = proxy_share(task->comm, &task->asked);
    nccl_fill_device_comm(task->output, nccl_membership(task->comm),
                          task->comm->multicast_bound ? multicast_base(task->comm) : 0, where,
                          task->asked, gin);
  }
}

/* What becomes of a request for GIN where there is none. Early 2.29 goes on without it. */
static ncclResult_t without_gin(ncclResult_t otherwise) {
  if (NCCL_VERSION_CODE < 22900) return ncclInvalidUsage;
  return GIN_TAKES_CONNECTION_TYPE ? ncclInvalidArgument : otherwise;
}

/* Turns GIN on if that is asked for. It stays on even if the request then fails. */
static ncclResult_t connect_gin(Comm *comm, Membership self, const Requirements *asked,
                                ncclResult_t otherwise) {
  if (asked->unconnected) return ncclInvalidArgument;
  if (asked->gin != GIN_TO_NONE) {
    if (self.withholds_gin) return ncclInvalidUsage;
    if (!self.gin) {
      if (comm->spoilt) stop("ncclDevCommCreate: NCCL 2.28 crashes if it is refused GIN twice");
      comm->spoilt = NCCL_VERSION_CODE < 22900;
      return without_gin(otherwise);
    }
    if (comm->gin == GIN_TO_NONE) comm->gin = asked->gin;
    if (GIN_SHARES_CONTEXTS && asked->gin > comm->gin) return ncclInvalidArgument;
  }
  bool too_weak = comm->gin != GIN_TO_NONE && asked->strong_signals && !self.strong_signals;
  if (otherwise != ncclSuccess || !too_weak) return otherwise;
  return GIN_TRIES_EACH_BACK_END ? ncclInternalError : ncclInvalidUsage;
}

EXPORT ncclResult_t ncclDevCommCreate(ncclComm_t comm, const void *requirements,
                                      void *device_comm) {
  ENTER;
  nccl_check(comm, __func__);
  Membership self = nccl_membership(comm);
  Requirements asked = nccl_read_requirements(requirements, self);
  if (!asked.initialised || !self.symmetric) return ncclInvalidUsage;
  ncclResult_t result = asked.multimem && !self.multicast ? ncclInvalidArgument : ncclSuccess;
  result = connect_gin(comm, self, &asked, result);
  if (comm->revoked) result = ncclInvalidUsage;
  if (result == ncclSuccess && asked.unsupported != NULL) {
    stop("ncclDevCommCreate: %s is not simulated", asked.unsupported);
  }
  return nccl_submit_quietly((Task){.call = __func__,
                                    .comm = comm,
                                    .finish = finish_device_comm,
                                    .output = device_comm,
                                    .bytes = asked.resource_bytes,
                                    .asked = asked,
                                    .result = result});
}

static void release_gin(Comm *comm, const void *device_comm) {
  ENTER;
  nccl_check(comm, "ncclDevCommDestroy");
  comm->leaving = true;
  proxy_take_back(comm, nccl_gin_share(device_comm));
}

/* The multicast mapping belongs to the communicator, and stays. */
EXPORT ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const void *device_comm) {
  if (device_comm == NULL) return ncclInvalidArgument;
  release_gin(comm, device_comm);
  return ncclCommWindowDeregister(comm, nccl_resource_window(device_comm));
}
