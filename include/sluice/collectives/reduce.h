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

/* This rank keeps the first out_count elements of the result. */
SL_DEVICE sl_status sl_impl_all_reduce(sl_channel channel, sl_filter filter, const void *in,
                                       void *out, sl_u64 count, sl_u64 out_count, sl_type type,
                                       sl_op op, sl_algorithm algorithm, sl_wire wire) {
  sl_status refusal = sl_impl_admit_reduction(&channel, filter, type, op, algorithm, wire);
  if (refusal != SL_OK) return refusal;
  if (algorithm == SL_ATOMIC)
    return sl_impl_atomic_sum(channel, filter, in, out, count, out_count, type);
  if (algorithm == SL_IN_SWITCH)
    return sl_impl_switch_sum(channel, filter, in, out, count, out_count, type, wire);

  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  while (sweep.index < sweep.packs) {
    sl_pack pack = sl_load(in, sweep.index, count, type);
    sl_round round = sl_sweep_begin(&sweep);
    sl_sweep_send(&sweep, &round, pack, algorithm);
    pack = sl_relay(&round, sl_narrow(sl_receive_reduce(&round, filter, type, op), type));
    if (round.status == SL_OK) sl_store(out, sweep.index, out_count, type, pack);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

/* Reduces count elements over the ranks, as sl_receive_reduce does, and gives every rank the
 * result. in may be out. One-shot and two-shot give the same bits. SL_ATOMIC needs blocks of a
 * multiple of 8 threads, and under SL_IN_SWITCH the threads of a block meet at barriers. */
SL_DEVICE sl_status sl_all_reduce(sl_channel channel, sl_filter filter, const void *in, void *out,
                                  sl_u64 count, sl_type type, sl_op op, sl_algorithm algorithm,
                                  sl_wire wire) {
  return sl_impl_all_reduce(channel, filter, in, out, count, count, type, op, algorithm, wire);
}

/* sl_all_reduce, but only root's out is written. The other ranks get the result as their
 * acknowledgement, so it costs the same. */
SL_DEVICE sl_status sl_reduce(sl_channel channel, sl_filter filter, const void *in, void *out,
                              int root, sl_u64 count, sl_type type, sl_op op,
                              sl_algorithm algorithm, sl_wire wire) {
  if ((sl_u32)root >= (sl_u32)channel.ranks) return sl_impl_fault(&channel, SL_BAD_PEER);
  return sl_impl_all_reduce(channel, filter, in, out, count, channel.rank == root ? count : 0, type,
                            op, algorithm, wire);
}

/* in holds a chunk of count elements for each rank, and rank r's out receives the reduction of
 * every rank's chunk r, with the bits that sl_all_reduce gives.
 * out may be this rank's chunk of in. */
SL_DEVICE sl_status sl_reduce_scatter(sl_channel channel, sl_filter filter, const void *in,
                                      void *out, sl_u64 count, sl_type type, sl_op op,
                                      sl_wire wire) {
  sl_status refusal = sl_impl_admit_reduction(&channel, filter, type, op, SL_ONE_SHOT, wire);
  if (refusal != SL_OK) return refusal;

  sl_impl_cut cut = sl_impl_equal_cut(count, channel.ranks, type);
  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  while (sweep.index < sweep.packs) {
    sl_impl_packs packs = sl_impl_load_chunks(in, cut, 0, sweep.index);
    sl_round round = sl_sweep_begin(&sweep);
    sl_impl_send_chunks(&round, packs, sl_keep_all(), 1.0f, in, cut, sweep.index);
    sl_pack pack = sl_narrow(sl_receive_reduce(&round, filter, type, op), type);
    if (round.status == SL_OK) sl_store(out, sweep.index, count, type, pack);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

#endif
