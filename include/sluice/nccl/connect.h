/* Internal: making the device communicator, and finding out what NCCL can give it.
 *
 * Each rank's attempt has a thread, since a refusal inside a group would abort every communicator
 * of the group. */
#ifndef SL_NCCL_CONNECT_H
#define SL_NCCL_CONNECT_H

#include <sched.h>

#include "agree.h"

SL_IMPL_HOST sl_status sl_impl_no_symmetric_memory(void) {
  return sl_impl_fail(
      SL_UNSUPPORTED,
      "the communicator has no symmetric memory: its GPUs need peer access, with "
      "NCCL_CUMEM_ENABLE and NCCL_WIN_ENABLE not 0; split it by node if it spans any");
}

SL_IMPL_HOST sl_status sl_impl_no_gin(void) {
  return sl_impl_fail(SL_UNSUPPORTED,
                      "NCCL has no GPU-initiated networking (GIN) between these nodes: MoE "
                      "needs it, and for sums make a channel in each node, and join them with "
                      "ncclAllReduce as sluice/shards.h shows");
}

SL_IMPL_HOST sl_status sl_impl_no_strong_signals(void) {
  return sl_impl_fail(SL_UNSUPPORTED,
                      "NCCL's GIN back end lacks strong signals, which a network needs: try the "
                      "proxy, with NCCL_GIN_TYPE=2, or for sums join the nodes with ncclAllReduce "
                      "as sluice/shards.h shows");
}

#ifdef NCCL_COMM_PROPERTIES_INITIALIZER
SL_IMPL_HOST sl_status sl_impl_describe_comm(ncclComm_t comm, ncclCommProperties_t *properties) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers" /* NCCL's macro names only three */
  const ncclCommProperties_t blank = NCCL_COMM_PROPERTIES_INITIALIZER;
#pragma GCC diagnostic pop
  *properties = blank;
  return sl_impl_nccl(ncclCommQueryProperties(comm, properties), "describe the communicator");
}

/* Why a communicator over several nodes has no device API. GIN's structs changed in 2.29.5 and in
 * 2.30, and a library tells a program from before a change that there is no GIN. */
SL_IMPL_HOST sl_status sl_impl_no_network(const ncclCommProperties_t *properties) {
  int library = 0, headers = NCCL_VERSION_CODE;
  (void)ncclGetVersion(&library);
  if (headers < 23000 && library >= (headers < 22905 ? 22905 : 23000)) {
    return sl_impl_fail(SL_UNSUPPORTED,
                        "NCCL %d.%d.%d withholds GIN from a program built with %d.%d.%d: rebuild "
                        "with its headers, or load the library that matches",
                        library / 10000, library / 100 % 100, library % 100, NCCL_MAJOR, NCCL_MINOR,
                        NCCL_PATCH);
  }
#if NCCL_VERSION_CODE >= 22907
  if (properties->railedGinType != NCCL_GIN_TYPE_NONE) return sl_impl_no_symmetric_memory();
#else
  (void)properties;
#endif
  return sl_impl_no_gin();
}
#endif

/* The threads of sl_impl_on_threads start together or not at all. */
typedef struct sl_impl_starter {
  sl_status (*step)(sl_impl_rank_setup *);
  sl_impl_rank_setup *setup;
  const int *signal; /* 0: wait, 1: go, -1: leave */
  pthread_t thread;
} sl_impl_starter;

SL_IMPL_HOST void *sl_impl_step_on_signal(void *starter) {
  const sl_impl_starter *s = (const sl_impl_starter *)starter;
  while (__atomic_load_n(s->signal, __ATOMIC_ACQUIRE) == 0) sched_yield();
  if (*s->signal < 0) return NULL;
  (void)cudaSetDevice(s->setup->device); /* or NCCL would leave the thread a context on device 0 */
  sl_impl_note(s->setup, s->step(s->setup));
  return NULL;
}

/* Collective: takes a step for each rank, and votes on it. */
SL_IMPL_HOST sl_status sl_impl_on_threads(sl_impl_rank_setup *setups, int count,
                                          sl_status (*step)(sl_impl_rank_setup *)) {
  sl_impl_starter starters[SL_MAX_RANKS];
  int signal = 0, started = 0;
  for (; started < count; started++) {
    sl_impl_starter *s = &starters[started];
    s->step = step;
    s->setup = &setups[started];
    s->signal = &signal;
    if (started > 0 && pthread_create(&s->thread, NULL, sl_impl_step_on_signal, s) != 0) break;
  }
  if (started < count) {
    sl_impl_note(setups, sl_impl_fail(SL_UNSUPPORTED, "the host could not start a thread"));
  }
  sl_impl_deadline deadline;
  sl_impl_start_deadline(&deadline, setups, count);
  __atomic_store_n(&signal, started == count ? 1 : -1, __ATOMIC_RELEASE);
  if (started > 0) sl_impl_step_on_signal(&starters[0]);
  for (int i = 1; i < started; i++) pthread_join(starters[i].thread, NULL);
  sl_impl_end_deadline(&deadline);
  return sl_impl_vote(setups, count);
}

