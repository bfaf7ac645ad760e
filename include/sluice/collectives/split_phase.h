/* One-shot all-reduce and all-to-all in two halves, so that other work can hide the exchange.
 *
 *   sl_all_reduce_send(channel, in, count, SL_BF16, SL_SENTINEL);
 *   ...anything that does not use the channel, in this kernel or in others...
 *   sl_all_reduce_receive(channel, sl_keep_all(), out, count, SL_BF16, SL_SUM, SL_SENTINEL);
 *
 * They are called as the collectives of reduce.h are, but the two halves may share a launch.
 * The message must fit the channel: a lane for each pack, of one chunk in all-to-all. A send half
 * never waits, so in a kernel of its own it takes any grid. Once it has finished, in may be
 * overwritten. The ranks compare the arguments of their send halves. An empty message leaves no
 * round open, so its header crosses in the receive half.
 *
 * Constant: type, op, wire. */
#ifndef SL_COLLECTIVES_SPLIT_PHASE_H
#define SL_COLLECTIVES_SPLIT_PHASE_H

#include "reduce.h"
#include "transfer.h"

/* The first half of an all-reduce: sends this rank's count elements. */
SL_DEVICE sl_status sl_all_reduce_send(sl_channel channel, const void *in, sl_u64 count,
                                       sl_type type, sl_wire wire) {
  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  sl_status refusal = sl_require_transfer(channel, sl_keep_all(), type, SL_ONE_SHOT, wire);
  if (refusal == SL_OK) refusal = sl_require_lanes(channel, sweep.packs);
  if (refusal != SL_OK) return refusal;
  if (count != 0)
    sl_sweep_agree(&sweep, sl_describe("split all-reduce", count, type, sl_keep_all()));

  while (sweep.index < sweep.packs) {
    sl_pack pack = sl_load(in, sweep.index, count, type);
    sl_round round = sl_sweep_begin(&sweep);
    sl_broadcast(&round, pack);
    sl_sweep_pause(&sweep, &round);
  }
  return sweep.status;
}

/* Completes sl_all_reduce_send. */
SL_DEVICE sl_status sl_all_reduce_receive(sl_channel channel, sl_filter filter, void *out,
                                          sl_u64 count, sl_type type, sl_op op, sl_wire wire) {
  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  sl_status refusal = sl_require_reduction(channel, filter, type, op, SL_ONE_SHOT, wire);
  if (refusal == SL_OK) refusal = sl_require_lanes(channel, sweep.packs);
  if (refusal != SL_OK) return refusal;
  sl_call call = sl_describe("split all-reduce", count, type, sl_keep_all());
  if (count == 0) sl_sweep_agree(&sweep, call);

  while (sweep.index < sweep.packs) {
    sl_round round =
        count == 0 ? sl_sweep_begin(&sweep) : sl_resume(channel, (sl_u32)sweep.index, wire);
    if (count != 0) sl_agree(&round, call, (sl_u32)sweep.packs);
    sl_pack pack = sl_relay(&round, sl_narrow(sl_receive_reduce(&round, filter, type, op), type));
    if (round.status == SL_OK) sl_store(out, sweep.index, count, type, pack);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

/* The first half of an all-to-all: sends each rank its chunk of count elements. */
SL_DEVICE sl_status sl_all_to_all_send(sl_channel channel, sl_filter filter, const void *in,
                                       sl_u64 count, sl_type type, sl_wire wire) {
  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  sl_status refusal = sl_require_transfer(channel, filter, type, SL_ONE_SHOT, wire);
  if (refusal == SL_OK) refusal = sl_require_lanes(channel, sweep.packs);
  if (refusal != SL_OK) return refusal;
  if (count != 0) sl_sweep_agree(&sweep, sl_describe("split all-to-all", count, type, filter));

  while (sweep.index < sweep.packs) {
    sl_round round = sl_sweep_scatter(&sweep, filter, in, count, type);
    sl_sweep_pause(&sweep, &round);
  }
  return sweep.status;
}

/* Completes sl_all_to_all_send. */
SL_DEVICE sl_status sl_all_to_all_receive(sl_channel channel, void *out, sl_u64 count, sl_type type,
                                          sl_wire wire) {
  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  sl_status refusal = sl_require_transfer(channel, sl_keep_all(), type, SL_ONE_SHOT, wire);
  if (refusal == SL_OK) refusal = sl_require_lanes(channel, sweep.packs);
  if (refusal != SL_OK) return refusal;
  sl_call call = sl_describe("split all-to-all", count, type, sl_keep_all());
  if (count == 0) sl_sweep_agree(&sweep, call);

  while (sweep.index < sweep.packs) {
    sl_round round =
        count == 0 ? sl_sweep_begin(&sweep) : sl_resume(channel, (sl_u32)sweep.index, wire);
    if (count != 0) sl_agree(&round, call, (sl_u32)sweep.packs);
    sl_sweep_gather(&sweep, &round, out, count, type);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

#endif
