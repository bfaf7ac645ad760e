/* The collectives that reduce whole buffers.
 *
 *   __global__ void all_reduce(sl_channel channel, float *data, sl_u64 count) {
 *     sl_all_reduce(channel, sl_keep_all(), data, data, count, SL_F32, SL_SUM, SL_TWO_SHOT,
 *                   SL_SENTINEL);
 *   }
 *
 * Every thread of the grid calls one of these, with any grid whose blocks are all resident
 * (sl_grid). sl_next_call goes between two on one channel in a launch. Every live rank makes the
 * same call, with the same arguments but for its buffers, or all end it with SL_MISMATCH. Buffers
 * are ordinary global memory, aligned to their element. A call returns the status of this thread's
 * share, and the host sees any fault with sl_check. A pack whose round has a fault is not written.
 * A combination that the kit lacks is a fault whose message names it.
 *
 * Constant: type, op, algorithm, wire. */
#ifndef SL_COLLECTIVES_REDUCE_H
#define SL_COLLECTIVES_REDUCE_H

#include "atomic.h"
#include "chunks.h"
#include "nvls.h"

/* Reduces count elements over the ranks, as sl_receive_reduce does, and gives every rank the
 * result. in may be out. One-shot and two-shot give the same bits. SL_ATOMIC needs blocks of a
 * multiple of 8 threads, and SL_IN_SWITCH (NVLS) has block-wide barriers. */
SL_DEVICE sl_status sl_all_reduce(sl_channel channel, sl_filter filter, const void *in, void *out,
                                  sl_u64 count, sl_type type, sl_op op, sl_algorithm algorithm,
                                  sl_wire wire) {
  sl_status refusal = sl_require_reduction(channel, filter, type, op, algorithm, wire);
  if (refusal != SL_OK) return refusal;
  sl_call call = sl_describe("all-reduce", count, type, filter);
  call.op = op;
  call.algorithm = algorithm;
  if (algorithm == SL_ATOMIC) return sl_impl_atomic_sum(channel, call, in, out, count);
  if (algorithm == SL_IN_SWITCH) return sl_impl_nvls_sum(channel, call, in, out, count, wire);

  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  sl_sweep_agree(&sweep, call);
  while (sweep.index < sweep.packs) {
    sl_pack pack = sl_load(in, sweep.index, count, type);
    sl_round round = sl_sweep_begin(&sweep);
    sl_sweep_send(&sweep, &round, pack, algorithm);
    pack = sl_relay(&round, sl_narrow(sl_receive_reduce(&round, filter, type, op), type));
    if (round.status == SL_OK) sl_store(out, sweep.index, count, type, pack);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

/* sl_all_reduce, but only the out of root, which must be live, is written. By one-shot and two-shot
 * the result goes nowhere else; the other algorithms cost what sl_all_reduce does. */
SL_DEVICE sl_status sl_reduce(sl_channel channel, sl_filter filter, const void *in, void *out,
                              int root, sl_u64 count, sl_type type, sl_op op,
                              sl_algorithm algorithm, sl_wire wire) {
  if ((sl_u32)root >= (sl_u32)channel.ranks) return sl_fail(channel, SL_BAD_PEER);
  sl_status refusal = sl_require_reduction(channel, filter, type, op, algorithm, wire);
  if (refusal != SL_OK) return refusal;
  sl_u64 kept = channel.rank == root ? count : 0;
  sl_call call = sl_describe("reduce", count, type, filter);
  call.op = op;
  call.algorithm = algorithm;
  call.root = root;
  if (algorithm == SL_ATOMIC) return sl_impl_atomic_sum(channel, call, in, out, kept);
  if (algorithm == SL_IN_SWITCH) return sl_impl_nvls_sum(channel, call, in, out, kept, wire);

  sl_flow to = {sl_ranks_with(sl_ranks_first(0), root), 0};
  sl_flow from = {sl_ranks_first(channel.rank == root ? SL_MAX_RANKS : 0), 0};
  sl_one_way way = sl_one_way_over(channel, to, from, count, type, wire);
  sl_sweep_agree(&way.sweep, call);
  while (way.sweep.index < way.sweep.packs) {
    sl_pack pack = sl_load(in, way.sweep.index, count, type);
    sl_round round = sl_one_way_begin(&way);
    sl_one_way_send(&way, &round, pack, algorithm);
    pack = sl_one_way_reduce(&way, &round, filter, op);
    if (round.status == SL_OK && channel.rank == root)
      sl_store(out, way.sweep.index, count, type, pack);
    sl_sweep_end(&way.sweep, &round);
  }
  return way.sweep.status;
}

/* Gives rank r's out the reduction of every rank's chunk r, with the bits of sl_all_reduce. in
 * holds a chunk of count elements for each rank. out may be this rank's chunk of in. */
SL_DEVICE sl_status sl_reduce_scatter(sl_channel channel, sl_filter filter, const void *in,
                                      void *out, sl_u64 count, sl_type type, sl_op op,
                                      sl_wire wire) {
  sl_status refusal = sl_require_reduction(channel, filter, type, op, SL_ONE_SHOT, wire);
  if (refusal != SL_OK) return refusal;

  sl_call call = sl_describe("reduce-scatter", count, type, filter);
  call.op = op;
  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  sl_sweep_agree(&sweep, call);
  while (sweep.index < sweep.packs) {
    sl_round round = sl_sweep_scatter(&sweep, sl_keep_all(), in, count, type);
    sl_pack pack = sl_narrow(sl_receive_reduce(&round, filter, type, op), type);
    if (round.status == SL_OK) sl_store(out, sweep.index, count, type, pack);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

#endif
