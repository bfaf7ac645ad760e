/* Opening and closing communicators and groups. */
#include <sluice/moe_nccl.h>

#include "group.h"

/* With all the tiles that a plan ever gives, a group takes a message of any size. */
static sl_status configure(int ranks, uint32_t timeout_ms, sl_config *config) {
  sl_workload work = {};
  work.ranks = ranks;
  work.max_bytes = 1ULL << 40;
  work.config.lanes = 32768;
  work.config.timeout_ms = timeout_ms;
  sl_plan plan;
  sl_status status = sl_make_plan(&work, 0, &plan);
  *config = plan.config;
  return status;
}

int sluice_use_device(int device) {
  cudaError_t result = cudaSetDevice(device);
  if (result == cudaSuccess) return SL_OK;
  (void)cudaGetLastError();
  return sl_impl_fail(SL_UNSUPPORTED, "CUDA cannot use GPU %d: %s", device,
                      cudaGetErrorString(result));
}

int sluice_make_id(void *id) {
  static_assert(sizeof(ncclUniqueId) == 128, "as ops.h says");
  return sl_impl_nccl(ncclGetUniqueId((ncclUniqueId *)id), "make a communicator's id");
}

int sluice_connect(const void *id, int rank, int ranks, int device, void **comm) {
  int before = sl_impl_switch_device(device);
  sl_status status = (sl_status)sluice_use_device(device);
  SL_IMPL_STEP(status, sl_impl_nccl(ncclCommInitRank((ncclComm_t *)comm, ranks,
                                                     *(const ncclUniqueId *)id, rank),
                                    "make a communicator"));
  sl_impl_switch_device(before);
  return status;
}

/* ncclCommDestroy would wait for peers that may be gone, and nothing of NCCL's is in flight. */
int sluice_disconnect(void *comm) {
  return sl_impl_nccl(ncclCommAbort((ncclComm_t)comm), "free the communicator");
}

/* Also loads every kernel, which CUDA cannot do behind one that waits for a peer. */
static sl_status equip(sluice_group *group) {
  sl_status status =
      sl_impl_cuda(cudaMalloc((void **)&group->clean, sizeof(sl_ranks)), "allocate a set of ranks");
  SL_IMPL_STEP(status,
               sl_impl_cuda(cudaEventCreateWithFlags(&group->handover, cudaEventDisableTiming),
                            "make an event"));
  SL_IMPL_STEP(status,
               sl_impl_cuda(cudaStreamCreateWithFlags(&group->stream, cudaStreamNonBlocking),
                            "make a stream"));
  for (int i = 0; i < TYPES * KERNELS * 2; i++) {
    SL_IMPL_STEP(status, sl_impl_load_kernel(kernel_of(i / (KERNELS * 2), i / 2 % KERNELS, i % 2)));
  }
  return status;
}

int sluice_finish(sluice_group *group) {
  int before = sl_impl_switch_device(group->device);
  if (cudaDeviceSynchronize() != cudaSuccess) (void)cudaGetLastError();
  sl_impl_switch_device(before);
  return group->fault_is_known ? SL_OK : sluice_check(group);
}

int sluice_close(sluice_group *group) {
  int before = sl_impl_switch_device(group->device);
  sl_status status = sl_destroy(&group->owner);
  (void)cudaFree(group->clean);
  (void)cudaFree(group->staging);
  if (group->handover != NULL) (void)cudaEventDestroy(group->handover);
  if (group->stream != NULL) (void)cudaStreamDestroy(group->stream);
  sl_impl_switch_device(before);
  free(group);
  return status;
}

/* Makes a group of `made`, whose creation gave this status. */
static int finish(sl_status status, sluice_group made, sluice_group **group) {
  if (status != SL_OK) return status;
  *group = (sluice_group *)malloc(sizeof made);
  if (*group == NULL)
    return sl_impl_undo_create(&made.owner, 1,
                               sl_impl_fail(SL_UNSUPPORTED, "the host is out of memory"));
  **group = made;
  (*group)->device = made.owner.impl.device;
  int before = sl_impl_switch_device((*group)->device);
  status = equip(*group);
  sl_impl_switch_device(before);
  if (status == SL_OK) return SL_OK;
  (void)sluice_close(*group);
  *group = NULL;
  return status;
}

