/* All-reduce and the router across nodes. Include net.h.
 *
 * A tile is a round inside each node, with one hop along a rail before the round ends. In two-shot
 * the tile's root makes the hop and relays the result. A small all-reduce is one tile in one-shot:
 * every rank sums its node and makes the hop on its own rail, so nothing is relayed.
 *
 * Invariant: a root adds its node's ranks in order and then the nodes in order, so the way changes
 * no bit. The count decides it, so the ranks of a rail make the same hops on each link. */
#ifndef SL_NET_COLLECTIVES_H
#define SL_NET_COLLECTIVES_H

#include "../router/partial.h"
#include "agree.h"

/* A NaN that takes the place of a dropped element's sum, so that the mark costs no bytes. */
#define SL_IMPL_BAD_MARK SL_IMPL_SENTINEL

/* In one-shot a rank puts the whole message, and not its shard, to every other node. This bounds
 * the sums in all those puts. */
#define SL_IMPL_NET_ONE_SHOT_BYTES 65536

/* A block's sweep over the tiles. Tile t uses slot t % slots, which fixes its root rank, GIN link
 * and channel lanes. */
typedef struct sl_impl_net_sweep {
  sl_sweep tiles;
  sl_u64 shortest, longer; /* a tile's packs, and how many tiles have one more */
  sl_impl_arguments arguments;
  sl_bool one_shot; /* compile-time: there is one tile, and every rank is its root */

  /* Of the current tile. */
  sl_u32 width, link;
  sl_u32 epoch; /* the link's, on a root */
  int root;
  sl_bool has_pack; /* this thread has one, and a round for it */
  sl_u64 index;
} sl_impl_net_sweep;

/* An empty message has one pack, for its header. */
SL_DEVICE sl_u64 sl_impl_net_packs(const sl_net *net, sl_call call) {
  sl_u64 packs = sl_packs(call.count, call.type);
  return packs + (packs == 0 && net->channel.impl.unchecked == 0);
}

SL_DEVICE sl_bool sl_impl_fits_one_shot(const sl_net *net, sl_call call) {
  sl_u64 packs = sl_impl_net_packs(net, call);
  sl_u32 sums = (sl_u32)packs * (sl_u32)(net->nodes - 1) * sl_impl_wide_packs(call.type);
  return packs != 0 && packs <= net->threads && sums <= SL_IMPL_NET_ONE_SHOT_BYTES / SL_PACK_BYTES;
}

/* One-shot has the same algorithm in them, so that a mismatch names the count. */
SL_DEVICE sl_impl_arguments sl_impl_net_arguments(const sl_net *net, sl_call call) {
  call.algorithm = SL_TWO_SHOT;
  return sl_impl_arguments_of(call, net->channel.impl.tag, net->nodes * net->channel.ranks);
}

/* Every root gets as many tiles, and they are as long, so that the rails carry equal shares. */
SL_DEVICE sl_impl_net_sweep sl_impl_net_sweep_over(const sl_net *net, sl_call call, sl_wire wire) {
  sl_u64 packs = sl_impl_net_packs(net, call);
  sl_ptx_position here = sl_ptx_get_position();
  sl_u64 ranks = (sl_u64)net->channel.ranks, row = ranks * net->threads;
  sl_u64 tiles = (packs + row - 1) / row * ranks;
  if (tiles > packs) tiles = packs;
  sl_impl_net_sweep sweep = {};
  sweep.tiles = sl_impl_start_sweep(net->channel, tiles, net->links * (sl_u32)ranks, here.block,
                                    here.blocks, wire);
  sweep.shortest = packs / (tiles + (packs == 0));
  sweep.longer = packs - sweep.shortest * tiles;
  sweep.arguments = sl_impl_net_arguments(net, call);
  return sweep;
}

