/* The router's two halves around the host's all-reduce. Include shards.h. */
#ifndef SL_ROUTER_SHARDS_H
#define SL_ROUTER_SHARDS_H

#include "partial.h"
#include "scan.h"

/* Where a pack of the buffer lies: its root, and in that rank's shard, counted in packs. */
typedef struct sl_impl_shard_index {
  int root;
  sl_u64 sum_at, weight_at, marks_at, step;
} sl_impl_shard_index;

SL_DEVICE sl_impl_shard_index sl_impl_shard_index_of(sl_router router, sl_u64 index, sl_u64 count,
                                                     sl_type type, int ranks) {
  sl_u64 tile = index / SL_IMPL_GROUP_LANES;
  sl_impl_shard_index place;
  place.root = (int)(tile % (sl_u64)ranks);
  place.step = sl_impl_shard_packs(count, type, ranks);
  place.sum_at = 1 + tile / (sl_u64)ranks * SL_IMPL_GROUP_LANES + index % SL_IMPL_GROUP_LANES;
  place.weight_at = place.sum_at + sl_impl_wide_packs(type) * place.step;
  place.marks_at = place.weight_at + (router.mean ? sl_impl_wide_packs(type) * place.step : 0);
  return place;
}

/* Checks the node's input, and leaves this rank's part of the node's sums in shard. It has one
 * block-wide barrier.
 * Constant: type, wire. */
SL_DEVICE sl_status sl_route_to_shard(sl_channel channel, sl_router router, int node,
                                      const void *in, float *shard, sl_u64 count, sl_type type,
                                      sl_wire wire) {
  sl_pack *packs = (sl_pack *)shard;
  sl_telemetry *telemetry = router.telemetry;
  sl_status refusal = sl_impl_check_nodes(&channel, router, count, (sl_u32)node + 1ULL, type, wire);
  sl_sweep sweep = sl_sweep_over(channel, refusal == SL_OK ? sl_packs(count, type) : 0, wire);
  if (refusal == SL_OK)
    sl_sweep_agree(&sweep, sl_describe_route("route to shard", count, type, router, SL_ONE_SHOT));
  while (sweep.index < sweep.packs) {
    sl_pack mine = sl_load(in, sweep.index, count, type);
    sl_mask inside = sl_inside(sweep.index, count, type);
    sl_impl_shard_index place =
        sl_impl_shard_index_of(router, sweep.index, count, type, channel.ranks);
    sl_round round = sl_sweep_begin(&sweep);
    sl_send_to_root(&round, place.root, mine);
    round.impl.drained = count != 0;
    if (round.collects && count != 0) {
      sl_impl_partial_sum found = sl_impl_accumulate_node(&round, router, node, inside, type);
      sl_acc marks = sl_mask_tally(sl_acc_zero(), type, found.any_bad, 1.0f);
      sl_impl_write_wide(packs + place.sum_at, place.step, found.sum, type);
      if (router.mean)
        sl_impl_write_wide(packs + place.weight_at, place.step, found.weight_kept, type);
      if (sl_impl_drops_on_all_nodes(router))
        sl_impl_write_wide(packs + place.marks_at, place.step, marks, type);
      if (telemetry != 0) sl_impl_add_to_counter(&telemetry->dropped, (sl_u64)found.dropped);
    }
    if (telemetry != 0) {
      sl_impl_add_to_counter(&telemetry->values, sweep.index == 0 ? count : 0);
      sl_impl_add_to_counter(&telemetry->bad_per_rank[node * channel.ranks + channel.rank],
                             sl_impl_count_bad(mine, router, inside, type));
    }
    sl_sweep_end(&sweep, &round);
  }

  /* The all-reduce runs whatever happened here, so it must tell the other nodes of a fault. */
  sl_status status = refusal == SL_OK ? sweep.status : refusal;
  sl_u32 faulted = 0;
  if (sl_impl_last_in_grid(&channel, status != SL_OK, &faulted)) {
    sl_pack faults = {{sl_ptx_bits(1.0f), sl_ptx_bits((float)node), 0, 0}};
    sl_ptx_st_weak_pack(packs, faulted != 0 ? faults : sl_pack_zero());
  }
  return status;
}

/* SL_TIMEOUT if some node's part of a shard is incomplete. A single such node is named. */
SL_DEVICE sl_status sl_impl_check_shard(const sl_channel *channel, const sl_pack *shard) {
  sl_acc faults = sl_widen(sl_ptx_ld_weak_pack(shard), SL_F32);
  sl_u64 nodes = sl_ptx_truncate(faults.value[0]), node = sl_ptx_truncate(faults.value[1]);
  if (nodes == 1 && node < SL_MAX_NODES)
    sl_impl_record_missing_node(&channel->impl.faults, (int)node);
  return nodes == 0 ? SL_OK : SL_TIMEOUT;
}

/* Turns the shards, once they are summed over the nodes, into the router's output on every rank of
 * this node. A pack whose round has a fault becomes zero.
 * Constant: type, wire. */
SL_DEVICE sl_status sl_route_from_shard(sl_channel channel, sl_router router, int node,
                                        const float *shard, void *out, sl_u64 count, sl_type type,
                                        sl_wire wire) {
  const sl_pack *packs = (const sl_pack *)shard;
  sl_telemetry *telemetry = router.telemetry;
  sl_status status = sl_impl_check_nodes(&channel, router, count, (sl_u32)node + 1ULL, type, wire);
  if (status != SL_OK) return status;

  status = sl_impl_check_shard(&channel, packs);
  sl_sweep sweep = sl_sweep_over(channel, sl_packs(count, type), wire);
  sl_sweep_agree(&sweep, sl_describe_route("route from shard", count, type, router, SL_ONE_SHOT));
  while (sweep.index < sweep.packs) {
    sl_impl_shard_index place =
        sl_impl_shard_index_of(router, sweep.index, count, type, channel.ranks);
    sl_round round = sl_sweep_begin(&sweep);
    sl_require(&round, status == SL_OK, status);
    sl_send_to_root(&round, place.root, sl_pack_zero());
    sl_pack result = sl_pack_zero();
    if (round.collects && round.status == SL_OK && count != 0) {
      sl_impl_partial_sum found = sl_impl_empty_sum();
      found.sum = sl_impl_read_wide(packs + place.sum_at, place.step, type);
      if (router.mean)
        found.weight_kept = sl_impl_read_wide(packs + place.weight_at, place.step, type);
      if (sl_impl_drops_on_all_nodes(router)) {
        sl_acc marks = sl_impl_read_wide(packs + place.marks_at, place.step, type);
        SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
          found.any_bad.keep[e] = sl_ptx_bits(marks.value[e]) != 0;
        }
      }
      result = sl_impl_finalize_nodes(&found, router, channel.ranks, type);
      sl_mask finite = sl_finite(result, type);
      result = sl_select(result, sl_pack_zero(), type, finite);
      if (telemetry != 0) {
        sl_impl_add_to_counter(&telemetry->dropped, (sl_u64)found.dropped);
        sl_impl_add_to_counter(&telemetry->overflowed,
                               node == 0 ? (sl_u64)sl_count(sl_not(finite), type) : 0);
      }
    }
    sl_store(out, sweep.index, count, type, sl_relay(&round, result));
    if (telemetry != 0 && round.status != SL_OK) {
      sl_impl_add_to_counter(
          &telemetry->faulted,
          (sl_u64)sl_count(sl_inside(sweep.index, count, type), type) + (count == 0));
    }
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

#endif
