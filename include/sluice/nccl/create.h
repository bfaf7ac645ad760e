/* Making a channel over an NCCL communicator. Include nccl.h. */
#ifndef SL_NCCL_CREATE_H
#define SL_NCCL_CREATE_H

#include "connect.h"

SL_IMPL_HOST sl_status sl_impl_release_nccl(void *held, sl_bool has_comm) {
  sl_impl_nccl_slots *slots = (sl_impl_nccl_slots *)held;
  ncclResult_t results[3] = {ncclSuccess, ncclSuccess, ncclSuccess};
  if (has_comm) {
    (void)sl_impl_await_nccl(slots->comm, ncclSuccess); /* such as for the caller's revoke */
    if (slots->window != NULL) results[0] = ncclCommWindowDeregister(slots->comm, slots->window);
    /* After the window, whose list 2.28 can corrupt here. */
    if (slots->has_device_comm) results[1] = ncclDevCommDestroy(slots->comm, &slots->device_comm);
  }
  if (slots->memory != NULL) results[2] = ncclMemFree(slots->memory);
  if (slots->records != NULL) (void)cudaFreeHost(slots->records);
  free(slots);

  sl_status status = sl_impl_nccl(results[0], "deregister the channel's window");
  SL_IMPL_STEP(status, sl_impl_nccl(results[1], "destroy the device communicator"));
  SL_IMPL_STEP(status, sl_impl_nccl(results[2], "free the channel's slots"));
  return status;
}

/* Local: what the communicator can do. 2.28 cannot be asked, so sl_impl_connect finds out there. */
SL_IMPL_HOST sl_status sl_impl_query_caps(sl_impl_rank_setup *j) {
  int major = 0;
  sl_status status = sl_impl_check_nccl_version();
  SL_IMPL_STEP(status, sl_impl_cuda(cudaDeviceGetAttribute(
                                        &major, cudaDevAttrComputeCapabilityMajor, j->device),
                                    "tell the compute capability"));
  if (status != SL_OK) return status;
  j->record.has_multicast = major >= 9 && j->ranks > j->region->nodes;

#ifdef NCCL_COMM_PROPERTIES_INITIALIZER
  ncclCommProperties_t properties;
  status = sl_impl_describe_comm(j->comm, &properties);
  if (status != SL_OK) return status;
  if (!properties.deviceApiSupport) {
    return j->region->nodes > 1 ? sl_impl_no_network(&properties) : sl_impl_no_symmetric_memory();
  }
  j->record.has_multicast &= properties.multimemSupport;
#endif

  int reach = ncclTeamLsa(j->comm).nRanks;
  if (reach * j->region->nodes == j->ranks) return SL_OK;
  return sl_impl_fail(
      SL_UNSUPPORTED, "loads and stores reach %d of the %d ranks: split the communicator by node%s",
      reach, j->ranks,
      j->region->kind == SL_IMPL_MOE && j->region->nodes == 1 ? ", or call sl_net_moe_nccl_create"
                                                              : "");
}

/* Local: writes down what must be the same on every rank. */
SL_IMPL_HOST void sl_impl_record_settings(sl_impl_rank_setup *j) {
  const sl_impl_region *region = j->region;
  const sl_config *config = &region->config;
  int node_ranks = j->ranks / j->region->nodes, team_size = sl_impl_team_size(config, node_ranks);
  sl_impl_setting settings[SL_IMPL_SETTINGS] = {
      {"Sluice's layout version", SL_IMPL_LAYOUT_VERSION},
      {"the NCCL version", NCCL_VERSION_CODE / 100},
      {"the kind of buffer (0 for a channel)", (sl_u64)region->kind},
      {"config.lanes", config->lanes},
      {"config.tiles", config->tiles},
      {"config.wire", (sl_u64)config->wire},
      {"config.multicast", (sl_u64)config->multicast},
      {"config.team_size", (sl_u64)team_size},
      {"config.team_stride", (sl_u64)sl_impl_team_stride(config)},
      {"config.switch_bytes", config->switch_bytes},
      {"config.one_shot_bytes", config->one_shot_bytes},
      {"config.two_shot_bytes", config->two_shot_bytes}};
  /* The kind's own go before these, which may only follow from them. */
  sl_impl_setting *rest = &settings[SL_IMPL_FIRST_SETTINGS];
  memmove(rest + SL_IMPL_REGION_SETTINGS, rest,
          sizeof settings - sizeof region->settings - SL_IMPL_FIRST_SETTINGS * sizeof *rest);
  memcpy(rest, region->settings, sizeof region->settings);
  for (int s = 0; s < SL_IMPL_SETTINGS; s++) {
    j->names[s] = settings[s].name;
    j->record.settings[s] = settings[s].value;
  }
  j->record.multicast_setting = (sl_u32)config->multicast;
  j->record.has_multicast &= team_size == node_ranks; /* a store would reach the other teams too */
}

