/* Which peer keeps this rank waiting. Include host.h.
 *
 * Kernels that are compiled with SL_PROFILE defined time their waits for each peer. Without it they
 * hold no code for that. */
#ifndef SL_HOST_WAITS_H
#define SL_HOST_WAITS_H

#include "owner.h"

/* The waits that a rank has finished since creation or sl_reset. One thread stands for each peer,
 * so these are elapsed times. Rounds wait for 8 ranks at a time, and charge the late ones of
 * those. */
typedef struct sl_waits {
  sl_u64 rank_ns[SL_MAX_RANKS];
  sl_u64 node_ns[SL_MAX_NODES]; /* in a network's hops on link 0 */
  int straggler;                /* the other rank with the most, or SL_NOBODY if none has any */
  int straggler_node;           /* the same among the nodes */
} sl_waits;

SL_IMPL_HOST int sl_impl_longest_wait(const sl_u64 *times, int but) {
  int longest = SL_NOBODY;
  for (int peer = 0; peer < SL_MAX_RANKS; peer++) {
    if (peer != but && times[peer] > (longest == SL_NOBODY ? 0 : times[longest])) longest = peer;
  }
  return longest;
}

/* Reads the times of a channel, an MoE buffer or a network. It waits for no kernel. */
SL_IMPL_HOST sl_status sl_read_waits(const sl_owner *owner, sl_waits *waits) {
  if (owner == NULL || owner->impl.mailbox == NULL || waits == NULL)
    return sl_impl_fail(SL_INVALID, "waits is null, or the owner holds no channel");
  memset(waits, 0, sizeof *waits);
  int before = sl_impl_switch_device(owner->impl.device);
  sl_status status = sl_impl_copy_now(waits, sl_impl_wait_times_of(&owner->channel.impl.faults), 0,
                                      sizeof(sl_impl_wait_times), "read the wait times");
  sl_impl_switch_device(before);
  waits->straggler = sl_impl_longest_wait(waits->rank_ns, sl_impl_own_rank(owner));
  waits->straggler_node = sl_impl_longest_wait(waits->node_ns, SL_NOBODY);
  return status;
}

#endif
