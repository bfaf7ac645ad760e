/* Internal: what a rank holds while a channel is being made, and how its failures are noted.
 *
 * A rank that fails notes the cause and goes on to the next vote, so that no peer waits for it. */
#ifndef SL_NCCL_SETUP_H
#define SL_NCCL_SETUP_H

#include <unistd.h>

#include "window.h"

#define SL_IMPL_FIRST_SETTINGS 3 /* the versions, and the kind of buffer */
#define SL_IMPL_SETTINGS (12 + SL_IMPL_REGION_SETTINGS)
#define SL_IMPL_POLL_MICROSECONDS 100

/* What each rank tells the others. */
typedef struct sl_impl_setup_record {
  sl_u64 settings[SL_IMPL_SETTINGS];
  sl_u32 multicast_setting;
  sl_u32 has_multicast;
  sl_u32 status;
  char message[224];
  sl_u32 vote; /* counts them, which tells a record from an older one */
} sl_impl_setup_record;

/* What NCCL holds for one rank of a channel. */
typedef struct sl_impl_nccl_slots {
  ncclComm_t comm;
  void *memory;
  ncclWindow_t window;
  ncclDevComm device_comm;
  sl_bool has_device_comm;
  void *records; /* kept, since a peer's kernel may be waiting as soon as the last vote is over */
} sl_impl_nccl_slots;

/* One rank while the channel is being made. */
typedef struct sl_impl_rank_setup {
  ncclComm_t comm;
  ncclComm_t child; /* what a split of it gave, or null */
  sl_owner *owner;
  sl_impl_nccl_slots *slots;
  const sl_impl_region *region;
  int device, rank, ranks;
  size_t bytes;
  const char *names[SL_IMPL_SETTINGS]; /* of the record's settings */
  sl_bool nonblocking;                 /* some call on the communicator returned ncclInProgress */
  int revoked;                         /* set by the deadline's thread */
  cudaStream_t stream;
  sl_impl_setup_record record;
  sl_impl_setup_record *records; /* every rank's, on the host */
  sl_impl_setup_record *box;     /* where NCCL gathers them: the same memory, if that is pinned */
} sl_impl_rank_setup;

SL_IMPL_HOST sl_status sl_impl_nccl(ncclResult_t result, const char *purpose) {
  if (result == ncclSuccess) return SL_OK;
  return sl_impl_fail(SL_NCCL_ERROR, "NCCL could not %s: %s (NCCL_DEBUG=WARN says more)", purpose,
                      ncclGetErrorString(result));
}

SL_IMPL_HOST sl_bool sl_impl_nccl_took(ncclResult_t result) {
  return result == ncclSuccess || result == ncclInProgress;
}

/* The outcome of the call that returned result. On a non-blocking communicator several calls return
 * ncclSuccess while their job still runs, so it always asks. */
SL_IMPL_HOST ncclResult_t sl_impl_await_nccl(ncclComm_t comm, ncclResult_t result) {
  if (!sl_impl_nccl_took(result)) return result;
  for (;;) {
    ncclResult_t asked = ncclCommGetAsyncError(comm, &result);
    if (asked != ncclSuccess) return asked;
    if (result != ncclInProgress) return result;
    (void)usleep(SL_IMPL_POLL_MICROSECONDS);
  }
}

/* Makes one collective call for each rank, in a group, and waits for them. */
SL_IMPL_HOST ncclResult_t sl_impl_in_group(sl_impl_rank_setup *setups, int count,
                                           ncclResult_t (*call)(sl_impl_rank_setup *)) {
  ncclResult_t result = ncclGroupStart();
  if (result != ncclSuccess) return result;
  for (int i = 0; i < count && sl_impl_nccl_took(result); i++) result = call(&setups[i]);
  ncclResult_t ended = ncclGroupEnd();
  for (int i = 0; i < count; i++) {
    setups[i].nonblocking |= ended == ncclInProgress;
    ncclResult_t settled = sl_impl_await_nccl(setups[i].comm, ended);
    if (sl_impl_nccl_took(result)) result = settled;
  }
  return result;
}

/* Waits for what the caller left running on the communicator, such as its initialisation. */
SL_IMPL_HOST sl_status sl_impl_count_ranks(ncclComm_t comm, int *ranks) {
  if (comm == NULL) return sl_impl_fail(SL_INVALID, "the communicator is null");
  sl_status status = sl_impl_nccl(sl_impl_await_nccl(comm, ncclSuccess), "use the communicator");
  SL_IMPL_STEP(status, sl_impl_nccl(ncclCommCount(comm, ranks), "count the ranks"));
  return status;
}

SL_IMPL_HOST sl_bool sl_impl_is_revoked(const sl_impl_rank_setup *j) {
  return __atomic_load_n(&j->revoked, __ATOMIC_ACQUIRE) != 0;
}

/* Puts a rank's first failure on its record, and returns whether it has none. What fails once the
 * communicator is revoked is an effect, and no cause. */
SL_IMPL_HOST sl_bool sl_impl_note(sl_impl_rank_setup *j, sl_status status) {
  if (sl_impl_is_revoked(j)) return 0;
  if (status != SL_OK && j->record.status == SL_OK) {
    j->record.status = (sl_u32)status;
    memcpy(j->record.message, sl_impl_message, sizeof j->record.message - 1);
  }
  return j->record.status == SL_OK;
}

SL_IMPL_HOST sl_status sl_impl_use_device(const sl_impl_rank_setup *j) {
  return sl_impl_cuda(cudaSetDevice(j->device), "switch to the communicator's device");
}

#endif
