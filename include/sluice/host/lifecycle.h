/* Abort, reset and teardown, and the steps that every creation shares. Include host.h. */
#ifndef SL_HOST_LIFECYCLE_H
#define SL_HOST_LIFECYCLE_H

#include <stdlib.h>
#include <string.h>

#include "../base/ranks.h"
#include "owner.h"

/* ---- Abort, reset and teardown ---- */

/* Ends this rank's waits, from now until sl_reset, with SL_ABORTED.
 * It is one store, so any thread or signal handler may call it. Do so before ncclCommRevoke or
 * ncclCommAbort. */
SL_IMPL_HOST void sl_abort(const sl_owner *owner) {
  if (owner == NULL || owner->impl.seal != SL_IMPL_SEAL || owner->impl.mailbox == NULL) return;
  __atomic_store_n(&owner->impl.mailbox->abort, SL_ABORTED, __ATOMIC_RELEASE);
}

/* Empties one rank's symmetric memory, but for the call record, which a peer's sl_check may still
 * want. */
SL_IMPL_HOST sl_status sl_impl_clear_slots(char *slots, sl_impl_extent extent) {
  const char *purpose = "clear the channel's slots";
  sl_status status = sl_impl_copy_now(slots, NULL, SL_IMPL_EMPTY_BYTE, extent.record_at, purpose);
  SL_IMPL_STEP(status, sl_impl_copy_now(slots + extent.headers_at, NULL, SL_IMPL_EMPTY_BYTE,
                                        extent.bytes - extent.headers_at, purpose));
  if (extent.staging_at == extent.sums_at) return status;
  SL_IMPL_STEP(status, sl_impl_copy_now(slots + extent.sums_at, NULL, 0,
                                        extent.staging_at - extent.sums_at, purpose));
  return status;
}

/* Puts every lane and tile slot before its first round. */
SL_IMPL_HOST sl_status sl_impl_init_lane_states(const sl_channel *channel) {
  size_t count = (size_t)channel->lanes + channel->tiles;
  if (count == 0) return SL_OK;
  sl_impl_lane_state *states = (sl_impl_lane_state *)calloc(count, sizeof *states);
  if (states == NULL) return sl_impl_fail(SL_UNSUPPORTED, "the host is out of memory");
  for (sl_u32 lane = 0; lane < channel->lanes; lane++) {
    states[lane].slot = sl_impl_first_slot(lane, channel->ranks, channel->wire);
  }
  for (sl_u32 slot = 0; slot < channel->tiles; slot++) {
    states[(size_t)channel->lanes + slot].slot =
        slot * sl_impl_tile_slot_bytes(channel->ranks, channel->wire);
  }
  sl_status status = sl_impl_copy_now(sl_impl_lane_states(channel), states, 0,
                                      count * sizeof *states, "start the lanes");
  free(states);
  return status;
}

/* control->dropped. */
SL_IMPL_HOST sl_u32 sl_impl_dropped_word(sl_ranks live, int ranks) {
  sl_ranks all = sl_ranks_first(ranks);
  if (sl_impl_ranks_cover(live, all)) return 0;
  sl_filter filter = sl_keep_all();
  filter.sources = live;
  sl_u32 hash =
      sl_impl_signature(sl_impl_arguments_of(sl_describe("", 0, SL_BYTES, filter), 0, ranks), 0);
  return (hash >> SL_BATCH | 1) << SL_BATCH |
         (sl_impl_ranks_batch(all, 0) & ~sl_impl_ranks_batch(live, 0));
}

