/* Channels over memory that the caller has mapped on every rank, with no communicator: PyTorch's
 * symmetric memory, CUDA IPC or peer access. Include host.h.
 *
 * Such copies are not evenly spaced, so a send reads its peer's distance from a table. Only kernels
 * that are compiled with SL_PEER_POINTERS do that, and they take any other channel too. */
#ifndef SL_HOST_POINTERS_H
#define SL_HOST_POINTERS_H

#include "lifecycle.h"

#define SL_IMPL_COPY_ALIGNMENT 128 /* a counted line */

SL_IMPL_HOST sl_status sl_impl_release_distances(void *distances, sl_bool has_comm) {
  (void)has_comm;
  return sl_impl_cuda(cudaFree(distances), "free the channel's table of peers");
}

SL_IMPL_HOST sl_status sl_impl_check_copies(void *const *copies, int ranks, size_t bytes) {
  for (int rank = 0; rank < ranks; rank++) {
    sl_u64 at = (sl_u64)copies[rank];
    if (at == 0 || at % SL_IMPL_COPY_ALIGNMENT != 0)
      return sl_impl_fail(SL_INVALID, "rank %d's copy is at %#llx: give a multiple of %d above 0",
                          rank, at, SL_IMPL_COPY_ALIGNMENT);
    for (int other = 0; other < rank; other++) {
      if (at - (sl_u64)copies[other] < bytes || (sl_u64)copies[other] - at < bytes)
        return sl_impl_fail(SL_INVALID, "the copies of ranks %d and %d overlap", other, rank);
    }
  }
  return SL_OK;
}

SL_IMPL_HOST sl_status sl_impl_check_pointers_config(const sl_config *config, int ranks,
                                                     const void *multicast) {
  if (sl_impl_team_size(config, ranks) != ranks)
    return sl_impl_fail(SL_INVALID, "a channel over pointers has no teams: give one team's copies");
  if (config->switch_bytes != 0)
    return sl_impl_fail(SL_UNSUPPORTED,
                        "a channel over pointers has no SL_IN_SWITCH: leave config.switch_bytes 0");
  if (config->multicast == SL_MULTICAST_REQUIRED && multicast == NULL)
    return sl_impl_fail(SL_UNSUPPORTED, "the multicast address is null: use SL_MULTICAST_AUTO");
  if ((sl_u64)multicast % SL_IMPL_COPY_ALIGNMENT != 0)
    return sl_impl_fail(SL_INVALID, "the multicast address is %p: give a multiple of %d", multicast,
                        SL_IMPL_COPY_ALIGNMENT);
  return SL_OK;
}

/* Makes this rank's share of a channel over memory of the caller's, on the current device.
 * copies[r] is rank r's copy as this device addresses it, and multicast is all of them at once, or
 * null. Each has `bytes` bytes, at least sl_channel_bytes, and belongs to the channel until every
 * rank's kernels have finished. Compile those with SL_PEER_POINTERS, or they end with SL_BAD_WIRE.
 * The call is local, so every rank does this, with one configuration:
 *
 *   sl_pointers_create; host barrier; launch kernels */
SL_IMPL_HOST sl_status sl_pointers_create(const sl_config *config, int rank, int ranks,
                                          void *const *copies, void *multicast, size_t bytes,
                                          sl_owner *owner) {
  sl_impl_region region = sl_impl_channel_region(config);
  sl_impl_extent extent;
  sl_impl_zero_owners(owner, 1);
  sl_status status = sl_impl_measure(&region, ranks, &extent);
  if (status != SL_OK) return status;
  if (owner == NULL || copies == NULL) return sl_impl_fail(SL_INVALID, "owner or copies is null");
  if (rank < 0 || rank >= ranks)
    return sl_impl_fail(SL_INVALID, "rank is %d, and there are %d ranks", rank, ranks);
  if (bytes < extent.bytes)
    return sl_impl_fail(SL_INVALID, "a copy has %zu bytes, and the channel takes %zu", bytes,
                        extent.bytes);
  config = &region.config;
  status = sl_impl_check_pointers_config(config, ranks, multicast);
  SL_IMPL_STEP(status, sl_impl_check_copies(copies, ranks, extent.bytes));
  if (status != SL_OK) return status;

  sl_u64 distances[SL_MAX_RANKS];
  for (int peer = 0; peer < ranks; peer++)
    distances[peer] = (sl_u64)copies[peer] - (sl_u64)copies[rank];
  void *table = NULL;
  size_t table_bytes = (size_t)ranks * sizeof *distances;
  status = sl_impl_cuda(cudaMalloc(&table, table_bytes), "allocate the channel's table of peers");
  SL_IMPL_STEP(status,
               sl_impl_copy_now(table, distances, 0, table_bytes, "fill the table of peers"));

  sl_window slots = {(char *)copies[rank], 0,
                     config->multicast == SL_MULTICAST_OFF ? NULL : (char *)multicast, rank, ranks};
  SL_IMPL_STEP(status, sl_impl_make_state(owner, &region, extent, rank, ranks));
  SL_IMPL_STEP(status, sl_impl_clear_slots(slots.base, extent));
  SL_IMPL_STEP(status, sl_impl_attach(owner, config, slots));
  sl_impl_own(owner, table, sl_impl_release_distances);
  owner->channel.impl.peers.distances = (const sl_u64 *)table;
  owner->channel.impl.shape |= SL_IMPL_OVER_POINTERS;
  owner->channel.impl.tile_shape |= SL_IMPL_OVER_POINTERS;
  return status == SL_OK ? SL_OK : sl_impl_undo_create(owner, 1, status);
}

#endif
