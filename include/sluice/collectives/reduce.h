/* The collectives that reduce whole buffers.
 *
 *   __global__ void all_reduce(sl_channel channel, float *data, sl_u64 count) {
 *     sl_all_reduce(channel, sl_keep_all(), data, data, count, SL_F32, SL_SUM, SL_TWO_SHOT,
 *                   SL_SENTINEL);
 *   }
 *
 * Every thread of the grid calls one of these, once per launch and channel, with any grid whose
 * blocks are all resident (sl_grid). Every live rank makes the same call, with the same arguments
 * but for its buffers. Those are ordinary global memory, aligned to their element. A call returns
 * the status of this thread's share, and the host sees any fault with sl_check. A pack whose round
 * has a fault is not written. A combination that the kit lacks is a fault whose message names it.
 *
 * Constant: type, op, algorithm, wire. */
#ifndef SL_COLLECTIVES_REDUCE_H
#define SL_COLLECTIVES_REDUCE_H

#include "atomic.h"
#include "chunks.h"
#include "nvls.h"

SL_DEVICE sl_status sl_impl_admit_reduction(const sl_channel *channel, sl_filter filter,
                                            sl_type type, sl_op op, sl_algorithm algorithm,
                                            sl_wire wire) {
  return sl_impl_admit(channel,
                       sl_impl_request(type, op, algorithm, wire) | sl_impl_filter_flags(filter));
}

/* Reduces count elements over the ranks, as sl_receive_reduce does, and gives every rank the
 * result. in may be out. One-shot and two-shot give the same bits. SL_ATOMIC needs blocks of a
 * multiple of 8 threads, and under SL_IN_SWITCH the threads of a block meet at barriers. */
SL_DEVICE sl_status sl_all_reduce(sl_channel channel, sl_filter filter, const void *in, void *out,
                                  sl_u64 count, sl_type type, sl_op op, sl_algorithm algorithm,
                                  sl_wire wire) {
  sl_status refusal = sl_impl_admit_reduction(&channel, filter, type, op, algorithm, wire);
  if (refusal != SL_OK) return refusal;
  if (algorithm == SL_ATOMIC)
    return sl_impl_atomic_sum(channel, filter, in, out, count, count, type);
  if (algorithm == SL_IN_SWITCH)
    return sl_impl_switch_sum(channel, filter, in, out, count, count, type, wire);

  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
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

/* sl_reduce by one-shot or two-shot. */
SL_DEVICE sl_status sl_impl_reduce_one_way(sl_channel channel, sl_filter filter, const void *in,
                                           void *out, int root, sl_u64 count, sl_type type,
                                           sl_op op, sl_algorithm algorithm, sl_wire wire) {
  const float *weights = sl_impl_takes_weights(type) ? filter.weights : 0;
  sl_bool keeps = channel.rank == root;
  sl_impl_one_way way =
      sl_impl_one_way_over(channel, sl_impl_flow_with(root, count),
                           sl_impl_flow_with_all(keeps, count), count, type, wire);
  while (way.sweep.index < way.sweep.packs) {
    sl_pack pack = sl_load(in, way.sweep.index, count, type);
    sl_round round = sl_impl_one_way_begin(&way);
    int via = sl_impl_one_way_root(&way, &round, algorithm == SL_TWO_SHOT);
    sl_impl_one_way_send(&way, &round, via, pack);

    sl_impl_reduction reduction = sl_impl_no_terms(type, op);
    SL_IMPL_NO_UNROLL for (int first = 0; first < round.ranks; first += SL_BATCH) {
      sl_u32 chosen = sl_impl_ranks_batch(filter.sources, first);
      sl_impl_weights weight =
          sl_impl_read_weights(weights, first, chosen & sl_impl_live_batch(&round, first));
      sl_batch got =
          sl_impl_one_way_collect(&way, &round, via, sl_ranks_first(SL_MAX_RANKS), first);
      sl_impl_reduce_batch(&reduction, &got, chosen & round.impl.present, weight, filter, type, op);
    }
    pack = sl_impl_one_way_relay(&way, &round, via, way.to.ranks,
                                 sl_narrow(sl_impl_reduced(reduction, type, op), type));
    if (round.status == SL_OK && keeps) sl_store(out, way.sweep.index, count, type, pack);
    sl_sweep_end(&way.sweep, &round);
  }
  return way.sweep.status;
}

/* sl_all_reduce, but only root's out is written. By one-shot and two-shot the result goes nowhere
 * else; the other algorithms cost what sl_all_reduce does. */
SL_DEVICE sl_status sl_reduce(sl_channel channel, sl_filter filter, const void *in, void *out,
                              int root, sl_u64 count, sl_type type, sl_op op,
                              sl_algorithm algorithm, sl_wire wire) {
  if ((sl_u32)root >= (sl_u32)channel.ranks) return sl_impl_fault(&channel, SL_BAD_PEER);
  sl_status refusal = sl_impl_admit_reduction(&channel, filter, type, op, algorithm, wire);
  if (refusal != SL_OK) return refusal;
  sl_u64 kept = channel.rank == root ? count : 0;
  if (algorithm == SL_ATOMIC)
    return sl_impl_atomic_sum(channel, filter, in, out, count, kept, type);
  if (algorithm == SL_IN_SWITCH)
    return sl_impl_switch_sum(channel, filter, in, out, count, kept, type, wire);
  return sl_impl_reduce_one_way(channel, filter, in, out, root, count, type, op, algorithm, wire);
}

/* in holds a chunk of count elements for each rank, and rank r's out receives the reduction of
 * every rank's chunk r, with the bits that sl_all_reduce gives.
 * out may be this rank's chunk of in. */
SL_DEVICE sl_status sl_reduce_scatter(sl_channel channel, sl_filter filter, const void *in,
                                      void *out, sl_u64 count, sl_type type, sl_op op,
                                      sl_wire wire) {
  sl_status refusal = sl_impl_admit_reduction(&channel, filter, type, op, SL_ONE_SHOT, wire);
  if (refusal != SL_OK) return refusal;

  sl_impl_cut cut = sl_impl_equal_cut(count, type);
  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  while (sweep.index < sweep.packs) {
    sl_impl_packs packs =
        sl_impl_load_chunks_if(1, &channel, in, cut, sl_impl_first_in_turn(&channel), sweep.index);
    sl_round round = sl_sweep_begin(&sweep);
    sl_impl_send_chunks(&round, 0, packs, sl_keep_all(), 1.0f, in, cut, sweep.index);
    sl_pack pack = sl_narrow(sl_receive_reduce(&round, filter, type, op), type);
    if (round.status == SL_OK) sl_store(out, sweep.index, count, type, pack);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

#endif
