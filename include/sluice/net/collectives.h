/* All-reduce and the router across nodes. Include net.h. */
#ifndef SL_NET_COLLECTIVES_H
#define SL_NET_COLLECTIVES_H

#include "../router/partial.h"
#include "hop.h"

/* A NaN that takes the place of a dropped element's sum, so that the mark costs no bytes. */
#define SL_IMPL_BAD_MARK SL_IMPL_SENTINEL

/* A block's sweep over the tiles. Tile t uses slot t % slots, which fixes its root rank, GIN link
 * and channel lanes. */
typedef struct sl_impl_net_sweep {
  sl_sweep tiles;
  sl_u64 shortest, longer; /* a tile's packs, and how many tiles have one more */

  /* Of the current tile. */
  sl_u32 width, link;
  int root;
  sl_bool has_pack; /* this thread has one, and a round for it */
  sl_u64 index;
} sl_impl_net_sweep;

/* Every root gets as many tiles, and they are as long, so that the rails carry equal shares. */
SL_DEVICE sl_impl_net_sweep sl_impl_net_sweep_over(const sl_net *net, sl_u64 packs, sl_wire wire) {
  sl_ptx_position here = sl_ptx_get_position();
  sl_u64 ranks = (sl_u64)net->channel.ranks, row = ranks * net->threads;
  sl_u64 tiles = packs < ranks ? packs : (packs + row - 1) / row * ranks;
  sl_impl_net_sweep sweep = {};
  sweep.tiles = sl_impl_start_sweep(net->channel, tiles, net->links * (sl_u32)ranks, here.block,
                                    here.blocks, wire);
  sweep.shortest = packs / (tiles + (packs == 0));
  sweep.longer = packs - sweep.shortest * tiles;
  return sweep;
}

/* Opens the current tile, and sends this thread's pack to the root. */
SL_DEVICE sl_round sl_impl_send_tile(sl_impl_net_sweep *sweep, const sl_net *net, const void *in,
                                     sl_u64 count, sl_type type, sl_wire wire) {
  sl_u32 thread = sl_ptx_get_position().thread, slot = (sl_u32)sweep->tiles.impl.lane;
  sl_u64 tile = sweep->tiles.index;
  sl_bool longer = tile < sweep->longer;
  sweep->width = (sl_u32)sweep->shortest + longer;
  sweep->link = slot / (sl_u32)net->channel.ranks;
  sweep->root = (int)(slot % (sl_u32)net->channel.ranks);
  sweep->has_pack = thread < sweep->width;
  sweep->index = tile * sweep->shortest + (longer ? tile : sweep->longer) + thread;

  sl_pack mine = sweep->has_pack ? sl_load(in, sweep->index, count, type) : sl_pack_zero();
  sl_round round = sl_impl_start(net->channel, slot * net->threads + thread, wire);
  if (sweep->has_pack) sl_send_to_root(&round, sweep->root, mine);
  return round;
}

SL_DEVICE void sl_impl_end_tile(sl_impl_net_sweep *sweep, sl_round *round) {
  if (sweep->has_pack && sl_impl_close(round) != SL_OK) sweep->tiles.status = round->status;
  sl_impl_advance(&sweep->tiles, 1);
}

SL_DEVICE sl_acc sl_impl_mark_bad(sl_acc sum, sl_mask any_bad) {
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    sl_u32 bits = sl_ptx_bits(sum.value[e]);
    bits = sl_ptx_select(bits == SL_IMPL_BAD_MARK, SL_IMPL_ESCAPED, bits);
    sum.value[e] = sl_ptx_float(sl_ptx_select(any_bad.keep[e], SL_IMPL_BAD_MARK, bits));
  }
  return sum;
}