/* The sweep of the one block that takes a message in one-shot. */
SL_DEVICE sl_impl_net_sweep sl_impl_net_one_shot(const sl_net *net, sl_call call, sl_wire wire) {
  sl_impl_net_sweep sweep = {};
  sweep.tiles = sl_impl_start_sweep(net->channel, 1, 1, 0, 1, wire);
  sweep.shortest = sl_impl_net_packs(net, call);
  sweep.arguments = sl_impl_net_arguments(net, call);
  sweep.one_shot = 1;
  return sweep;
}

/* Opens the current tile, and sends this thread's pack to the root. The link's epoch and the
 * channel's fault share the input's round trip. */
SL_DEVICE sl_round sl_impl_send_tile(sl_impl_net_sweep *sweep, const sl_net *net, const void *in,
                                     sl_u64 count, sl_type type, sl_wire wire) {
  sl_u32 thread = sl_ptx_get_position().thread, slot = (sl_u32)sweep->tiles.impl.lane;
  sl_u64 tile = sweep->tiles.index;
  sl_bool longer = tile < sweep->longer;
  sweep->width = (sl_u32)sweep->shortest + longer;
  sweep->link = slot / (sl_u32)net->channel.ranks;
  sweep->root = sweep->one_shot ? net->channel.rank : (int)(slot % (sl_u32)net->channel.ranks);
  sweep->has_pack = thread < sweep->width;
  sweep->index = tile * sweep->shortest + (longer ? tile : sweep->longer) + thread;

  sl_pack mine = sweep->has_pack ? sl_load(in, sweep->index, count, type) : sl_pack_zero();
  sweep->epoch = sl_impl_link_epoch_if(sweep->root == net->channel.rank, net, sweep->link);
  sl_round round = sl_impl_start(net->channel, slot * net->threads + thread, wire);
  sl_bool compares = net->channel.impl.unchecked == 0 && sl_impl_is_first_on_lane(&sweep->tiles);
  sl_impl_open_header(&round, compares && sweep->has_pack, sweep->arguments, (sl_u32)sweep->index,
                      slot + 1 == sl_impl_pass_lanes(&sweep->tiles) && thread + 1 == sweep->width);
  round.impl.across_nodes = 1;
  sl_impl_record_misuse(&round);
  if (!sweep->has_pack) return round;
  if (sweep->one_shot) {
    sl_broadcast(&round, mine);
  } else {
    sl_send_to_root(&round, sweep->root, mine);
  }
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

/* Writes this node's values for its put, and to its own inbox, which no put reaches. `at` is this
 * thread's first pack of them in a put. */
SL_DEVICE void sl_impl_write_node(const sl_hop *hop, sl_u32 at, sl_u32 width, sl_acc values,
                                  sl_type type) {
  sl_impl_write_wide((sl_pack *)sl_hop_outbox(hop) + at, width, values, type);
  sl_impl_write_wide((sl_pack *)sl_hop_inbox(hop, hop->impl.net.node) + at, width, values, type);
}

/* op over those of all nodes in node order, with the loads of a batch in flight together. Elements
 * that have the mark are added to *bad. */
SL_DEVICE sl_acc sl_impl_fold_nodes(const sl_impl_net_sweep *sweep, const sl_hop *hop, sl_u32 at,
                                    sl_mask *bad, sl_type type, sl_op op) {
  const sl_net *net = &hop->impl.net;
  /* In a loop over tiles, more than SL_BATCH packs would take a sum past 128 registers. */
  int batch = sweep->one_shot || type == SL_F32 ? SL_BATCH : SL_BATCH / 2;
  const sl_pack *from = (const sl_pack *)sl_hop_inbox(hop, 0) + at;
  /* Adding to -0 changes no bit, so a single node gives what a channel gives. */
  sl_acc all = op == SL_SUM ? sl_impl_splat(sl_ptx_float(0x80000000U), 0) : sl_identity(type, op);
  SL_IMPL_NO_UNROLL for (int left = net->nodes; left > 0; left -= batch) {
    sl_pack low[SL_BATCH], high[SL_BATCH];
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      if (k >= batch) break;
      low[k] = sl_ptx_ld_weak_pack_if(k < left, from);
      high[k] =
          type == SL_F32 ? sl_pack_zero() : sl_ptx_ld_weak_pack_if(k < left, from + sweep->width);
      from += net->inbox_bytes / SL_PACK_BYTES;
    }
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      if (k >= batch || k >= left) break; /* with a mask, ptxas puts adds between the loads */
      sl_acc part = all;
      SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
        sl_u32 bits = e < 4 ? low[k].word[e % 4] : high[k].word[e % 4];
        bad->keep[e] |= bits == SL_IMPL_BAD_MARK;
        part.value[e] = sl_ptx_float(bits);
      }
      all = op == SL_SUM ? sl_impl_fma(all, part, type, sl_mask_if(1), 1.0f)
                         : sl_impl_combine(all, part, type, op);
    }
  }
  return all;
}

