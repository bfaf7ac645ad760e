/* Internal: the in-switch (NVLS) sum, SL_IN_SWITCH, for large messages.
 *
 * A block takes one of the channel's staging buffers, and that buffer's lane, through these steps:
 *
 *   copy in; barrier; sum this rank's shard and store it to all; barrier; copy out
 *
 * The second barrier proves that no peer still reads the buffer, so it is not double-buffered.
 * After a fault nothing proves that, so nothing is copied in. Without multicast, or while a rank is
 * dropped, the sum is pulled from the peers and stored to each. */
#ifndef SL_COLLECTIVES_NVLS_H
#define SL_COLLECTIVES_NVLS_H

#include "../channel/signal.h"
#include "../channel/sweep.h"
#include "../pack/buffer.h"
#include "../window.h"

#define SL_IMPL_COPIES 4 /* loads that a thread has in flight */

/* One staging buffer's worth of a message. */
typedef struct sl_impl_staged {
  sl_window staging;
  sl_u64 first; /* the message's pack */
  sl_u32 packs;
} sl_impl_staged;

SL_DEVICE void sl_impl_stage_in(sl_bool on, sl_impl_staged part, sl_filter filter, const void *in,
                                sl_u64 count, sl_type type) {
  sl_ptx_position here = sl_ptx_get_position();
  int rank = part.staging.rank;
  float weight = sl_impl_own_weight(filter, rank);
  SL_IMPL_NO_UNROLL for (sl_u32 i = here.thread; i < part.packs;
                         i += SL_IMPL_COPIES * here.threads) {
    sl_pack pack[SL_IMPL_COPIES];
    SL_UNROLL for (sl_u32 k = 0; k < SL_IMPL_COPIES; k++) {
      sl_u32 at = i + k * here.threads;
      pack[k] = sl_load(in, part.first + at, at < part.packs ? count : 0, type);
    }
    SL_UNROLL for (sl_u32 k = 0; k < SL_IMPL_COPIES; k++) {
      sl_u32 at = i + k * here.threads;
      sl_peer_store(part.staging, rank, at, sl_impl_filtered(pack[k], filter, rank, weight, type),
                    SL_U64, sl_mask_if(on && at < part.packs));
    }
  }
}

SL_DEVICE void sl_impl_stage_out(sl_impl_staged part, void *out, sl_u64 count, sl_type type) {
  sl_ptx_position here = sl_ptx_get_position();
  SL_IMPL_NO_UNROLL for (sl_u32 i = here.thread; i < part.packs;
                         i += SL_IMPL_COPIES * here.threads) {
    sl_pack pack[SL_IMPL_COPIES];
    SL_UNROLL for (sl_u32 k = 0; k < SL_IMPL_COPIES; k++) {
      sl_u32 at = i + k * here.threads;
      pack[k] =
          sl_peer_load(part.staging, part.staging.rank, at, SL_U64, sl_mask_if(at < part.packs));
    }
    SL_UNROLL for (sl_u32 k = 0; k < SL_IMPL_COPIES; k++) {
      sl_u32 at = i + k * here.threads;
      if (at < part.packs) sl_store(out, part.first + at, count, type, pack[k]);
    }
  }
}

SL_DEVICE void sl_impl_sum_shard(sl_impl_staged part, sl_ranks live, sl_type type) {
  sl_ptx_position here = sl_ptx_get_position();
  sl_window staging = part.staging;
  sl_u32 members = (sl_u32)sl_ranks_count(live);
  sl_u32 before = (sl_u32)sl_ranks_count(sl_ranks_and(live, sl_ranks_first(staging.rank)));
  sl_u32 end = part.packs * (before + 1) / members;
  SL_IMPL_NO_UNROLL for (sl_u32 i = part.packs * before / members + here.thread; i < end;
                         i += here.threads) {
    if (sl_impl_multicasts(staging) && members == (sl_u32)staging.ranks) {
      sl_multicast_store(staging, i, sl_multicast_sum(staging, i, type, sl_mask_if(1)), 1);
      continue;
    }
    sl_pack sum = sl_narrow(sl_peer_sum(staging, live, i, type, sl_mask_if(1), 0), type);
    SL_IMPL_NO_UNROLL for (int n = 0; n < staging.ranks; n++) {
      int peer = sl_impl_nth_peer(staging, n);
      sl_peer_store(staging, peer, i, sum, SL_U64, sl_mask_if(sl_ranks_has(live, peer)));
    }
  }
}