SL_IMPL_HOST sl_status sl_impl_clear_state(const sl_owner *owner, sl_ranks live) {
  const sl_channel *channel = &owner->channel;
  sl_impl_control control;
  memset(&control, 0, sizeof control);
  control.live = live;
  control.dropped = sl_impl_dropped_word(live, channel->ranks);
  control.multicast_status = control.dropped || !owner->multicast ? SL_BAD_WIRE : SL_OK;
  sl_status status = sl_impl_copy_now(channel->impl.faults.control, NULL, 0,
                                      owner->impl.extent.state_bytes, "clear the channel's state");
  SL_IMPL_STEP(status, sl_impl_copy_now(channel->impl.faults.control, &control, 0, sizeof control,
                                        "set the live ranks"));
  SL_IMPL_STEP(status, sl_impl_init_lane_states(channel));
  if (status == SL_OK) memset(owner->impl.mailbox, 0, sizeof *owner->impl.mailbox);
  return status;
}

/* Starts this rank's channel afresh among the ranks in live: with no fault, no abort and empty
 * slots. Leave a rank out to drop it, and name it again to take it back. Handles and captured
 * graphs stay valid, and sends are unicast while any rank is out. It is local, so every rank in
 * live does this:
 *
 *   finish its kernels; host barrier, agreeing on live; sl_reset; host barrier
 *
 * A rank that is left out must have stopped. If it may still write, make a new channel. */
SL_IMPL_HOST sl_status sl_reset(const sl_owner *owner, sl_ranks live) {
  if (owner == NULL || owner->impl.mailbox == NULL) {
    return sl_impl_fail(SL_INVALID, "the owner holds no channel");
  }
  if (owner->impl.kind == SL_IMPL_NET || owner->impl.nodes > 1) {
    return sl_impl_fail(SL_UNSUPPORTED,
                        "a network cannot be reset, since puts may still be under way: destroy it, "
                        "and make another over a new communicator");
  }
  const sl_channel *channel = &owner->channel;
  if (!sl_impl_ranks_cover(sl_ranks_first(channel->ranks), live)) {
    return sl_impl_fail(SL_INVALID, "live names a rank beyond the channel's %d", channel->ranks);
  }
  if (!sl_ranks_has(live, channel->rank)) {
    return sl_impl_fail(SL_INVALID,
                        "rank %d is not in live: a dropped rank resets only when it returns",
                        channel->rank);
  }
  int before = sl_impl_switch_device(owner->impl.device);
  sl_status status = sl_impl_clear_slots(channel->impl.peers.inbox, owner->impl.extent);
  SL_IMPL_STEP(status, sl_impl_clear_state(owner, live));
  sl_impl_switch_device(before);
  return status;
}

SL_IMPL_HOST sl_status sl_impl_destroy(sl_owner *owner, sl_bool has_comm) {
  if (owner == NULL || owner->impl.seal != SL_IMPL_SEAL) return SL_OK;
  int before = sl_impl_switch_device(owner->impl.device);
  /* NCCL would unmap the slots under a kernel. On a GPU that has failed, none is left. */
  if (cudaDeviceSynchronize() != cudaSuccess) (void)cudaGetLastError();
  /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow loopback's atomic count. */
  sl_status status = owner->impl.release(owner->impl.slots, has_comm);
  cudaError_t state = cudaFree(owner->channel.impl.faults.control);
  cudaError_t mailbox =
      owner->impl.mailbox == NULL ? cudaSuccess : cudaFreeHost(owner->impl.mailbox);
  SL_IMPL_STEP(status, sl_impl_cuda(state, "free the channel's state"));
  SL_IMPL_STEP(status, sl_impl_cuda(mailbox, "free the channel's mailbox"));
  sl_impl_switch_device(before);
  memset(owner, 0, sizeof *owner);
  return status;
}

/* Frees this rank's share and zeroes the owner. An owner that is zeroed, or whose creation failed,
 * is left alone. It waits for every kernel on this GPU and for no peer: first let every rank's
 * kernels on the channel finish. After a hang, end the kit's kernels with sl_abort and NCCL's with
 * ncclCommRevoke. The communicator must still exist. */
SL_IMPL_HOST sl_status sl_destroy(sl_owner *owner) { return sl_impl_destroy(owner, 1); }

