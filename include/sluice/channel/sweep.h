/* A grid's walk over a buffer of any length, with a round for each pack.
 *
 *   sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
 *   while (sweep.index < sweep.packs) {
 *     sl_pack mine = sl_load(in, sweep.index, count, type);
 *     sl_round round = sl_sweep_begin(&sweep);
 *     ...
 *     sl_sweep_end(&sweep, &round);
 *   }
 *   return sweep.status;
 *
 * Pack i takes lane i % lanes on every rank, and every thread takes its lanes in rising order. So
 * any grid works whose blocks are all resident (sl_grid), even a different one on each rank. Every
 * thread of the grid takes part, and a launch sweeps a channel once. */
#ifndef SL_CHANNEL_SWEEP_H
#define SL_CHANNEL_SWEEP_H

#include "end.h"

typedef struct sl_sweep {
  sl_u64 index; /* this thread's pack; at least packs when it has none left */
  sl_u64 packs;
  sl_status status; /* of this thread's rounds so far */
  struct {
    sl_channel channel;
    sl_wire wire;
    sl_u64 lane, threads;
  } impl;
} sl_sweep;

SL_DEVICE void sl_impl_take_lane(sl_sweep *sweep, sl_u64 lane) {
  sweep->impl.lane = lane;
  sweep->index = lane < sweep->impl.channel.lanes ? lane : sweep->packs;
}

/* Starts this thread's part. Every rank passes the same number of packs.
 * Constant: wire. */
SL_DEVICE sl_sweep sl_sweep_over(sl_channel channel, sl_u64 packs, sl_wire wire) {
  sl_ptx_place here = sl_ptx_here();
  sl_sweep sweep;
  sweep.packs = packs;
  sweep.status = SL_OK;
  sweep.impl.channel = channel;
  sweep.impl.wire = wire;
  sweep.impl.threads = here.blocks * here.threads;
  sl_impl_take_lane(&sweep, sl_ptx_thread_in_grid());
  if (channel.lanes == 0) sweep.status = sl_impl_fault(&channel, SL_BAD_LANE);
  return sweep;
}

/* Opens the round of pack sweep->index. */
SL_DEVICE sl_round sl_sweep_begin(const sl_sweep *sweep) {
  sl_round round = sl_impl_start(sweep->impl.channel, (sl_u32)sweep->impl.lane, sweep->impl.wire);
  if (sweep->index == sweep->impl.lane) sl_impl_claim_lane(&round, SL_IMPL_OPENS);
  return round;
}

/* How many lanes are at work in the pass that the current pack belongs to. */
SL_DEVICE sl_u32 sl_impl_pass_lanes(const sl_sweep *sweep) {
  sl_u64 left = sweep->packs - (sweep->index - sweep->impl.lane);
  return left < sweep->impl.channel.lanes ? (sl_u32)left : sweep->impl.channel.lanes;
}

/* The only send of the current pack's round: sl_broadcast for SL_ONE_SHOT, or for SL_TWO_SHOT
 * sl_send_to_root with roots that share the buffer equally.
 * Constant: algorithm. */
SL_DEVICE void sl_sweep_send(const sl_sweep *sweep, sl_round *round, sl_pack pack,
                             sl_algorithm algorithm) {
  if (algorithm == SL_TWO_SHOT) {
    sl_send_to_root(round, sl_root_of(round, (sl_u32)sweep->impl.lane, sl_impl_pass_lanes(sweep)),
                    pack);
  } else {
    sl_impl_require(round, algorithm == SL_ONE_SHOT, SL_UNSUPPORTED);
    sl_broadcast(round, pack);
  }
}

/* Closes the round, and moves on to this thread's next pack. */
SL_DEVICE void sl_sweep_end(sl_sweep *sweep, sl_round *round) {
  if (sl_impl_close(round) != SL_OK) sweep->status = round->status;
  sweep->index += sweep->impl.channel.lanes;
  if (sweep->index < sweep->packs) {
    if (!sl_impl_tagged(sweep->impl.wire)) sl_ptx_fence_gpu(); /* as in sl_next */
    return;
  }
  if (round->status == SL_OK)
    sl_impl_mark_lane(&sweep->impl.channel, round->impl.lane, SL_IMPL_CLOSES);
  sl_impl_take_lane(sweep, sweep->impl.lane + sweep->impl.threads);
}

/* Returns whether this is the first thread of the last block to get here, and then in *found how
 * many blocks had a thread that passed true. Every thread of the grid calls it, once per launch. */
SL_DEVICE sl_bool sl_impl_last_in_grid(const sl_channel *channel, sl_bool mine, sl_u32 *found) {
  sl_ptx_place here = sl_ptx_here();
  mine = sl_ptx_block_any(mine);
  if (here.thread != 0) return 0;

  /* Pairs with the fence below in the last block, which thus comes after every block's work. */
  sl_ptx_fence_gpu();
  sl_u64 *tally = &channel->impl.control->tally;
  sl_u64 amount = (sl_u64)mine << 32 | 1;
  sl_u64 total = sl_ptx_fetch_add(tally, amount) + amount;
  if ((sl_u32)total != here.blocks) return 0;
  sl_ptx_fetch_add(tally, 0 - total);
  sl_ptx_fence_gpu();
  *found = (sl_u32)(total >> 32);
  return 1;
}

#endif