/* Folds one node's message into the partial sum. at is this thread's first pack of it. */
SL_DEVICE void sl_impl_add_node(sl_impl_partial_sum *found, const sl_pack *at, sl_u64 width,
                                sl_bool weighs, sl_type type, sl_op op) {
  sl_acc part = sl_impl_read_wide(at, width, type);
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    found->any_bad.keep[e] |= sl_ptx_bits(part.value[e]) == SL_IMPL_BAD_MARK;
  }
  found->sum = op == SL_SUM ? sl_impl_fma(found->sum, part, type, sl_mask_if(1), 1.0f)
                            : sl_impl_combine(found->sum, part, type, op);
  if (!weighs) return;
  part = sl_impl_read_wide(at + sl_impl_wide_packs(type) * width, width, type);
  found->weight_kept = sl_impl_fma(found->weight_kept, part, type, sl_mask_if(1), 1.0f);
}

/* On the root's whole block: turns the node's partial sum into that of all nodes, or faults the
 * round. The kept weights cross only if `weighs`, and the marks only if `marks_bad`. */
SL_DEVICE void sl_impl_reduce_over_nodes(const sl_impl_net_sweep *sweep, const sl_net *net,
                                         sl_round *round, sl_impl_partial_sum *found,
                                         sl_bool weighs, sl_bool marks_bad, sl_type type,
                                         sl_op op) {
  sl_u32 thread = sl_ptx_get_position().thread, packs = sl_impl_wide_packs(type) * sweep->width;
  if (sweep->has_pack && round->status != SL_OK) { /* so that the record names the lane */
    sl_impl_record_round(round);
  }
  sl_hop hop = sl_hop_begin(*net, sweep->link, sweep->has_pack ? round->status : SL_OK);
  sl_pack *mine = (sl_pack *)sl_hop_outbox(&hop) + thread;
  if (sweep->has_pack) {
    sl_acc sum = marks_bad ? sl_impl_mark_bad(found->sum, found->any_bad) : found->sum;
    sl_impl_write_wide(mine, sweep->width, sum, type);
    if (weighs) sl_impl_write_wide(mine + packs, sweep->width, found->weight_kept, type);
  }
  sl_hop_put_rest(&hop, 0, (weighs ? 2 : 1) * packs * SL_PACK_BYTES);

  /* Adding to -0 changes no bit, so a single node gives what a channel gives. */
  found->sum = op == SL_SUM ? sl_impl_splat(sl_ptx_float(0x80000000U), 0) : sl_identity(type, op);
  found->weight_kept = sl_acc_zero();
  if (sl_hop_wait(&hop) == SL_OK && sweep->has_pack) {
    SL_IMPL_NO_UNROLL for (int node = 0; node < net->nodes; node++) {
      const sl_pack *theirs = (const sl_pack *)sl_hop_inbox(&hop, node) + thread;
      sl_impl_add_node(found, node == net->node ? mine : theirs, sweep->width, weighs, type, op);
    }
  }
  sl_status status = sl_hop_end(&hop);
  sl_require(round, status == SL_OK, status);
}

SL_DEVICE sl_status sl_impl_check_block(const sl_net *net, sl_u32 request) {
  if (sl_ptx_get_position().threads == net->threads) return SL_OK;
  return sl_impl_fail_unsupported(&net->channel, SL_IMPL_NET_BLOCK_SIZE, request);
}

SL_DEVICE sl_status sl_impl_check_filter(const sl_net *net, sl_filter filter, sl_type type,
                                         sl_op op, sl_wire wire) {
  sl_u32 request = sl_impl_request(type, op, SL_TWO_SHOT, wire);
  sl_impl_reason reason = sl_impl_check_request(request, 0);
  if ((request & SL_IMPL_OUT_OF_RANGE) == 0) {
    sl_bool chooses = !sl_impl_ranks_cover(filter.sources, sl_ranks_first(SL_MAX_RANKS));
    if (chooses && net->nodes * net->channel.ranks > SL_MAX_RANKS)
      reason = SL_IMPL_NET_TOO_MANY_RANKS;
    if (op == SL_AVG && filter.guarded) reason = SL_IMPL_NET_GUARDED_AVG;
    if (!sl_impl_is_short_float(type)) reason = SL_IMPL_NET_FLOATS_ONLY;
  }
  sl_status refusal = sl_impl_fail_unsupported(&net->channel, reason, request);
  return refusal == SL_OK ? sl_impl_check_block(net, request) : refusal;
}

