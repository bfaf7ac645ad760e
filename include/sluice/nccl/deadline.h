/* Internal: the deadline of creation's collective steps.
 *
 * A rank that fails inside a collective NCCL call leaves its peers inside theirs, where no vote can
 * reach them. So a thread watches each such call, and ends it with ncclCommRevoke, which unlike
 * ncclCommAbort frees nothing. Every rank has arrived before the first is watched. */
#ifndef SL_NCCL_DEADLINE_H
#define SL_NCCL_DEADLINE_H

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <time.h>

#include "setup.h"

/* A library that lacks it must still load, to be refused by name. */
/* NOLINTNEXTLINE(readability-redundant-declaration) */
extern "C" __attribute__((weak)) ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags);

typedef struct sl_impl_deadline {
  sl_impl_rank_setup *setups;
  int count;
  sl_bool watched;
  sem_t over;
  pthread_t thread;
} sl_impl_deadline;

/* A short timeout suits kernels, but NCCL may take many seconds to connect. */
SL_IMPL_HOST sl_u32 sl_impl_setup_seconds(const sl_impl_rank_setup *j) {
  sl_u32 asked = j->region->config.timeout_ms;
  return (asked > SL_IMPL_DEFAULT_TIMEOUT_MS ? asked : SL_IMPL_DEFAULT_TIMEOUT_MS) / 1000;
}

SL_IMPL_HOST void sl_impl_revoke(ncclComm_t comm) {
  if (comm == NULL || &ncclCommRevoke == NULL) return;
  (void)sl_impl_await_nccl(comm, ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
}

SL_IMPL_HOST void *sl_impl_watch(void *deadline) {
  sl_impl_deadline *d = (sl_impl_deadline *)deadline;
  /* Second by second, so that a clock that is set or a process that is stopped loses only one. */
  for (sl_u32 left = sl_impl_setup_seconds(d->setups); left > 0;) {
    struct timespec until;
    (void)clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec++;
    if (sem_timedwait(&d->over, &until) == 0) return NULL;
    if (errno != EINTR) left--;
  }
  for (int i = 0; i < d->count; i++) __atomic_store_n(&d->setups[i].revoked, 1, __ATOMIC_RELEASE);
  for (int i = 0; i < d->count; i++) {
    sl_impl_revoke(d->setups[i].comm);
    sl_impl_revoke(__atomic_load_n(&d->setups[i].child, __ATOMIC_ACQUIRE));
  }
  return NULL;
}

/* A host that has no thread to spare goes without the deadline. */
SL_IMPL_HOST void sl_impl_start_deadline(sl_impl_deadline *d, sl_impl_rank_setup *setups,
                                         int count) {
  d->setups = setups;
  d->count = count;
  (void)sem_init(&d->over, 0, 0);
  d->watched = pthread_create(&d->thread, NULL, sl_impl_watch, d) == 0;
}

SL_IMPL_HOST void sl_impl_end_deadline(sl_impl_deadline *d) {
  (void)sem_post(&d->over);
  if (d->watched) (void)pthread_join(d->thread, NULL);
  (void)sem_destroy(&d->over);
}

#endif
