/* Synchronisation among the blocks of one grid. No other rank takes part.
 *
 *   sl_all_gather(channel, sl_keep_all(), mine, all, count, SL_F32, SL_SENTINEL);
 *   sl_next_call(channel);
 *   sl_all_reduce(channel, sl_keep_all(), all, sums, count, SL_F32, SL_SUM, SL_ONE_SHOT,
 *                 SL_SENTINEL);
 *
 * A call relies on the kernel boundary before it: every block has finished with its lanes, tile
 * slots and counters. sl_next_call stands for that boundary. */
#ifndef SL_CHANNEL_GRID_H
#define SL_CHANNEL_GRID_H

#include "../ptx/math.h"
#include "fault.h"

/* Returns whether this is the first thread of the last block to get here, and then in *found how
 * many blocks had a thread that passed true. Every thread of the grid calls it, once per call. */
SL_DEVICE sl_bool sl_impl_last_in_grid(const sl_channel *channel, sl_bool mine, sl_u32 *found) {
  sl_ptx_position here = sl_ptx_get_position();
  mine = sl_ptx_block_any(mine);
  if (here.thread != 0) return 0;

  /* Pairs with the fence below in the last block, which thus comes after every block's work. */
  sl_ptx_fence_acq_rel_gpu();
  sl_u64 *tally = &channel->impl.faults.control->tally;
  sl_u64 amount = (sl_u64)mine << 32 | 1;
  sl_u64 total = sl_ptx_atom_add_relaxed_gpu(tally, amount) + amount;
  if ((sl_u32)total != here.blocks) return 0;
  sl_ptx_atom_add_relaxed_gpu(tally, 0 - total);
  sl_ptx_fence_acq_rel_gpu();
  *found = (sl_u32)(total >> 32);
  return 1;
}

/* One thread of each block. The blocks' shares add up to 2^32, so the counter's high word changes
 * only with the last. The deadline is doubled, since a block may spend a whole one on a slow peer
 * before it arrives. */
SL_DEVICE sl_status sl_impl_await_blocks(sl_impl_faults faults) {
  sl_ptx_position here = sl_ptx_get_position();
  sl_u64 *counter = &faults.control->barriers;
  sl_u64 share = here.block == 0 ? (1ULL << 32) - (here.blocks - 1) : 1;
  sl_u64 passed = sl_ptx_atom_add_relaxed_gpu(counter, share) >> 32;
  faults.timeout_ticks += sl_ptx_min_u32(faults.timeout_ticks, ~faults.timeout_ticks);

  for (sl_impl_wait wait = sl_impl_no_wait();
       sl_ptx_ld_relaxed_sys_64_if(1, counter, 0) >> 32 == passed;) {
    if (!sl_impl_check_is_due(&wait)) continue;
    sl_status status = sl_impl_first_fault(&faults);
    if (status != SL_OK) return status;
    status = sl_impl_check_wait(&faults, &wait, 1, SL_OK);
    if (status == SL_OK) continue;
    return sl_impl_raise(&faults,
                         status == SL_TIMEOUT ? SL_IMPL_LATE_BLOCK : (sl_impl_reason)status,
                         SL_IMPL_ON_CHANNEL, 0, 0);
  }
  sl_ptx_fence_acq_rel_gpu(); /* pairs with the fence before each block's arrival */
  return sl_impl_first_fault(&faults);
}

SL_DEVICE sl_status sl_impl_grid_barrier(sl_impl_faults faults) {
  /* Pairs with the one in sl_impl_await_blocks, and acts as sl_next's. */
  sl_ptx_fence_acq_rel_gpu();
  sl_ptx_block_sync();
  sl_status status = SL_OK;
  if (sl_ptx_get_position().thread == 0) {
    sl_ptx_fence_acq_rel_gpu(); /* releases the whole block's writes */
    status = sl_impl_await_blocks(faults);
  }
  return sl_impl_block_status(&faults, status);
}

/* Goes between two collectives, sweeps or tile loops on a channel in one kernel: a grid-wide
 * barrier on this GPU, after which every thread also sees what the grid has written. Every thread
 * calls it, in a grid whose blocks are all resident, and a whole block gets the channel's status.
 * Only one launch at a time may use it on a channel. It ends at a fault, at sl_abort, or after
 * twice the channel's timeout. */
SL_DEVICE sl_status sl_next_call(sl_channel channel) {
  return sl_impl_grid_barrier(channel.impl.faults);
}

#endif