/* Without GIN each version fails in its own way, and 2.29.3 succeeds. */
SL_IMPL_HOST sl_status sl_impl_connected(const sl_impl_rank_setup *j, ncclResult_t result,
                                         const ncclDevComm *made) {
  sl_bool lacks_gin = result == ncclSuccess
                          ? made->ginContextCount == 0
                          : result == ncclInvalidUsage || result == ncclInvalidArgument ||
                                result == ncclInternalError;
  if (j->region->nodes > 1 && lacks_gin) return sl_impl_no_gin();
  if (result == ncclInvalidUsage) return sl_impl_no_symmetric_memory();
  return sl_impl_nccl(result, "create a device communicator");
}

#if NCCL_VERSION_CODE < 22900
/* 2.28 cannot be asked whether it has GIN, and a refused request spoils the communicator: later
 * registrations fail, and a second request crashes. So a copy of it asks first. */
SL_IMPL_HOST sl_status sl_impl_try_gin(sl_impl_rank_setup *j) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 1;
  ncclResult_t result = ncclCommSplit(j->comm, 0, j->rank, &j->child, &config);
  sl_status status = sl_impl_nccl(sl_impl_await_nccl(j->comm, result), "copy the communicator");
  if (status != SL_OK || j->child == NULL) return status;
  ncclDevCommRequirements needs = {};
  needs.ginForceEnable = true;
  ncclDevComm made = {}; /* it has no resources, and goes with the copy */
  result = sl_impl_await_nccl(j->child, ncclDevCommCreate(j->child, &needs, &made));
  return sl_impl_connected(j, result, &made);
}

SL_IMPL_HOST sl_status sl_impl_probe_gin(sl_impl_rank_setup *setups, int count) {
  sl_status status = sl_impl_on_threads(setups, count, sl_impl_try_gin);
  for (sl_impl_rank_setup *j = setups; j < setups + count; j++) {
    ncclComm_t copy = j->child;
    j->child = NULL;
    /* A copy may share its abort flag with the caller's communicator. */
    (void)(sl_impl_is_revoked(j) ? ncclCommAbort(copy) : ncclCommDestroy(copy));
  }
  return status;
}
#endif

SL_IMPL_HOST ncclResult_t sl_impl_request_device_comm(const sl_impl_rank_setup *j) {
#ifdef NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER
  ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
#else
  ncclDevCommRequirements needs = {};
#endif
  needs.lsaMultimem = j->record.has_multicast != 0;
#if SL_IMPL_GIN_HAS_SIGNAL_KINDS
  /* Both default to true, and count even within a node once the communicator has had GIN. */
  needs.ginStrongSignalsRequired = j->region->nodes > 1;
  needs.ginVaSignalsRequired = false;
#endif
  if (j->region->nodes > 1) {
    needs.ginSignalCount = j->region->signals;
    needs.ginContextCount = j->region->contexts;
#if NCCL_VERSION_CODE >= 22907
    needs.ginConnectionType = NCCL_GIN_CONNECTION_RAIL;
#endif
  }
  return sl_impl_await_nccl(j->comm, ncclDevCommCreate(j->comm, &needs, &j->slots->device_comm));
}

#if SL_IMPL_GIN_HAS_SIGNAL_KINDS
/* NCCL cannot be asked for strong signals beforehand. 2.30 refuses them with a result of their own.
 * 2.32 gives one result for every failure of a back end, so there the back end's type decides. */
SL_IMPL_HOST sl_bool sl_impl_lacks_strong_signals(ncclResult_t result, ncclGinType_t type) {
  sl_bool has_them =
      type == NCCL_GIN_TYPE_PROXY || type == NCCL_GIN_TYPE_GDAKI || type == NCCL_GIN_TYPE_GPI;
  return result == ncclInvalidUsage || (result == ncclInternalError && !has_them);
}
#endif

SL_IMPL_HOST sl_status sl_impl_make_device_comm(sl_impl_rank_setup *j) {
  if (j->slots == NULL) return SL_OK; /* such a rank has lost the vote */
#if SL_IMPL_GIN_HAS_SIGNAL_KINDS
  ncclCommProperties_t properties; /* now, since a failure sticks to a non-blocking communicator */
  sl_bool described = sl_impl_describe_comm(j->comm, &properties) == SL_OK;
#endif
  ncclResult_t result = sl_impl_request_device_comm(j);
  if (result == ncclInvalidArgument && j->record.has_multicast) {
    if (j->record.multicast_setting == SL_MULTICAST_REQUIRED) {
      return sl_impl_fail(SL_UNSUPPORTED, "the communicator " SL_IMPL_LACKS_MULTICAST_TEXT);
    }
    j->record.has_multicast = 0;
    result = sl_impl_request_device_comm(j);
  }
  /* What a non-blocking communicator reports after a revoke may be the revoke's own success. */
  j->slots->has_device_comm = result == ncclSuccess && !sl_impl_is_revoked(j);
#if SL_IMPL_GIN_HAS_SIGNAL_KINDS
  if (j->region->nodes > 1 && described &&
      sl_impl_lacks_strong_signals(result, properties.railedGinType)) {
    return sl_impl_no_strong_signals();
  }
#endif
  return sl_impl_connected(j, result, &j->slots->device_comm);
}

/* Collective: makes the device communicator, with multicast if every rank and NCCL have it. */
SL_IMPL_HOST sl_status sl_impl_connect(sl_impl_rank_setup *setups, int count) {
  sl_status status = SL_OK;
#if NCCL_VERSION_CODE < 22900
  if (setups->region->nodes > 1) status = sl_impl_probe_gin(setups, count);
#endif
  SL_IMPL_STEP(status, sl_impl_on_threads(setups, count, sl_impl_make_device_comm));
  return status;
}

#endif
