/* Internal: how the ranks agree while a channel is being made.
 *
 * Ranks vote before each collective step, so that a rank that cannot go on makes every rank return
 * its cause, and none is left waiting inside NCCL. */
#ifndef SL_NCCL_AGREE_H
#define SL_NCCL_AGREE_H

#include <pthread.h>
#include <sched.h>

#include "window.h"

#define SL_IMPL_FIRST_SETTINGS 3 /* the versions, and the kind of buffer */
#define SL_IMPL_SETTINGS (12 + SL_IMPL_REGION_SETTINGS)

/* What each rank tells the others. */
typedef struct sl_impl_setup_record {
  sl_u64 settings[SL_IMPL_SETTINGS];
  sl_u32 multicast_setting;
  sl_u32 has_multicast;
  sl_u32 status;
  char message[228];
} sl_impl_setup_record;

/* What NCCL holds for one rank of a channel. */
typedef struct sl_impl_nccl_slots {
  ncclComm_t comm;
  void *memory;
  ncclWindow_t window;
  ncclDevComm device_comm;
  sl_bool has_device_comm;
} sl_impl_nccl_slots;

/* One rank while the channel is being made. */
typedef struct sl_impl_rank_setup {
  ncclComm_t comm;
  sl_owner *owner;
  sl_impl_nccl_slots *slots;
  const sl_impl_region *region;
  int device, rank, ranks;
  size_t bytes;
  const char *names[SL_IMPL_SETTINGS]; /* of the record's settings */
  sl_bool nonblocking;                 /* some call on the communicator returned ncclInProgress */
  cudaStream_t stream;
  sl_impl_setup_record record;
  sl_impl_setup_record *box;     /* device memory: every rank's record */
  sl_impl_setup_record *records; /* the host's copy */
  pthread_t thread;
} sl_impl_rank_setup;

SL_IMPL_HOST sl_status sl_impl_nccl(ncclResult_t result, const char *purpose) {
  if (result == ncclSuccess) return SL_OK;
  return sl_impl_fail(SL_NCCL_ERROR, "NCCL could not %s: %s (NCCL_DEBUG=WARN says more)", purpose,
                      ncclGetErrorString(result));
}

/* Waits for the call of a non-blocking communicator. */
SL_IMPL_HOST ncclResult_t sl_impl_await_nccl(ncclComm_t comm, ncclResult_t result) {
  while (result == ncclInProgress) {
    sched_yield();
    ncclResult_t asked = ncclCommGetAsyncError(comm, &result);
    if (asked != ncclSuccess) return asked;
  }
  return result;
}

SL_IMPL_HOST ncclResult_t sl_impl_end_group(sl_impl_rank_setup *setups, int count,
                                            ncclResult_t result) {
  ncclResult_t ended = ncclGroupEnd();
  if (result == ncclInProgress) result = ncclSuccess;
  for (int i = 0; i < count; i++) {
    setups[i].nonblocking |= ended == ncclInProgress;
    ncclResult_t settled = sl_impl_await_nccl(setups[i].comm, ended);
    if (result == ncclSuccess) result = settled;
  }
  return result;
}

/* Puts the outcome of a local step on the rank's record. */
SL_IMPL_HOST void sl_impl_record_error(sl_impl_rank_setup *setup, sl_status status) {
  if (status == SL_OK || setup->record.status != SL_OK) return;
  setup->record.status = (sl_u32)status;
  memcpy(setup->record.message, sl_impl_message, sizeof setup->record.message - 1);
}

/* What every rank makes of the same records. multicast receives whether all have it. */
SL_IMPL_HOST sl_status sl_impl_compare_records(const sl_impl_setup_record *records, int ranks,
                                               const char *const *names, sl_bool *multicast) {
  /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it takes sl_impl_fail to return SL_OK. */
  *multicast = records[0].multicast_setting != SL_MULTICAST_OFF;
  for (int r = 0; r < ranks; r++) {
    if (records[r].status == SL_OK) continue;
    return sl_impl_fail((sl_status)records[r].status, "rank %d: %s", r, records[r].message);
  }
  for (int r = 0; r < ranks; r++) {
    for (int s = 0; s < SL_IMPL_SETTINGS; s++) {
      sl_u64 first = records[0].settings[s], other = records[r].settings[s];
      if (first == other) continue;
      return sl_impl_fail(SL_MISMATCH,
                          "%s is %llu on rank 0 and %llu on rank %d: make them the same", names[s],
                          first, other, r);
    }
  }
  for (int r = 0; r < ranks; r++) {
    if (records[r].has_multicast) continue;
    *multicast = 0;
    if (records[r].multicast_setting != SL_MULTICAST_REQUIRED) continue;
    return sl_impl_fail(SL_UNSUPPORTED,
                        "rank %d has no multicast, which needs sm_90 or later and an NVSwitch: "
                        "SL_MULTICAST_AUTO falls back to unicast",
                        r);
  }
  return SL_OK;
}

/* Collective: gathers the records, and returns the status that every rank reaches. */
SL_IMPL_HOST sl_status sl_impl_agree_on_setup(sl_impl_rank_setup *setups, int count,
                                              sl_bool *multicast) {
  const char *purpose = "compare the ranks' settings";
  sl_status status = SL_OK;
  for (sl_impl_rank_setup *j = setups; j < setups + count; j++) {
    sl_impl_switch_device(j->device);
    SL_IMPL_STEP(status,
                 sl_impl_copy_now(j->box + j->rank, &j->record, 0, sizeof j->record, purpose));
  }
  SL_IMPL_STEP(status, sl_impl_nccl(ncclGroupStart(), purpose));
  if (status != SL_OK) return status;

  ncclResult_t result = ncclSuccess;
  for (sl_impl_rank_setup *j = setups; j < setups + count; j++) {
    if (result != ncclSuccess && result != ncclInProgress) break;
    result =
        ncclAllGather(j->box + j->rank, j->box, sizeof j->record, ncclChar, j->comm, j->stream);
  }
  status = sl_impl_nccl(sl_impl_end_group(setups, count, result), purpose);
  for (sl_impl_rank_setup *j = setups; j < setups + count; j++) {
    sl_impl_switch_device(j->device);
    SL_IMPL_STEP(status, sl_impl_cuda(cudaStreamSynchronize(j->stream), purpose));
  }

  const sl_impl_rank_setup *last = &setups[count - 1];
  SL_IMPL_STEP(status, sl_impl_copy_now(last->records, last->box, 0,
                                        (size_t)last->ranks * sizeof *last->box, purpose));
  SL_IMPL_STEP(status, sl_impl_compare_records(last->records, last->ranks, last->names, multicast));
  /* A rank that failed holds nothing to go on with, whatever came back. */
  for (int i = 0; i < count; i++) SL_IMPL_STEP(status, (sl_status)setups[i].record.status);
  return status;
}

#endif