/* Puts the outbox to every other node. A leader does so even if its node's ranks differ. */
SL_DEVICE void sl_impl_put_tile(sl_hop *hop, const sl_round *round, sl_bool leads, sl_u32 bytes) {
  sl_u32 thread = sl_ptx_get_position().thread;
  __builtin_assume(bytes != 0); /* which leaves out NCCL's code for a bare signal */
  sl_impl_prepare_put(hop, 0, bytes, SL_IMPL_NO_FAULT);
  sl_bool differs =
      leads && hop->status == SL_MISMATCH && sl_ptx_block_any(thread == 0 && round->impl.active);
  if (differs) {
    hop->status = SL_OK; /* for this one put */
    if (thread == 0) sl_impl_write_prefix(hop, round, 1, 1);
    sl_impl_prepare_put(hop, 0, bytes, SL_IMPL_NO_FAULT);
  }
  sl_impl_put_rest(hop, 0, bytes);
  if (differs) hop->status = SL_MISMATCH;
}

/* On the root's whole block: turns the node's partial sum into that of all nodes, or faults the
 * round. The kept weights cross only if `weighs`, and the marks only if `marks_bad`. */
SL_DEVICE void sl_impl_reduce_over_nodes(const sl_impl_net_sweep *sweep, const sl_net *net,
                                         sl_round *round, sl_impl_partial_sum *found,
                                         sl_bool weighs, sl_bool marks_bad, sl_type type,
                                         sl_op op) {
  sl_u32 thread = sl_ptx_get_position().thread, packs = sl_impl_wide_packs(type) * sweep->width;
  sl_bool compares = net->channel.impl.unchecked == 0;
  sl_bool leads = compares && sweep->tiles.index == 0 && net->channel.rank == 0;
  sl_u32 prefix = leads ? SL_IMPL_LEAD_PREFIX_PACKS : compares, at = prefix + thread;
  sl_hop hop = sl_impl_open_hop(net, sweep->link, sweep->epoch, round->status);
  hop.impl.takes_notice = 1;
  if (sweep->has_pack) {
    sl_acc sum = marks_bad ? sl_impl_mark_bad(found->sum, found->any_bad) : found->sum;
    sl_impl_write_node(&hop, at, sweep->width, sum, type);
    if (weighs) sl_impl_write_node(&hop, at + packs, sweep->width, found->weight_kept, type);
  }
  if (compares && thread == 0) sl_impl_write_prefix(&hop, round, leads, 0);
  sl_impl_put_tile(&hop, round, leads, (prefix + (weighs ? 2 : 1) * packs) * SL_PACK_BYTES);

  found->sum = found->weight_kept = sl_acc_zero();
  sl_bool differs = 0;
  if (sl_hop_wait(&hop) == SL_OK) {
    /* A thread compares for a node, whose signatures it loads beside the sums. */
    sl_u64 signatures = sl_impl_signatures_from(&hop, (int)thread);
    if (sweep->has_pack) {
      sl_mask unused = sl_mask_if(0);
      found->sum = sl_impl_fold_nodes(sweep, &hop, at, &found->any_bad, type, op);
      if (weighs)
        found->weight_kept = sl_impl_fold_nodes(sweep, &hop, at + packs, &unused, type, SL_SUM);
    }
    differs = compares && (sl_impl_node_differs(&hop, round, (int)thread, signatures) ||
                           sl_impl_last_differing_node(&hop, round, (int)(thread + net->threads),
                                                       (int)net->threads) != SL_NOBODY);
  }
  sl_impl_close_hop(&hop);
  if (sl_ptx_block_any(differs)) sl_impl_fail_on_differing_node(&hop, round, leads);
  sl_impl_take_status(round, hop.status);
}