SL_IMPL_HOST sl_status sl_impl_load_kernel(const void *kernel) {
  cudaFuncAttributes attributes;
  if (kernel == NULL) return SL_OK;
  return sl_impl_cuda(cudaFuncGetAttributes(&attributes, kernel),
                      "load a kernel; build for this GPU's architecture");
}

/* Local: every check, allocation and kernel load, so that none happens while a peer waits. */
SL_IMPL_HOST sl_status sl_impl_prepare(sl_impl_rank_setup *j) {
  if (j->owner == NULL) return sl_impl_fail(SL_INVALID, "owners is null");
  sl_impl_extent extent;
  int node_ranks = j->ranks / j->region->nodes;
  if (node_ranks > SL_MAX_RANKS) {
    return sl_impl_fail(SL_INVALID,
                        "a channel has at most %d ranks, not %d: split the communicator",
                        SL_MAX_RANKS, node_ranks);
  }
  sl_status status = sl_impl_measure(j->region, node_ranks, &extent);
  SL_IMPL_STEP(status, sl_impl_query_caps(j));
  if (status != SL_OK) return status;
  sl_impl_record_settings(j);

  j->slots = (sl_impl_nccl_slots *)calloc(1, sizeof *j->slots);
  if (j->slots == NULL) return sl_impl_fail(SL_UNSUPPORTED, "the host is out of memory");
  j->slots->comm = j->comm;
  j->owner->impl.device = j->device;
  sl_impl_own(j->owner, j->slots, sl_impl_release_nccl);

  j->bytes = sl_impl_round_up(extent.bytes, NCCL_WIN_REQUIRED_ALIGNMENT);
  status = sl_impl_make_state(j->owner, j->region, extent, ncclTeamLsa(j->comm).rank, node_ranks);
  SL_IMPL_STEP(status, sl_impl_nccl(ncclMemAlloc(&j->slots->memory, j->bytes),
                                    "allocate the slots; try fewer lanes"));
  SL_IMPL_STEP(status, sl_impl_clear_slots((char *)j->slots->memory, extent));
  SL_IMPL_STEP(status, sl_impl_load_kernel((const void *)sl_impl_resolve_kernel));
  SL_IMPL_STEP(status, sl_impl_load_kernel(j->region->kernel));
  return status;
}

/* Local: a rank's steps before it meets the others. Fails only if its communicator does. */
SL_IMPL_HOST sl_status sl_impl_start_rank(sl_impl_rank_setup *j) {
  sl_status status = sl_impl_count_ranks(j->comm, &j->ranks);
  SL_IMPL_STEP(status, sl_impl_nccl(ncclCommUserRank(j->comm, &j->rank), "tell the rank"));
  SL_IMPL_STEP(status, sl_impl_nccl(ncclCommCuDevice(j->comm, &j->device), "tell the device"));
  if (status != SL_OK) return status;
  sl_impl_open_vote(j);
  if (j->record.status == SL_OK) sl_impl_note(j, sl_impl_prepare(j));
  return SL_OK;
}

SL_IMPL_HOST ncclResult_t sl_impl_register_slots(sl_impl_rank_setup *j) {
  if (j->slots == NULL) return ncclInvalidUsage; /* such a rank has lost the vote */
  return ncclCommWindowRegister(j->comm, j->slots->memory, j->bytes, &j->slots->window,
                                NCCL_WIN_COLL_SYMMETRIC);
}

/* Local: resolves the peers' addresses, and completes the owner. */
SL_IMPL_HOST sl_status sl_impl_complete(sl_impl_rank_setup *j) {
  if (j->slots == NULL || j->slots->window == NULL) return sl_impl_no_symmetric_memory();
  sl_window slots = {};
  void *scratch = j->owner->channel.impl.faults.control; /* which attaching clears */
  sl_status status = sl_impl_use_device(j);
  SL_IMPL_STEP(status, sl_impl_resolve(&j->slots->device_comm, j->slots->window, 0, scratch,
                                       j->stream, &slots));
  if (!j->record.has_multicast) slots.multicast = NULL;
  SL_IMPL_STEP(status, sl_impl_attach(j->owner, &j->region->config, slots));
  if (j->region->finish != NULL) SL_IMPL_STEP(status, j->region->finish(j->region->context, j));
  return status;
}

