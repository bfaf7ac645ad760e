/* A grid-stride loop over a buffer of any length, with a round for each pack.
 *
 *   sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
 *   sl_sweep_agree(&sweep, sl_describe("mine", count, type, sl_keep_all()));      optional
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
 * thread of the grid takes part. sl_next_call goes between two sweeps of a channel in one
 * launch. */
#ifndef SL_CHANNEL_SWEEP_H
#define SL_CHANNEL_SWEEP_H

#include "end.h"

/* One thread's place in a sweep. Keep it in a local variable. */
typedef struct sl_sweep {
  sl_u64 index; /* this thread's pack; at least packs when it has none left */
  sl_u64 packs;
  sl_status status; /* of this thread's rounds so far */
  struct {
    sl_channel channel;
    sl_wire wire;
    sl_u32 lanes;
    sl_u64 lane, workers;
    sl_bool agrees;
    sl_bool sent_to_self; /* as in a round */
    sl_call call;
  } impl;
} sl_sweep;

SL_DEVICE void sl_impl_take_lane(sl_sweep *sweep, sl_u64 lane) {
  sweep->impl.lane = lane;
  sweep->index = lane < sweep->impl.lanes ? lane : sweep->packs;
}

/* The loop for any unit of work: NVLS and the network sweep a tile for each block. */
SL_DEVICE sl_sweep sl_impl_start_sweep(sl_channel channel, sl_u64 items, sl_u32 lanes,
                                       sl_u64 worker, sl_u64 workers, sl_wire wire) {
  sl_sweep sweep;
  sweep.packs = items;
  sweep.status = SL_OK;
  sweep.impl.channel = channel;
  sweep.impl.wire = wire;
  sweep.impl.lanes = lanes;
  sweep.impl.workers = workers;
  sweep.impl.agrees = sweep.impl.sent_to_self = 0;
  sweep.impl.call = sl_describe("", 0, SL_BYTES, sl_keep_all());
  sl_impl_take_lane(&sweep, worker);
  return sweep;
}

SL_DEVICE sl_bool sl_impl_is_first_on_lane(const sl_sweep *sweep) {
  return sweep->index == sweep->impl.lane;
}

SL_DEVICE sl_bool sl_impl_is_last_on_lane(const sl_sweep *sweep) {
  return sweep->index + sweep->impl.lanes >= sweep->packs;
}

/* Moves on to the next item. If that is on the same lane, `fences` orders the rounds as sl_next
 * does. */
SL_DEVICE void sl_impl_advance(sl_sweep *sweep, sl_bool fences) {
  if (sl_impl_is_last_on_lane(sweep)) {
    sl_impl_take_lane(sweep, sweep->impl.lane + sweep->impl.workers);
  } else {
    sweep->index += sweep->impl.lanes;
    if (fences && !sl_impl_is_ll(sweep->impl.wire)) sl_ptx_fence_acq_rel_gpu();
  }
}

/* Starts this thread's part of a sweep. Every rank passes the same number of packs.
 * Constant: wire. */
SL_DEVICE sl_sweep sl_sweep_over(sl_channel channel, sl_u64 packs, sl_wire wire) {
  sl_ptx_position here = sl_ptx_get_position();
  sl_sweep sweep = sl_impl_start_sweep(channel, packs, channel.lanes, sl_ptx_thread_in_grid(),
                                       here.blocks * here.threads, wire);
  if (channel.lanes == 0) sweep.status = sl_impl_fail_channel(&channel, SL_IMPL_NO_LANES);
  return sweep;
}

/* sl_agree for a sweep, before its first round. A sweep of no packs gets one, whose round carries
 * the header: sl_load and sl_store leave that pack alone. If it is paused, resume it too. */
SL_DEVICE void sl_sweep_agree(sl_sweep *sweep, sl_call call) {
  sweep->impl.agrees |= sweep->impl.channel.impl.unchecked == 0;
  sweep->impl.call = call;
  if (sweep->packs == 0 && sweep->impl.agrees) {
    sweep->packs = 1;
    sl_impl_take_lane(sweep, sweep->impl.lane);
  }
}

/* How many lanes are at work in the pass that the current pack belongs to. */
SL_DEVICE sl_u32 sl_impl_pass_lanes(const sl_sweep *sweep) {
  sl_u64 left = sweep->packs - (sweep->index - sweep->impl.lane);
  return left < sweep->impl.lanes ? (sl_u32)left : sweep->impl.lanes;
}

/* sl_sweep_begin, where an item takes several rounds. `opens` tells the lane's first. */
SL_DEVICE sl_round sl_impl_begin_item(const sl_sweep *sweep, sl_bool opens) {
  sl_round round = sl_impl_start(sweep->impl.channel, (sl_u32)sweep->impl.lane, sweep->impl.wire);
  round.impl.sent_to_self = sweep->impl.sent_to_self;
  sl_impl_agree_if(&round, opens && sweep->impl.agrees, sweep->impl.call,
                   sl_impl_pass_lanes(sweep));
  if (opens) sl_impl_claim_lane(&round, SL_IMPL_OPENS);
  return round;
}

/* Opens the round of pack sweep->index. */
SL_DEVICE sl_round sl_sweep_begin(const sl_sweep *sweep) {
  return sl_impl_begin_item(sweep, sl_impl_is_first_on_lane(sweep));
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
    sl_impl_require(round, algorithm == SL_ONE_SHOT, SL_IMPL_SWEEP_ALGORITHM);
    sl_broadcast(round, pack);
  }
}

/* Closes the round, and moves on to this thread's next pack. */
SL_DEVICE void sl_sweep_end(sl_sweep *sweep, sl_round *round) {
  if (sl_impl_close(round) != SL_OK) {
    sweep->status = round->status;
  } else if (sl_impl_is_last_on_lane(sweep)) {
    sl_impl_mark_lane(&sweep->impl.channel, round->impl.lane, SL_IMPL_CLOSES);
  }
  sweep->impl.sent_to_self = round->impl.sent_to_self;
  sl_impl_advance(sweep, 1);
}

/* sl_sweep_end with sl_pause: leaves the round open for sl_resume on lane sweep->index. The sweep
 * must have a lane for each pack, or the round faults; sl_require_lanes tells before any send. */
SL_DEVICE void sl_sweep_pause(sl_sweep *sweep, sl_round *round) {
  sl_impl_require(round, sweep->packs <= sweep->impl.lanes, SL_IMPL_NEEDS_MORE_LANES);
  if (sl_pause(round) != SL_OK) sweep->status = round->status;
  sl_impl_take_lane(sweep, sweep->impl.lane + sweep->impl.workers);
}

#endif