SL_DEVICE sl_status sl_impl_check_block(const sl_net *net, sl_u32 request) {
  if (sl_ptx_get_position().threads == net->threads) return SL_OK;
  return sl_impl_fail_unsupported(&net->channel, SL_IMPL_NET_BLOCK_SIZE, request);
}

SL_DEVICE sl_status sl_impl_check_filter(const sl_net *net, sl_filter filter, sl_type type,
                                         sl_op op, sl_wire wire) {
  sl_u32 request = sl_impl_request(type, op, SL_TWO_SHOT, wire) | sl_impl_filter_flags(filter);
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

/* The current tile of sl_net_all_reduce. */
SL_DEVICE void sl_impl_all_reduce_tile(sl_impl_net_sweep *sweep, const sl_net *net, sl_call call,
                                       sl_filter local, sl_acc divisor, const void *in, void *out,
                                       sl_wire wire) {
  sl_type type = call.type;
  sl_op fold = call.op == SL_AVG ? SL_SUM : call.op;
  sl_round round = sl_impl_send_tile(sweep, net, in, call.count, type, wire);
  sl_impl_partial_sum found = sl_impl_empty_sum();
  if (sweep->has_pack) found.sum = sl_receive_reduce(&round, local, type, fold);
  if (sweep->root == net->channel.rank)
    sl_impl_reduce_over_nodes(sweep, net, &round, &found, 0, 0, type, fold);
  if (sweep->has_pack) {
    if (call.op == SL_AVG) found.sum = sl_mean(found.sum, divisor, type);
    sl_pack result = sl_relay(&round, sl_narrow(found.sum, type));
    if (round.status == SL_OK) sl_store(out, sweep->index, call.count, type, result);
  }
  sl_impl_end_tile(sweep, &round);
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
  sl_call call = sl_describe("net all-reduce", count, type, filter);
  call.op = op;
  if (sl_impl_fits_one_shot(&net, call)) {
    sl_impl_net_sweep only = sl_impl_net_one_shot(&net, call, wire);
    if (sl_ptx_get_position().block == 0)
      sl_impl_all_reduce_tile(&only, &net, call, local, divisor, in, out, wire);
    return only.tiles.status;
  }
  sl_impl_net_sweep sweep = sl_impl_net_sweep_over(&net, call, wire);
  while (sweep.tiles.index < sweep.tiles.packs)
    sl_impl_all_reduce_tile(&sweep, &net, call, local, divisor, in, out, wire);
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
    sl_impl_take_status(&round, status);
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
  sl_status status =
      sl_impl_check_nodes(&net.channel, router, count, (sl_u64)net.nodes, type, wire);
  if (status != SL_OK) return status;
  status = sl_impl_check_block(&net, sl_impl_routing(type, SL_TWO_SHOT, wire));
  if (status != SL_OK) return sl_impl_count_refusal(status, router, count);

  sl_u64 values = count * (sl_u64)(net.nodes * net.channel.ranks);
  sl_impl_net_sweep sweep = sl_impl_net_sweep_over(
      &net, sl_describe_route("net router", count, type, router, SL_TWO_SHOT), wire);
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
