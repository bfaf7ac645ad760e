/* Making a channel over an NCCL communicator. Include nccl.h. */
#ifndef SL_NCCL_CREATE_H
#define SL_NCCL_CREATE_H

#include "agree.h"

SL_IMPL_HOST sl_status sl_impl_release_nccl(void *held) {
  sl_impl_nccl_slots *slots = (sl_impl_nccl_slots *)held;
  ncclResult_t results[3] = {ncclSuccess, ncclSuccess, ncclSuccess};
  if (slots->window != NULL) {
    results[0] =
        sl_impl_await_nccl(slots->comm, ncclCommWindowDeregister(slots->comm, slots->window));
  }
  if (slots->has_device_comm) { /* after the window, whose list 2.28 can corrupt here */
    results[1] =
        sl_impl_await_nccl(slots->comm, ncclDevCommDestroy(slots->comm, &slots->device_comm));
  }
  if (slots->memory != NULL) results[2] = ncclMemFree(slots->memory);
  free(slots);

  sl_status status = sl_impl_nccl(results[0], "deregister the channel's window");
  SL_IMPL_STEP(status, sl_impl_nccl(results[1], "destroy the device communicator"));
  SL_IMPL_STEP(status, sl_impl_nccl(results[2], "free the channel's slots"));
  return status;
}

/* Local: gets the little that a rank needs in order to vote. */
SL_IMPL_HOST sl_status sl_impl_init_rank(sl_impl_rank_setup *j) {
  if (j->comm == NULL) return sl_impl_fail(SL_INVALID, "the communicator is null");
  sl_status status = sl_impl_nccl(ncclCommCount(j->comm, &j->ranks), "count the ranks");
  SL_IMPL_STEP(status, sl_impl_nccl(ncclCommUserRank(j->comm, &j->rank), "tell the rank"));
  SL_IMPL_STEP(status, sl_impl_nccl(ncclCommCuDevice(j->comm, &j->device), "tell the device"));
  if (status != SL_OK) return status;
  if (j->region->kind != SL_IMPL_NET && j->ranks > SL_MAX_RANKS) {
    return sl_impl_fail(SL_INVALID,
                        "a channel has at most %d ranks, not %d: split the communicator",
                        SL_MAX_RANKS, j->ranks);
  }
  sl_impl_switch_device(j->device);
  status =
      sl_impl_cuda(cudaStreamCreateWithFlags(&j->stream, cudaStreamNonBlocking), "make a stream");
  SL_IMPL_STEP(status, sl_impl_cuda(cudaMalloc((void **)&j->box, (size_t)j->ranks * sizeof *j->box),
                                    "allocate scratch memory"));
  if (status != SL_OK) return status;
  j->records = (sl_impl_setup_record *)calloc((size_t)j->ranks, sizeof *j->records);
  return j->records != NULL ? SL_OK : sl_impl_fail(SL_UNSUPPORTED, "the host is out of memory");
}

SL_IMPL_HOST sl_status sl_impl_no_symmetric_memory(void) {
  return sl_impl_fail(
      SL_UNSUPPORTED,
      "the communicator has no symmetric memory: its GPUs need peer access, with "
      "NCCL_CUMEM_ENABLE and NCCL_WIN_ENABLE not 0; split it by node if it spans any");
}