/* Cross-GPU barrier between the blocks that own this lane on each rank. Every thread gets the
 * channel's status. */
SL_DEVICE sl_status sl_impl_cross_gpu_barrier(const sl_sweep *sweep, sl_bool opens,
                                              sl_bool closes) {
  const sl_channel *channel = &sweep->impl.channel;
  sl_status status = SL_OK;
  sl_ptx_block_sync();
  if (sl_ptx_get_position().thread == 0) {
    /* sl_signal's fence also does what sl_next's would. */
    sl_round round = sl_impl_begin_item(sweep, opens);
    sl_signal(&round);
    sl_wait(&round);
    status = sl_impl_close(&round);
    if (closes && status == SL_OK) sl_impl_mark_lane(channel, round.impl.lane, SL_IMPL_CLOSES);
  }
  return sl_impl_block_status(&channel->impl.faults, status);
}

/* sl_all_reduce by SL_IN_SWITCH. This rank keeps the first out_count elements of the result. */
SL_DEVICE sl_status sl_impl_nvls_sum(sl_channel channel, sl_call call, const void *in, void *out,
                                     sl_u64 out_count, sl_wire wire) {
  sl_type type = call.type;
  if (!sl_impl_has_shape(&channel, wire))
    return sl_fail(channel, SL_BAD_WIRE); /* the buffers lie elsewhere */

  sl_ptx_position here = sl_ptx_get_position();
  sl_ranks live = channel.impl.faults.control->live;
  sl_bool healthy = sl_impl_first_fault(&channel.impl.faults) == SL_OK;
  sl_u64 packs = sl_packs(call.count, type);
  sl_sweep sweep =
      sl_impl_start_sweep(channel, (packs + SL_IMPL_STAGED_PACKS - 1) / SL_IMPL_STAGED_PACKS,
                          channel.impl.staging_buffers, here.block, here.blocks, wire);
  sl_sweep_agree(&sweep, call);
  /* Under C++20, nvcc 13.0 takes `index <` in a for statement for a template. */
  while (sweep.index < sweep.packs) {
    sl_u64 offset = sl_impl_slots_bytes(channel.lanes, channel.ranks, wire) +
                    sweep.impl.lane * SL_IMPL_STAGED_PACKS * SL_PACK_BYTES;
    sl_impl_staged part = {channel.impl.peers.slots, sweep.index * SL_IMPL_STAGED_PACKS,
                           SL_IMPL_STAGED_PACKS};
    if (packs - part.first < part.packs) part.packs = (sl_u32)(packs - part.first);
    part.staging.base += offset;
    if (part.staging.multicast != 0) part.staging.multicast += offset;

    sl_impl_stage_in(healthy, part, call.filter, in, call.count, type);
    SL_IMPL_NO_UNROLL for (int summed = 0; summed < 2; summed++) {
      if (summed) sl_impl_sum_shard(part, live, type);
      sl_status status =
          sl_impl_cross_gpu_barrier(&sweep, !summed && sl_impl_is_first_on_lane(&sweep),
                                    summed && sl_impl_is_last_on_lane(&sweep));
      if (status != SL_OK) return status;
    }
    sl_impl_stage_out(part, out, out_count, type);
    sl_impl_advance(&sweep, 0);
  }
  return SL_OK;
}

#endif
