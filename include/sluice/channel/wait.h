/* Internal: the deadline and the abort word that bound every wait. A prompt wait reads neither.
 * With SL_PROFILE, some waits are also timed for sl_read_waits. */
#ifndef SL_CHANNEL_WAIT_H
#define SL_CHANNEL_WAIT_H

#include "../ptx/memory.h"
#include "../ptx/warp.h"
#include "layout.h"

/* The mailbox is across the host link, so a wait that is about to succeed must not read it. */
#define SL_IMPL_POLLS_PER_CHECK 256

#ifdef SL_PROFILE
#define SL_IMPL_PROFILES 1
#else
#define SL_IMPL_PROFILES 0
#endif

typedef struct sl_impl_wait {
  sl_u32 polls;
  sl_u32 since; /* the earliest tick that a check has seen */
  sl_u32 late;  /* with SL_PROFILE: what the last poll missed */
  sl_u64 start; /* and when the first poll failed */
} sl_impl_wait;

SL_DEVICE sl_impl_wait sl_impl_no_wait(void) {
  sl_impl_wait wait = {0, ~0U, 0, 0};
  return wait;
}

/* Counts a failed poll. */
SL_DEVICE sl_bool sl_impl_check_is_due(sl_impl_wait *wait) {
  return ++wait->polls % SL_IMPL_POLLS_PER_CHECK == 0;
}

/* The reason to give up, or SL_OK. so_far is the round's status.
 * Once a batch has given up, each later one ends at its first check. That names all who are late,
 * and only them: a single poll may miss a pack that landed long ago. */
SL_DEVICE sl_status sl_impl_check_wait(const sl_impl_faults *faults, sl_impl_wait *wait,
                                       sl_bool due, sl_status so_far) {
  sl_u64 mail = sl_ptx_ld_relaxed_sys_pair_if(due, &faults->mailbox->abort);
  sl_u32 now = (sl_u32)(sl_ptx_globaltimer() >> SL_IMPL_TICK_SHIFT);
  wait->since =
      now < wait->since ? now : wait->since; /* the clock can be set back, and ticks wrap */

  /* Another lane's misuse ends this wait too. Its timeout does not: that lane may have named a
   * rank that is only held up, and this one may be waiting for the rank that died. */
  sl_u32 news = sl_ptx_max_u32((sl_u32)mail, (sl_u32)(mail >> 32));
  sl_u32 reason = sl_ptx_select(news > SL_TIMEOUT, news,
                                now - wait->since > faults->timeout_ticks ? SL_TIMEOUT : SL_OK);
  return due && so_far != SL_OK ? so_far : (sl_status)reason;
}

/* After every poll, with a bit for each peer that it missed: adds the wait so far to the counters
 * of those that have just come. */
SL_DEVICE void sl_impl_time_wait(sl_u64 *counters, sl_impl_wait *wait, sl_u32 late) {
  if (!SL_IMPL_PROFILES || late == wait->late) return;
  sl_u64 now = sl_ptx_globaltimer();
  if (wait->late == 0) wait->start = now;
  SL_IMPL_NO_UNROLL for (sl_u32 come = wait->late & ~late; come != 0 && now > wait->start;
                         come &= come - 1)
      sl_ptx_red_add_relaxed_gpu_if(1, counters + sl_ptx_lowest_bit(come), now - wait->start);
  wait->late = late;
}

/* The same for the batch at first, in rounds. The grid's first thread stands for them all. */
SL_DEVICE void sl_impl_time_ranks(const sl_impl_faults *faults, sl_impl_wait *wait, int first,
                                  sl_u32 late) {
  sl_impl_time_wait(sl_impl_wait_times_of(faults)->rank + first, wait,
                    sl_ptx_thread_in_grid() == 0 ? late : 0);
}

#endif
