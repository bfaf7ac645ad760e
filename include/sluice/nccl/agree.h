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
#define SL_IMPL_SETTINGS (12 + SL_IMPL_ANNEX_SETTINGS)

/* What each rank tells the others. */
typedef struct sl_impl_ballot {
  sl_u64 settings[SL_IMPL_SETTINGS];
  sl_u32 multicast_setting;
  sl_u32 has_multicast;
  sl_u32 status;
  char message[228];
} sl_impl_ballot;

/* What NCCL holds for one rank of a channel. */
typedef struct sl_impl_nccl_slots {
  ncclComm_t comm;
  void *memory;
  ncclWindow_t window;
  ncclDevComm device_comm;
  sl_bool has_device_comm;
} sl_impl_nccl_slots;

/* One rank while the channel is being made. */
typedef struct sl_impl_joiner {
  ncclComm_t comm;
  sl_owner *owner;
  sl_impl_nccl_slots *slots;
  const sl_impl_annex *annex; /* or null */
  int device, rank, ranks;
  int nodes; /* that share the ranks equally; above 1 only for a network */
  size_t bytes;
  const char *names[SL_IMPL_SETTINGS]; /* of the ballot's settings */
  sl_bool nonblocking;                 /* some call on the communicator returned ncclInProgress */
  cudaStream_t stream;
  sl_impl_ballot ballot;
  sl_impl_ballot *box;     /* device memory: every rank's ballot */
  sl_impl_ballot *ballots; /* the host's copy */
  pthread_t thread;
} sl_impl_joiner;

SL_IMPL_HOST sl_status sl_impl_nccl(ncclResult_t result, const char *purpose) {
  if (result == ncclSuccess) return SL_OK;
  return sl_impl_fail(SL_NCCL_ERROR, "NCCL could not %s: %s (NCCL_DEBUG=WARN says more)", purpose,
                      ncclGetErrorString(result));
}

/* Waits for the call of a non-blocking communicator. */
SL_IMPL_HOST ncclResult_t sl_impl_settle(ncclComm_t comm, ncclResult_t result) {
  while (result == ncclInProgress) {
    sched_yield();
    ncclResult_t asked = ncclCommGetAsyncError(comm, &result);
    if (asked != ncclSuccess) return asked;
  }
  return result;
}

SL_IMPL_HOST ncclResult_t sl_impl_end_group(sl_impl_joiner *joiners, int count,
                                            ncclResult_t result) {
  ncclResult_t ended = ncclGroupEnd();
  if (result == ncclInProgress) result = ncclSuccess;
  for (int i = 0; i < count; i++) {
    joiners[i].nonblocking |= ended == ncclInProgress;
    ncclResult_t settled = sl_impl_settle(joiners[i].comm, ended);
    if (result == ncclSuccess) result = settled;
  }
  return result;
}

/* Puts the outcome of a local step on the ballot. */
SL_IMPL_HOST void sl_impl_mark(sl_impl_joiner *joiner, sl_status status) {
  if (status == SL_OK || joiner->ballot.status != SL_OK) return;
  joiner->ballot.status = (sl_u32)status;
  memcpy(joiner->ballot.message, sl_impl_message, sizeof joiner->ballot.message - 1);
}

/* What every rank makes of the same ballots. multicast receives whether all have it. */
SL_IMPL_HOST sl_status sl_impl_count_votes(const sl_impl_ballot *ballots, int ranks,
                                           const char *const *names, sl_bool *multicast) {
  /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it takes sl_impl_fail to return SL_OK. */
  *multicast = ballots[0].multicast_setting != SL_MULTICAST_OFF;
  for (int r = 0; r < ranks; r++) {
    if (ballots[r].status == SL_OK) continue;
    return sl_impl_fail((sl_status)ballots[r].status, "rank %d: %s", r, ballots[r].message);
  }
  for (int r = 0; r < ranks; r++) {
    for (int s = 0; s < SL_IMPL_SETTINGS; s++) {
      sl_u64 first = ballots[0].settings[s], other = ballots[r].settings[s];
      if (first == other) continue;
      return sl_impl_fail(SL_MISMATCH,
                          "%s is %llu on rank 0 and %llu on rank %d: make them the same", names[s],
                          first, other, r);
    }
  }
  for (int r = 0; r < ranks; r++) {
    if (ballots[r].has_multicast) continue;
    *multicast = 0;
    if (ballots[r].multicast_setting != SL_MULTICAST_REQUIRED) continue;
    return sl_impl_fail(SL_UNSUPPORTED,
                        "rank %d has no multicast, which needs sm_90 or later and an NVSwitch: "
                        "SL_MULTICAST_AUTO falls back to unicast",
                        r);
  }
  return SL_OK;
}

/* Collective: gathers the ballots, and returns the verdict that every rank reaches. */
SL_IMPL_HOST sl_status sl_impl_vote(sl_impl_joiner *joiners, int count, sl_bool *multicast) {
  const char *purpose = "compare the ranks' settings";
  sl_status status = SL_OK;
  for (sl_impl_joiner *j = joiners; j < joiners + count; j++) {
    sl_impl_switch_device(j->device);
    SL_IMPL_STEP(status,
                 sl_impl_write_now(j->box + j->rank, &j->ballot, 0, sizeof j->ballot, purpose));
  }
  SL_IMPL_STEP(status, sl_impl_nccl(ncclGroupStart(), purpose));
  if (status != SL_OK) return status;

  ncclResult_t result = ncclSuccess;
  for (sl_impl_joiner *j = joiners; j < joiners + count; j++) {
    if (result != ncclSuccess && result != ncclInProgress) break;
    result =
        ncclAllGather(j->box + j->rank, j->box, sizeof j->ballot, ncclChar, j->comm, j->stream);
  }
  status = sl_impl_nccl(sl_impl_end_group(joiners, count, result), purpose);
  for (sl_impl_joiner *j = joiners; j < joiners + count; j++) {
    sl_impl_switch_device(j->device);
    SL_IMPL_STEP(status, sl_impl_cuda(cudaStreamSynchronize(j->stream), purpose));
  }

  const sl_impl_joiner *last = &joiners[count - 1];
  SL_IMPL_STEP(status, sl_impl_write_now(last->ballots, last->box, 0,
                                         (size_t)last->ranks * sizeof *last->box, purpose));
  SL_IMPL_STEP(status, sl_impl_count_votes(last->ballots, last->ranks, last->names, multicast));
  /* A rank that failed holds nothing to go on with, whatever came back. */
  for (int i = 0; i < count; i++) SL_IMPL_STEP(status, (sl_status)joiners[i].ballot.status);
  return status;
}

#endif