/* sl_destroy for an owner whose communicator has been destroyed or aborted. Before 2.30 NCCL keeps
 * a window's memory until the process ends, so prefer sl_destroy where the order is yours. */
SL_IMPL_HOST sl_status sl_destroy_orphan(sl_owner *owner) { return sl_impl_destroy(owner, 0); }

/* ---- Creation ---- */

/* Every creation's first step. */
SL_IMPL_HOST void sl_impl_zero_owners(sl_owner *owners, int count) {
  if (owners == NULL || count < 1 || count > SL_MAX_RANKS) return;
  memset(owners, 0, (size_t)count * sizeof *owners);
}

/* Undoes a creation that failed, and keeps its message. */
SL_IMPL_HOST sl_status sl_impl_undo_create(sl_owner *owners, int count, sl_status status) {
  char cause[SL_IMPL_MESSAGE_BYTES];
  memcpy(cause, sl_impl_message, sizeof cause);
  for (int i = 0; i < count; i++) (void)sl_destroy(&owners[i]);
  return sl_impl_fail(status, "%s", cause);
}

/* channel/peers.h has the order. */
SL_IMPL_HOST void sl_impl_order_sends(sl_channel *channel) {
  int next = channel->rank + 1 < channel->ranks ? channel->rank + 1 : 0;
  channel->impl.peers.rotation = (sl_u32)next % SL_BATCH;
  channel->impl.peers.first_batch = next - next % SL_BATCH;
  for (sl_u32 k = 0; k < SL_BATCH; k++) {
    channel->impl.peers.order.of[k] =
        (channel->impl.peers.rotation + k) % SL_BATCH * SL_IMPL_PITCH_BYTES;
  }
}

/* Allocates for a zeroed owner, on the current device, all that peers never touch.
 * rank and ranks are the communicator's. */
SL_IMPL_HOST sl_status sl_impl_make_state(sl_owner *owner, const sl_impl_region *region,
                                          sl_impl_extent extent, int rank, int ranks) {
  const sl_config *config = &region->config;
  sl_channel *channel = &owner->channel;
  sl_u32 timeout_ms = config->timeout_ms == 0 ? SL_IMPL_DEFAULT_TIMEOUT_MS : config->timeout_ms;
  owner->impl.kind = region->kind;
  owner->impl.nodes = region->nodes;
  owner->impl.extent = extent;
  owner->symmetric_bytes = extent.bytes;
  channel->ranks = sl_impl_team_size(config, ranks);
  /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): sl_impl_measure has refused empty teams. */
  channel->rank = rank / sl_impl_team_stride(config) % channel->ranks;
  channel->impl.staging_buffers = sl_impl_staging_buffers(config);
  channel->lanes = channel->impl.lanes = config->lanes;
  channel->wire = config->wire;
  channel->impl.faults.timeout_ticks = (sl_u32)(timeout_ms * 1000000ULL >> SL_IMPL_TICK_SHIFT) + 1;
  channel->impl.shape = sl_impl_shape(channel->ranks, config->wire);
  channel->tiles = config->tiles;
  channel->impl.tiling = sl_impl_tiling_for(channel->ranks);
  channel->impl.tile_shape = config->tiles == 0 ? 0 : channel->impl.shape;
  channel->impl.tile_words_at = extent.tile_words_at;
  sl_impl_order_sends(channel);
  memset(&channel->impl.peers.empty, SL_IMPL_EMPTY_BYTE, sizeof channel->impl.peers.empty);

  size_t bytes = extent.state_bytes;
  void *state = NULL, *mailbox = NULL, *mapped = NULL;
  sl_status status = sl_impl_cuda(cudaGetDevice(&owner->impl.device), "find the current device");
  SL_IMPL_STEP(status, sl_impl_cuda(cudaMalloc(&state, bytes), "allocate the channel's state"));
  channel->impl.faults.control = (sl_impl_control *)state;
  SL_IMPL_STEP(status,
               sl_impl_cuda(cudaHostAlloc(&mailbox, sizeof(sl_impl_mailbox), cudaHostAllocMapped),
                            "allocate the channel's mailbox"));
  owner->impl.mailbox = (sl_impl_mailbox *)mailbox;
  SL_IMPL_STEP(status, sl_impl_cuda(cudaHostGetDevicePointer(&mapped, mailbox, 0),
                                    "map the channel's mailbox"));
  if (status != SL_OK) return status;

  channel->impl.faults.mailbox = (sl_impl_mailbox *)mapped;
  channel->impl.faults.missing = channel->impl.faults.control->missing.word;
  channel->impl.live = &channel->impl.faults.control->live;
  channel->impl.spare = (char *)state + SL_IMPL_SPARE_AT;
  channel->impl.tile_states = sl_impl_lane_states(channel) + config->lanes;
  channel->impl.claims = (sl_u64 *)(channel->impl.tile_states + config->tiles);
  channel->impl.paused = (sl_impl_paused_round *)((char *)state + extent.paused_at);
  channel->impl.row_sums = (char *)state + extent.row_sums_at;
  return SL_OK;
}