SL_DEVICE sl_bool sl_impl_is_source(sl_filter filter, int rank) {
  return rank >= SL_MAX_RANKS || sl_ranks_has(filter.sources, rank);
}

/* A filter over the cluster, as one over this node's ranks. */
SL_DEVICE sl_filter sl_impl_node_filter(const sl_net *net, sl_filter filter) {
  int first = net->node * net->channel.ranks;
  sl_filter local = filter;
  if (filter.weights != 0) local.weights += first;
  if (sl_impl_ranks_cover(filter.sources, sl_ranks_first(SL_MAX_RANKS))) return local;
  local.sources = sl_ranks_first(0);
  SL_IMPL_NO_UNROLL for (int rank = 0; rank < net->channel.ranks; rank++) {
    local.sources =
        sl_ranks_with(local.sources, sl_impl_is_source(filter, first + rank) ? rank : -1);
  }
  return local;
}

/* The divisor of an average, which with no limit every rank can work out for itself. */
SL_DEVICE sl_acc sl_impl_total_weight(const sl_net *net, sl_filter filter) {
  float total = 0;
  SL_IMPL_NO_UNROLL for (int rank = 0; rank < net->nodes * net->channel.ranks; rank++) {
    total = sl_ptx_add_if(sl_impl_is_source(filter, rank), sl_impl_own_weight(filter, rank), total);
  }
  return sl_impl_splat(total, 0);
}

/* sl_all_reduce over every rank of every node, for f32, f16 and bf16. The filter's sources and
 * weights go by rank in the cluster, and SL_AVG takes no limit. in may be out, and a pack whose
 * round has a fault is not written.
 * Constant: type, op, wire. */
SL_DEVICE sl_status sl_net_all_reduce(sl_net net, sl_filter filter, const void *in, void *out,
                                      sl_u64 count, sl_type type, sl_op op, sl_wire wire) {
  sl_status refusal = sl_impl_check_filter(&net, filter, type, op, wire);
  if (refusal != SL_OK) return refusal;

  sl_filter local = sl_impl_node_filter(&net, filter);
  sl_acc divisor = op == SL_AVG ? sl_impl_total_weight(&net, filter) : sl_acc_zero();
  sl_op fold = op == SL_AVG ? SL_SUM : op;
  sl_impl_net_sweep sweep = sl_impl_net_sweep_over(&net, sl_packs(count, type), wire);
  while (sweep.tiles.index < sweep.tiles.packs) {
    sl_round round = sl_impl_send_tile(&sweep, &net, in, count, type, wire);
    sl_impl_partial_sum found = sl_impl_empty_sum();
    if (sweep.has_pack) found.sum = sl_receive_reduce(&round, local, type, fold);
    if (sweep.root == net.channel.rank)
      sl_impl_reduce_over_nodes(&sweep, &net, &round, &found, 0, 0, type, fold);
    if (sweep.has_pack) {
      if (op == SL_AVG) found.sum = sl_mean(found.sum, divisor, type);
      sl_pack result = sl_relay(&round, sl_narrow(found.sum, type));
      if (round.status == SL_OK) sl_store(out, sweep.index, count, type, result);
    }
    sl_impl_end_tile(&sweep, &round);
  }
  return sweep.tiles.status;
}

/* sl_share_telemetry across nodes. The last block to finish swaps counts along the rail on link 0,
 * and then a thread for each node passes that node's on to this one's ranks. */