/* Collective: registers the slots, which were cleared before. */
SL_IMPL_HOST sl_status sl_impl_register(sl_impl_rank_setup *setups, int count) {
  sl_impl_deadline deadline;
  sl_impl_start_deadline(&deadline, setups, count);
  ncclResult_t result = sl_impl_in_group(setups, count, sl_impl_register_slots);
  sl_impl_end_deadline(&deadline);
  for (sl_impl_rank_setup *j = setups; j < setups + count; j++) {
    if (!sl_impl_note(j, sl_impl_nccl(result, "register the channel's window"))) continue;
    sl_impl_note(j, sl_impl_complete(j));
  }
  return sl_impl_vote(setups, count);
}

SL_IMPL_HOST sl_status sl_impl_nccl_create(const ncclComm_t *comms, int count,
                                           const sl_impl_region *region, sl_owner *owners) {
  sl_impl_zero_owners(owners, count);
  if (comms == NULL) return sl_impl_fail(SL_INVALID, "comms is null");
  if (count < 1 || count > SL_MAX_RANKS) {
    return sl_impl_fail(SL_INVALID, "a channel has 1 to %d ranks, not %d", SL_MAX_RANKS, count);
  }
  /* On the stack, since a rank that got no memory for this could not tell the others. */
  size_t bytes = (size_t)count * sizeof(sl_impl_rank_setup);
  sl_impl_rank_setup *setups = (sl_impl_rank_setup *)__builtin_alloca(bytes);
  memset(setups, 0, bytes);
  for (int i = 0; i < count; i++) {
    setups[i].comm = comms[i];
    setups[i].owner = owners == NULL ? NULL : &owners[i];
    setups[i].region = region;
    sl_impl_note(&setups[i], region->status);
  }
  int before = -1;
  sl_impl_note(setups, sl_impl_cuda(cudaGetDevice(&before), "find the current device"));

  sl_status status = SL_OK;
  for (int i = 0; i < count; i++) SL_IMPL_STEP(status, sl_impl_start_rank(&setups[i]));
  SL_IMPL_STEP(status, sl_impl_arrive(setups, count));
#ifndef NCCL_COMM_PROPERTIES_INITIALIZER
  /* On 2.28 the attempt is the probe, and a failure would stick to a non-blocking communicator. */
  for (sl_impl_rank_setup *j = setups; j < setups + count; j++) {
    if (j->nonblocking && j->record.multicast_setting == SL_MULTICAST_AUTO)
      j->record.has_multicast = 0;
  }
#endif
  SL_IMPL_STEP(status, sl_impl_vote(setups, count));
  SL_IMPL_STEP(status, sl_impl_connect(setups, count));
  SL_IMPL_STEP(status, sl_impl_register(setups, count));

  for (int i = 0; i < count; i++) sl_impl_close_vote(&setups[i]);
  if (before >= 0) (void)cudaSetDevice(before);
  return status == SL_OK || owners == NULL ? status : sl_impl_undo_create(owners, count, status);
}

/* sl_nccl_create for a thread that drives several ranks of one communicator: owners[i] is made over
 * comms[i]. */
SL_IMPL_HOST sl_status sl_nccl_create_all(const ncclComm_t *comms, int count,
                                          const sl_config *config, sl_owner *owners) {
  sl_impl_region region = sl_impl_channel_region(config);
  return sl_impl_nccl_create(comms, count, &region, owners);
}

/* Makes this rank's share of a channel over the ranks of comm. Collective and blocking, also on a
 * non-blocking communicator: every rank calls it with the same config, outside any NCCL group and
 * while no kernel is waiting for a peer. Either all succeed, or all return the same cause and hold
 * nothing. There are two exceptions:
 *
 * - A rank that does not call it, whose comm is null or broken, or that fails in the ncclCommSplit
 *   with which the ranks meet, is waited for.
 * - A rank that fails inside another of NCCL's collective calls, or loses its CUDA context, cannot
 *   tell the others. After config.timeout_ms, and 60 s at least, they revoke comm and return
 *   SL_NCCL_ERROR.
 *
 * On NCCL 2.28 a probe for multicast can break a non-blocking communicator, so there only
 * SL_MULTICAST_REQUIRED tries it. */
SL_IMPL_HOST sl_status sl_nccl_create(ncclComm_t comm, const sl_config *config, sl_owner *owner) {
  return sl_nccl_create_all(&comm, 1, config, owner);
}

#endif