/* Completes an owner. slots is the window over the whole communicator, of which the owner gets its
 * team's part. */
SL_IMPL_HOST sl_status sl_impl_attach(sl_owner *owner, const sl_config *config, sl_window slots) {
  sl_channel *channel = &owner->channel;
  channel->impl.peers.inbox = slots.base + (sl_u64)slots.rank * slots.stride;
  slots.stride *= (sl_u64)sl_impl_team_stride(config);
  if (slots.stride % SL_IMPL_PITCH_BYTES != 0 || slots.stride / SL_IMPL_PITCH_BYTES >> 32 != 0) {
    return sl_impl_fail(SL_UNSUPPORTED,
                        "the ranks' copies are %llu bytes apart, which a channel cannot address",
                        slots.stride);
  }
  slots.base = channel->impl.peers.inbox - (sl_u64)channel->rank * slots.stride;
  slots.rank = channel->rank;
  slots.ranks = channel->ranks;
  channel->impl.peers.slots = slots;
  sl_u64 own_slots = (sl_u64)slots.rank * sl_impl_source_step(config->wire);
  channel->impl.outbox = slots.base + own_slots;
  channel->impl.multicast_outbox = slots.multicast == NULL ? NULL : slots.multicast + own_slots;
  channel->impl.peers.pitch = (sl_u32)(slots.stride / SL_IMPL_PITCH_BYTES);

  size_t tiles_at = owner->impl.extent.tiles_at;
  sl_u64 own_row =
      tiles_at + sl_impl_on_wire((sl_u32)slots.rank * channel->impl.tiling.row_bytes, config->wire);
  channel->impl.tile_inbox = channel->impl.peers.inbox + tiles_at;
  channel->impl.tile_outbox = slots.base + own_row;
  channel->impl.tile_multicast = slots.multicast == NULL ? NULL : slots.multicast + own_row;

  size_t headers_at = owner->impl.extent.headers_at;
  sl_u64 own_header = headers_at + sl_impl_header_offset(0, slots.rank);
  channel->impl.call_record = channel->impl.peers.inbox + owner->impl.extent.record_at;
  channel->impl.header_inbox = channel->impl.peers.inbox + headers_at;
  channel->impl.header_outbox = slots.base + own_header;
  channel->impl.header_multicast = slots.multicast == NULL ? NULL : slots.multicast + own_header;

  owner->multicast = slots.multicast != NULL;
  owner->impl.one_shot_bytes = sl_impl_one_shot_bytes(config, channel->ranks);
  owner->impl.two_shot_bytes = sl_impl_two_shot_bytes(config, owner->multicast);
  return sl_impl_clear_state(owner, sl_ranks_first(channel->ranks));
}

#endif