SL_DEVICE sl_status sl_impl_share_with_nodes(const sl_net *net, sl_telemetry *telemetry,
                                             sl_wire wire) {
  sl_u32 unused = 0, thread = sl_ptx_get_position().thread;
  sl_ptx_fence_acq_rel_gpu(); /* as in sl_next, for the threads that had the first lanes */
  if (!sl_ptx_block_any(sl_impl_last_in_grid(&net->channel, 0, &unused))) return SL_OK;

  sl_hop hop = sl_hop_begin(*net, 0, SL_OK);
  void *mine = sl_hop_outbox(&hop);
  if (thread == 0) sl_ptx_st_weak_pack(mine, sl_impl_take_counts(&net->channel));
  sl_hop_put_rest(&hop, 0, SL_PACK_BYTES);
  sl_status status = sl_hop_wait(&hop);
  SL_IMPL_NO_UNROLL for (int node = (int)thread; node < net->nodes; node += (int)net->threads) {
    sl_pack counts = sl_ptx_ld_weak_pack(node == net->node ? mine : sl_hop_inbox(&hop, node));
    sl_round round = sl_impl_start(net->channel, thread, wire);
    sl_require(&round, status == SL_OK, status);
    status = sl_impl_add_counts(&round, counts, telemetry, node * net->channel.ranks);
    if (node + (int)net->threads < net->nodes) sl_ptx_fence_acq_rel_gpu(); /* as in sl_next */
  }
  sl_hop_end(&hop);
  return status;
}

/* sl_route over every rank of every node, of which there are at most SL_MAX_RANKS. Weights and
 * telemetry go by rank in the cluster, and all ranks have telemetry or none has. For SL_DROP_RANK
 * and SL_DROP_ALL, call sl_route_scan on net.channel in a kernel before. in may be out, and a pack
 * whose round has a fault becomes zero.
 * Constant: type, wire. */
SL_DEVICE sl_status sl_net_route(sl_net net, sl_router router, const void *in, void *out,
                                 sl_u64 count, sl_type type, sl_wire wire) {
  sl_status status = sl_impl_check_nodes(&net.channel, router, (sl_u64)net.nodes, type, wire);
  if (status == SL_OK) status = sl_impl_check_block(&net, sl_impl_routing(type, SL_TWO_SHOT, wire));
  if (status != SL_OK) return status;

  sl_u64 values = count * (sl_u64)(net.nodes * net.channel.ranks);
  sl_impl_net_sweep sweep = sl_impl_net_sweep_over(&net, sl_packs(count, type), wire);
  while (sweep.tiles.index < sweep.tiles.packs) {
    sl_round round = sl_impl_send_tile(&sweep, &net, in, count, type, wire);
    sl_mask inside = sl_inside(sweep.index, count, type);
    sl_pack result = sl_pack_zero();
    round.impl.drained = 1;
    if (sweep.root == net.channel.rank) {
      sl_impl_partial_sum found = sl_impl_empty_sum();
      if (sweep.has_pack) found = sl_impl_accumulate_node(&round, router, net.node, inside, type);
      sl_impl_reduce_over_nodes(&sweep, &net, &round, &found, router.mean,
                                sl_impl_drops_on_all_nodes(router), type, SL_SUM);
      result = sl_impl_finalize_nodes(&found, router, net.channel.ranks, type);
      if (router.telemetry != 0)
        sl_impl_add_to_counter(&net.channel.impl.faults.control->counts[0], (sl_u64)found.dropped);
    }
    if (sweep.has_pack) {
      result = sl_relay(&round, result);
      result = sl_impl_count_result(&round, router, result, inside, sweep.index == 0 ? values : 0,
                                    1, type);
      sl_store(out, sweep.index, count, type, result);
    }
    sl_impl_end_tile(&sweep, &round);
  }
  if (router.telemetry != 0) status = sl_impl_share_with_nodes(&net, router.telemetry, wire);
  return sweep.tiles.status == SL_OK ? status : sweep.tiles.status;
}

#endif