int sluice_open(void *comm, uint32_t timeout_ms, sluice_group **group) {
  sluice_group made = {};
  int ranks = 0;
  sl_status status = sl_impl_count_ranks((ncclComm_t)comm, &ranks);
  SL_IMPL_STEP(status, configure(ranks, timeout_ms, &made.config));
  SL_IMPL_STEP(status, sl_nccl_create((ncclComm_t)comm, &made.config, &made.owner));
  return finish(status, made, group);
}

int sluice_open_moe(void *comm, uint32_t timeout_ms, sluice_moe_shape *shape,
                    sluice_group **group) {
  sl_moe_config config = {};
  config.max_tokens = shape->max_tokens;
  config.hidden = shape->hidden;
  config.experts = shape->experts;
  config.top_k = shape->top_k;
  config.type = (sl_type)shape->type;
  config.timeout_ms = timeout_ms;
  config.layout = shape->expert_major ? SL_EXPERT_MAJOR : SL_RANK_MAJOR;
  config.returns = shape->expert_major ? SL_PER_CHOICE : SL_PER_RANK;
  config.scale_layout = shape->expert_major ? SL_SCALES_COLUMN_MAJOR : SL_SCALES_ROW_MAJOR;
  config.fp8 = shape->format == SL_FP8_F32;
  config.format = shape->format == SL_FP8_UE8M0 ? SL_FP8_UE8M0 : SL_FP8_F32;

  sluice_group made = {};
  sl_status status = sl_moe_nccl_create((ncclComm_t)comm, &config, &made.owner, &made.moe);
  shape->first_expert = made.moe.first_expert;
  shape->local_experts = made.moe.local_experts;
  shape->scale_rows =
      sl_scale_rows(config.scale_layout, (sl_u32)made.moe.ranks * config.max_tokens);
  shape->scale_words = made.moe.received.row_scales;
  return finish(status, made, group);
}

int sluice_memory_bytes(int ranks, uint64_t *bytes) {
  sl_config config;
  sl_status status = configure(ranks, 0, &config);
  SL_IMPL_STEP(status, sl_channel_bytes(&config, ranks, bytes));
  return status;
}

int sluice_open_pointers(int rank, int ranks, int device, void *const *copies, void *multicast,
                         uint64_t bytes, uint32_t timeout_ms, sluice_group **group) {
  sluice_group made = {};
  int before = sl_impl_switch_device(device);
  sl_status status = (sl_status)sluice_use_device(device);
  SL_IMPL_STEP(status, configure(ranks, timeout_ms, &made.config));
  SL_IMPL_STEP(
      status, sl_pointers_create(&made.config, rank, ranks, copies, multicast, bytes, &made.owner));
  sl_impl_switch_device(before);
  return finish(status, made, group);
}

void sluice_describe(const sluice_group *group, int *rank, int *ranks, int *device) {
  *rank = group->owner.channel.rank;
  *ranks = group->owner.channel.ranks;
  *device = group->device;
}

int sluice_check(sluice_group *group) {
  sl_status status = sl_check(&group->owner, NULL);
  if (status != SL_OK) group->fault_is_known = 1;
  return status;
}

int sluice_invalid_ids(sluice_group *group, uint64_t *count) {
  int before = sl_impl_switch_device(group->device);
  sl_status status = sl_impl_copy_now(count, &group->moe.skipped->invalid_ids, 0, sizeof *count,
                                      "read the count of invalid ids");
  sl_impl_switch_device(before);
  return status;
}

void sluice_abort(sluice_group *group) {
  group->fault_is_known = 1;
  sl_abort(&group->owner);
}

const char *sluice_error(void) { return sl_last_error(); }
