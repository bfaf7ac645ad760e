/* Internal: how the ranks agree while a channel is being made.
 *
 * Ranks vote before each collective step, so that a rank that cannot go on makes every rank return
 * its cause, and none is left waiting inside NCCL. A vote needs a stream and a little memory, and
 * has a second source for each: a rank that lacks one must still be able to report that. */
#ifndef SL_NCCL_AGREE_H
#define SL_NCCL_AGREE_H

#include "deadline.h"

#define SL_IMPL_LACKS_MULTICAST_TEXT                               \
  "has no multicast, which needs sm_90 or later and an NVSwitch: " \
  "SL_MULTICAST_AUTO falls back to unicast"

/* Local: gets what a rank votes with, which a full GPU does not deny it. */
SL_IMPL_HOST void sl_impl_open_vote(sl_impl_rank_setup *j) {
  cudaStream_t stream = NULL;
  sl_status status = sl_impl_use_device(j);
  SL_IMPL_STEP(status, sl_impl_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
                                    "make a stream"));
  j->stream = status == SL_OK ? stream : cudaStreamPerThread;
  sl_impl_note(j, status);

  const char *purpose = "allocate scratch memory";
  size_t bytes = (size_t)j->ranks * sizeof *j->box;
  void *box = NULL;
  status = sl_impl_cuda(cudaHostAlloc(&box, bytes, cudaHostAllocMapped | cudaHostAllocPortable),
                        purpose);
  if (status == SL_OK) {
    j->records = j->box = (sl_impl_setup_record *)memset(box, 0, bytes);
    return;
  }
  sl_impl_note(j, status);
  j->records = (sl_impl_setup_record *)calloc(1, bytes);
  if (j->records != NULL && sl_impl_cuda(cudaMalloc(&box, bytes), purpose) == SL_OK) {
    j->box = (sl_impl_setup_record *)box;
  }
}

SL_IMPL_HOST void sl_impl_close_vote(sl_impl_rank_setup *j) {
  if (j->stream == NULL) return;
  (void)cudaSetDevice(j->device);
  if (j->stream != cudaStreamPerThread) (void)cudaStreamDestroy(j->stream);
  if (j->box != j->records) {
    free(j->records);
    (void)cudaFree(j->box);
  } else if (j->slots != NULL) {
    j->slots->records = j->records;
  } else {
    (void)cudaFreeHost(j->records);
  }
}

SL_IMPL_HOST ncclResult_t sl_impl_split_off_nothing(sl_impl_rank_setup *j) {
  return ncclCommSplit(j->comm, NCCL_SPLIT_NOCOLOR, 0, &j->child, NULL);
}

/* Collective: a barrier on the host, which is all that a split with no colour is. Without it one
 * thread's vote could spin on a GPU while another thread allocates, and each would wait for the
 * other. It has no deadline: a rank may come late, and NCCL does not survive revoking this call. */
SL_IMPL_HOST sl_status sl_impl_arrive(sl_impl_rank_setup *setups, int count) {
  return sl_impl_nccl(sl_impl_in_group(setups, count, sl_impl_split_off_nothing),
                      "meet the other ranks");
}

SL_IMPL_HOST ncclResult_t sl_impl_gather_record(sl_impl_rank_setup *j) {
  return ncclAllGather(j->box + j->rank, j->box, sizeof j->record, ncclChar, j->comm, j->stream);
}

/* Collective: gives every rank all the records. */
SL_IMPL_HOST sl_status sl_impl_exchange_records(sl_impl_rank_setup *setups, int count) {
  const char *purpose = "compare the ranks' settings";
  sl_status status = SL_OK;
  for (sl_impl_rank_setup *j = setups; j < setups + count; j++) {
    if (j->box == NULL) return SL_CUDA_ERROR; /* its record has the cause */
    j->record.vote++;
    j->records[j->rank] = j->record;
    if (j->box == j->records) continue;
    (void)cudaSetDevice(j->device);
    SL_IMPL_STEP(status,
                 sl_impl_copy_now(j->box + j->rank, &j->record, 0, sizeof j->record, purpose));
  }
  SL_IMPL_STEP(status,
               sl_impl_nccl(sl_impl_in_group(setups, count, sl_impl_gather_record), purpose));
  for (sl_impl_rank_setup *j = setups; j < setups + count; j++) {
    if (j->stream == cudaStreamPerThread) (void)cudaSetDevice(j->device);
    /* The first error may be an earlier call's. One that stays means that the context is lost. */
    cudaError_t waited = cudaStreamSynchronize(j->stream);
    if (sl_impl_cuda(waited, purpose) != SL_OK) waited = cudaStreamSynchronize(j->stream);
    SL_IMPL_STEP(status, sl_impl_cuda(waited, purpose));
  }
  if (setups->box != setups->records) {
    (void)cudaSetDevice(setups->device);
    SL_IMPL_STEP(status, sl_impl_copy_now(setups->records, setups->box, 0,
                                          (size_t)setups->ranks * sizeof *setups->box, purpose));
  }
  /* A peer's kernel that is revoked passes on whatever it finds. */
  for (int r = 0; r < setups->ranks && status == SL_OK; r++) {
    if (setups->records[r].vote == setups->record.vote) continue;
    status = sl_impl_fail(SL_NCCL_ERROR, "NCCL did not bring rank %d's settings", r);
  }
  return status;
}

/* What every rank makes of the same records. multicast receives whether all have it. */
SL_IMPL_HOST sl_status sl_impl_compare_records(const sl_impl_setup_record *records, int ranks,
                                               const char *const *names, sl_bool *multicast) {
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
    return sl_impl_fail(SL_UNSUPPORTED, "rank %d " SL_IMPL_LACKS_MULTICAST_TEXT, r);
  }
  return SL_OK;
}

/* What this thread knows by itself, when the vote failed with status or was revoked. */
SL_IMPL_HOST sl_status sl_impl_without_vote(sl_impl_rank_setup *setups, int count,
                                            sl_status status) {
  sl_impl_rank_setup *j = setups;
  while (j < setups + count - 1 && j->record.status == SL_OK) j++;
  if (j->record.status == SL_OK && sl_impl_is_revoked(j)) {
    return sl_impl_fail(SL_NCCL_ERROR,
                        "a peer failed inside NCCL or left, and has the cause; after %u s the "
                        "communicator was revoked: abort it",
                        sl_impl_setup_seconds(j));
  }
  sl_impl_note(j, status);
  return sl_impl_fail((sl_status)j->record.status,
                      "rank %d: %s; the ranks could not vote: abort the communicator", j->rank,
                      j->record.message);
}

/* Collective: returns the status that every rank reaches, and leaves on each record whether all
 * have multicast. */
SL_IMPL_HOST sl_status sl_impl_vote(sl_impl_rank_setup *setups, int count) {
  sl_status status = SL_OK;
  if (!sl_impl_is_revoked(setups)) {
    sl_impl_deadline deadline;
    sl_impl_start_deadline(&deadline, setups, count);
    status = sl_impl_exchange_records(setups, count);
    sl_impl_end_deadline(&deadline);
  }
  if (status != SL_OK || sl_impl_is_revoked(setups)) {
    return sl_impl_without_vote(setups, count, status);
  }
  sl_bool multicast = 0;
  status = sl_impl_compare_records(setups->records, setups->ranks, setups->names, &multicast);
  for (int i = 0; i < count; i++) {
    setups[i].record.has_multicast = multicast;
    /* A rank that failed holds nothing to go on with, whatever came back. */
    SL_IMPL_STEP(status, (sl_status)setups[i].record.status);
  }
  return status;
}

#endif
