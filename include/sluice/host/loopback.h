/* Channels whose ranks all share one GPU, over plain memory. Include host.h. */
#ifndef SL_HOST_LOOPBACK_H
#define SL_HOST_LOOPBACK_H

#include <stdlib.h>

#include "lifecycle.h"

/* The one allocation that holds every loopback rank's slots. */
typedef struct sl_impl_loopback {
  void *memory;
  int owners;
} sl_impl_loopback;

SL_IMPL_HOST sl_status sl_impl_release_loopback(void *slots, sl_bool has_comm) {
  (void)has_comm;
  sl_impl_loopback *shared = (sl_impl_loopback *)slots;
  if (__atomic_sub_fetch(&shared->owners, 1, __ATOMIC_ACQ_REL) > 0) return SL_OK;
  cudaError_t result = cudaFree(shared->memory);
  free(shared);
  return sl_impl_cuda(result, "free the channel's slots");
}

SL_IMPL_HOST sl_status sl_impl_loopback_create(int ranks, const sl_impl_region *region,
                                               sl_owner *owners) {
  const sl_config *config = &region->config;
  sl_impl_extent extent;
  sl_impl_zero_owners(owners, ranks);
  sl_status status = sl_impl_measure(region, ranks, &extent);
  if (status != SL_OK) return status;
  if (owners == NULL) return sl_impl_fail(SL_INVALID, "owners is null");
  if (config->multicast == SL_MULTICAST_REQUIRED) {
    return sl_impl_fail(SL_UNSUPPORTED, "loopback has no multicast: use SL_MULTICAST_AUTO");
  }

  sl_impl_loopback *shared = (sl_impl_loopback *)calloc(1, sizeof *shared);
  if (shared == NULL) return sl_impl_fail(SL_UNSUPPORTED, "the host is out of memory");
  shared->owners = 1; /* this call */
  size_t stride = sl_impl_round_up(extent.bytes, SL_IMPL_PITCH_BYTES),
         total = stride * (size_t)ranks;
  status = sl_impl_cuda(cudaMalloc(&shared->memory, total), "allocate the slots; try fewer lanes");
  for (int rank = 0; rank < ranks && status == SL_OK; rank++) {
    sl_window slots = {(char *)shared->memory, stride, NULL, rank, ranks};
    status = sl_impl_make_state(&owners[rank], region, extent, rank, ranks);
    SL_IMPL_STEP(status, sl_impl_clear_slots(slots.base + (sl_u64)rank * slots.stride, extent));
    SL_IMPL_STEP(status, sl_impl_attach(&owners[rank], config, slots));
    sl_impl_own(&owners[rank], shared, sl_impl_release_loopback);
    shared->owners++;
  }
  (void)sl_impl_release_loopback(shared, 0);
  return status == SL_OK ? SL_OK : sl_impl_undo_create(owners, ranks, status);
}

/* Makes a channel whose ranks all run on the current device, and fills an owner for each.
 * Their kernels wait for each other, so give each rank a non-blocking stream and a grid from
 * sl_grid. Above 8 ranks set CUDA_DEVICE_MAX_CONNECTIONS, which goes up to 32. */
SL_IMPL_HOST sl_status sl_loopback_create(int ranks, const sl_config *config, sl_owner *owners) {
  sl_impl_region region = sl_impl_channel_region(config);
  return sl_impl_loopback_create(ranks, &region, owners);
}

#endif