SL_IMPL_HOST sl_status sl_impl_no_gin(void) {
  return sl_impl_fail(SL_UNSUPPORTED,
                      "NCCL has no GPU-initiated networking (GIN) between these nodes: make a "
                      "channel in each node, and join them with ncclAllReduce as sluice/shards.h "
                      "shows");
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
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers" /* NCCL's macro names only three */
  ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
#pragma GCC diagnostic pop
  status = sl_impl_nccl(ncclCommQueryProperties(j->comm, &properties), "describe the communicator");
  if (status != SL_OK) return status;
  if (!properties.deviceApiSupport) {
    return j->region->nodes > 1 ? sl_impl_no_gin() : sl_impl_no_symmetric_memory();
  }
  j->record.has_multicast &= properties.multimemSupport;
#endif

  int reach = ncclTeamLsa(j->comm).nRanks;
  if (reach * j->region->nodes == j->ranks) return SL_OK;
  return sl_impl_fail(SL_UNSUPPORTED,
                      "loads and stores reach %d of the %d ranks: split the communicator by node",
                      reach, j->ranks);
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

/* Local: every check, allocation and kernel load, so that none happens while a peer waits. */
SL_IMPL_HOST sl_status sl_impl_prepare(sl_impl_rank_setup *j) {
  sl_impl_extent extent;
  int node_ranks = j->ranks / j->region->nodes;
  sl_status status = sl_impl_measure(j->region, node_ranks, &extent);
  SL_IMPL_STEP(status, sl_impl_query_caps(j));
  if (status != SL_OK) return status;
  sl_impl_record_settings(j);

  j->slots = (sl_impl_nccl_slots *)calloc(1, sizeof *j->slots);
  if (j->slots == NULL) return sl_impl_fail(SL_UNSUPPORTED, "the host is out of memory");
  j->slots->comm = j->comm;
  j->owner->impl.slots = j->slots;
  j->owner->impl.release = sl_impl_release_nccl;

  j->bytes = sl_impl_round_up(extent.bytes, NCCL_WIN_REQUIRED_ALIGNMENT);
  cudaFuncAttributes attributes;
  status = sl_impl_make_state(j->owner, j->region, extent, ncclTeamLsa(j->comm).rank, node_ranks);
  SL_IMPL_STEP(status, sl_impl_nccl(ncclMemAlloc(&j->slots->memory, j->bytes),
                                    "allocate the slots; try fewer lanes"));
  SL_IMPL_STEP(status, sl_impl_clear_slots((char *)j->slots->memory, extent));
  SL_IMPL_STEP(
      status, sl_impl_cuda(cudaFuncGetAttributes(&attributes, (const void *)sl_impl_resolve_kernel),
                           "load a kernel; build for this GPU's architecture"));
  return status;
}

SL_IMPL_HOST ncclResult_t sl_impl_make_device_comm(sl_impl_rank_setup *j) {
#ifdef NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER
  ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
#else
  ncclDevCommRequirements needs = {};
#endif
  needs.lsaMultimem = j->record.has_multicast != 0;
  if (j->region->nodes > 1) {
    needs.ginSignalCount = j->region->signals;
    needs.ginContextCount = j->region->contexts;
#if NCCL_VERSION_CODE >= 22907
    needs.ginConnectionType = NCCL_GIN_CONNECTION_RAIL;
#endif
  }
  return sl_impl_await_nccl(j->comm, ncclDevCommCreate(j->comm, &needs, &j->slots->device_comm));
}

/* Collective: makes the device communicator, with multicast if every rank and NCCL have it. */
SL_IMPL_HOST void *sl_impl_connect(void *setup) {
  sl_impl_rank_setup *j = (sl_impl_rank_setup *)setup;
  if (j->slots == NULL) return NULL; /* such a rank has lost the vote */
  sl_impl_switch_device(j->device);
  ncclResult_t result = sl_impl_make_device_comm(j);
  if (result == ncclInvalidArgument && j->record.has_multicast) {
    j->record.has_multicast = 0;
    if (j->record.multicast_setting == SL_MULTICAST_REQUIRED) return NULL; /* the vote refuses */
    result = sl_impl_make_device_comm(j);
  }
  j->slots->has_device_comm = result == ncclSuccess;
  /* Without GIN each version fails in its own way, and 2.29.3 succeeds. */
  sl_bool lacks_gin = result == ncclSuccess
                          ? j->slots->device_comm.ginContextCount == 0
                          : result == ncclInvalidUsage || result == ncclInvalidArgument ||
                                result == ncclInternalError;
  if (j->region->nodes > 1 && lacks_gin) sl_impl_record_error(j, sl_impl_no_gin());
  sl_impl_record_error(j, result == ncclInvalidUsage
                              ? sl_impl_no_symmetric_memory()
                              : sl_impl_nccl(result, "create a device communicator"));
  return NULL;
}

/* The threads of sl_impl_connect_all start together or not at all. */
typedef struct sl_impl_starter {
  sl_impl_rank_setup *setup;
  const int *signal; /* 0: wait, 1: go, -1: leave */
} sl_impl_starter;

SL_IMPL_HOST void *sl_impl_connect_on_signal(void *starter) {
  const sl_impl_starter *s = (const sl_impl_starter *)starter;
  while (__atomic_load_n(s->signal, __ATOMIC_ACQUIRE) == 0) sched_yield();
  return *s->signal > 0 ? sl_impl_connect(s->setup) : NULL;
}

/* A thread for each rank, since a failed probe inside a group would abort every communicator. */
SL_IMPL_HOST void sl_impl_connect_all(sl_impl_rank_setup *setups, int count, sl_bool multicast) {
  sl_impl_starter starters[SL_MAX_RANKS];
  int signal = 0, started = 1;
  for (int i = 0; i < count; i++) setups[i].record.has_multicast = multicast;
  for (; started < count; started++) {
    sl_impl_starter *s = &starters[started];
    s->setup = &setups[started];
    s->signal = &signal;
    if (pthread_create(&s->setup->thread, NULL, sl_impl_connect_on_signal, s) != 0) break;
  }
  __atomic_store_n(&signal, started == count ? 1 : -1, __ATOMIC_RELEASE);
  if (started == count) {
    sl_impl_connect(&setups[0]);
  } else {
    sl_impl_record_error(&setups[0],
                         sl_impl_fail(SL_UNSUPPORTED, "the host could not start a thread"));
  }
  for (int i = 1; i < started; i++) pthread_join(setups[i].thread, NULL);
}

/* Collective: registers the slots, which were cleared before, and resolves the peers' addresses. */
SL_IMPL_HOST void sl_impl_register(sl_impl_rank_setup *setups, int count) {
  ncclResult_t result = ncclGroupStart();
  for (sl_impl_rank_setup *j = setups; j < setups + count; j++) {
    if (result != ncclSuccess && result != ncclInProgress) break;
    result = ncclCommWindowRegister(j->comm, j->slots->memory, j->bytes, &j->slots->window,
                                    NCCL_WIN_COLL_SYMMETRIC);
  }
  result = sl_impl_end_group(setups, count, result);

  for (sl_impl_rank_setup *j = setups; j < setups + count; j++) {
    sl_impl_switch_device(j->device);
    sl_window slots = {};
    sl_status status = sl_impl_nccl(result, "register the channel's window");
    if (status == SL_OK && j->slots->window == NULL) status = sl_impl_no_symmetric_memory();
    SL_IMPL_STEP(status, sl_impl_resolve(&j->slots->device_comm, j->slots->window, 0, j->box,
                                         j->stream, &slots));
    if (!j->record.has_multicast) slots.multicast = NULL;
    SL_IMPL_STEP(status, sl_impl_attach(j->owner, &j->region->config, slots));
    if (j->region->finish != NULL) {
      SL_IMPL_STEP(status, j->region->finish(j->region->context, j));
    }
    sl_impl_record_error(j, status);
  }
}

SL_IMPL_HOST sl_status sl_impl_nccl_create(const ncclComm_t *comms, int count,
                                           const sl_impl_region *region, sl_owner *owners) {
  if (comms == NULL || owners == NULL) return sl_impl_fail(SL_INVALID, "comms or owners is null");
  if (count < 1 || count > SL_MAX_RANKS) {
    return sl_impl_fail(SL_INVALID, "a channel has 1 to %d ranks, not %d", SL_MAX_RANKS, count);
  }
  memset(owners, 0, (size_t)count * sizeof *owners);
  int before = 0;
  sl_status status = sl_impl_cuda(cudaGetDevice(&before), "find the current device");
  if (status != SL_OK) return status;
  sl_impl_rank_setup *setups = (sl_impl_rank_setup *)calloc((size_t)count, sizeof *setups);
  if (setups == NULL) return sl_impl_fail(SL_UNSUPPORTED, "the host is out of memory");

  for (int i = 0; i < count && status == SL_OK; i++) {
    setups[i].comm = comms[i];
    setups[i].owner = &owners[i];
    setups[i].region = region;
    status = sl_impl_init_rank(&setups[i]);
    if (status == SL_OK) sl_impl_record_error(&setups[i], sl_impl_prepare(&setups[i]));
  }
  sl_bool multicast = 0;
  SL_IMPL_STEP(status, sl_impl_agree_on_setup(setups, count, &multicast));
#ifndef NCCL_COMM_PROPERTIES_INITIALIZER
  /* On 2.28 the attempt is the probe, and a failure would stick to a non-blocking communicator.
   * Only a collective shows which are, so the ranks must agree once more. */
  for (sl_impl_rank_setup *j = setups; j < setups + count; j++) {
    if (j->nonblocking && j->record.multicast_setting == SL_MULTICAST_AUTO)
      j->record.has_multicast = 0;
  }
  SL_IMPL_STEP(status, sl_impl_agree_on_setup(setups, count, &multicast));
#endif
  if (status == SL_OK) sl_impl_connect_all(setups, count, multicast);
  SL_IMPL_STEP(status, sl_impl_agree_on_setup(setups, count, &multicast));
  for (int i = 0; i < count; i++) setups[i].record.has_multicast = multicast;
  if (status == SL_OK) sl_impl_register(setups, count);
  SL_IMPL_STEP(status, sl_impl_agree_on_setup(setups, count, &multicast));

  for (sl_impl_rank_setup *j = setups; j < setups + count && j->stream != NULL; j++) {
    sl_impl_switch_device(j->device);
    free(j->records);
    (void)cudaFree(j->box);
    (void)cudaStreamDestroy(j->stream);
  }
  free(setups);
  sl_impl_switch_device(before);
  return status == SL_OK ? SL_OK : sl_impl_undo_create(owners, count, status);
}

/* sl_nccl_create for a thread that drives several ranks of one communicator: owners[i] is made over
 * comms[i]. */
SL_IMPL_HOST sl_status sl_nccl_create_all(const ncclComm_t *comms, int count,
                                          const sl_config *config, sl_owner *owners) {
  sl_impl_region region = sl_impl_channel_region(config);
  return sl_impl_nccl_create(comms, count, &region, owners);
}

/* Makes this rank's share of a channel over the ranks of comm, which must outlive it. Collective
 * and blocking: every rank calls it with the same config, outside any NCCL group and while no
 * kernel is waiting for a peer. Either all succeed, or all return the same cause. The exception is
 * a rank that cannot vote, for a null comm or owner or because CUDA fails it. On NCCL 2.28 a probe
 * for multicast can break a non-blocking communicator, so there only SL_MULTICAST_REQUIRED tries
 * it. */
SL_IMPL_HOST sl_status sl_nccl_create(ncclComm_t comm, const sl_config *config, sl_owner *owner) {
  return sl_nccl_create_all(&comm, 1, config, owner);
}

#endif
