/* All-reduce and the router across nodes. Include net.h. */
#ifndef SL_NET_COLLECTIVES_H
#define SL_NET_COLLECTIVES_H

#include "../router/partial.h"
#include "hop.h"

/* A NaN that takes the place of a spoiled element's sum, so that the mark costs no bytes. */
#define SL_IMPL_SPOILED SL_IMPL_SENTINEL

/* A block's walk over the tiles. Tile t takes berth t % berths: a root, a link and net.threads
 * lanes. As in a sweep, every block takes its berths in rising order. */
typedef struct sl_impl_walk {
  sl_u64 tile, tiles;
  sl_u64 shortest, longer; /* a tile's packs, and how many tiles have one more */
  sl_u64 berth;
  sl_status status;

  /* Of the current tile. */
  sl_u32 width;
  int root;
  sl_bool has_pack; /* this thread has one, and a round for it */
  sl_u64 index;
} sl_impl_walk;

SL_DEVICE sl_u32 sl_impl_berths(const sl_net *net) {
  return net->links * (sl_u32)net->channel.ranks;
}

SL_DEVICE void sl_impl_take_berth(sl_impl_walk *walk, const sl_net *net, sl_u64 berth) {
  walk->berth = berth;
  walk->tile = berth < sl_impl_berths(net) ? berth : walk->tiles;
}

/* Every root gets as many tiles, and they are as long, so that the rails carry equal shares. */
SL_DEVICE sl_impl_walk sl_impl_walk_over(const sl_net *net, sl_u64 packs) {
  sl_u64 ranks = (sl_u64)net->channel.ranks, row = ranks * net->threads;
  sl_impl_walk walk = {};
  walk.tiles = packs < ranks ? packs : (packs + row - 1) / row * ranks;
  walk.shortest = packs / (walk.tiles + (packs == 0));
  walk.longer = packs - walk.shortest * walk.tiles;
  sl_impl_take_berth(&walk, net, sl_ptx_here().block);
  return walk;
}

/* Opens the current tile, and sends this thread's pack to the root. */
SL_DEVICE sl_round sl_impl_send_tile(sl_impl_walk *walk, const sl_net *net, const void *in,
                                     sl_u64 count, sl_type type, sl_wire wire) {
  sl_u32 thread = sl_ptx_here().thread;
  sl_bool longer = walk->tile < walk->longer;
  walk->width = (sl_u32)walk->shortest + longer;
  walk->root = (int)((sl_u32)walk->berth % (sl_u32)net->channel.ranks);
  walk->has_pack = thread < walk->width;
  walk->index = walk->tile * walk->shortest + (longer ? walk->tile : walk->longer) + thread;

  sl_pack mine = walk->has_pack ? sl_load(in, walk->index, count, type) : sl_pack_zero();
  sl_round round = sl_impl_start(net->channel, (sl_u32)walk->berth * net->threads + thread, wire);
  if (walk->has_pack) sl_send_to_root(&round, walk->root, mine);
  return round;
}

SL_DEVICE void sl_impl_end_tile(sl_impl_walk *walk, const sl_net *net, sl_round *round) {
  if (walk->has_pack && sl_impl_close(round) != SL_OK) walk->status = round->status;
  walk->tile += sl_impl_berths(net);
  if (walk->tile >= walk->tiles) {
    sl_impl_take_berth(walk, net, walk->berth + sl_ptx_here().blocks);
  } else if (!sl_impl_tagged(round->impl.wire)) {
    sl_ptx_fence_gpu(); /* as in sl_next */
  }
}

SL_DEVICE sl_acc sl_impl_mark_spoiled(sl_acc sum, sl_mask spoiled) {
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    sl_u32 bits = sl_ptx_bits(sum.value[e]);
    bits = sl_ptx_select(bits == SL_IMPL_SPOILED, SL_IMPL_ESCAPED, bits);
    sum.value[e] = sl_ptx_float(sl_ptx_select(spoiled.keep[e], SL_IMPL_SPOILED, bits));
  }
  return sum;
}

/* Folds one node's message into the findings. at is this thread's first pack of it. */
SL_DEVICE void sl_impl_add_node(sl_impl_findings *found, const sl_pack *at, sl_u64 width,
                                sl_bool weighs, sl_type type, sl_op op) {
  sl_acc part = sl_impl_read_wide(at, width, type);
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    found->spoiled.keep[e] |= sl_ptx_bits(part.value[e]) == SL_IMPL_SPOILED;
  }
  found->sum = op == SL_SUM ? sl_impl_fma(found->sum, part, type, sl_mask_if(1), 1.0f)
                            : sl_impl_combine(found->sum, part, type, op);
  if (!weighs) return;
  part = sl_impl_read_wide(at + sl_impl_wide_packs(type) * width, width, type);
  found->weight_kept = sl_impl_fma(found->weight_kept, part, type, sl_mask_if(1), 1.0f);
}

/* On the root's whole block: turns the node's findings into those of all nodes, or faults the
 * round. The kept weights cross only if `weighs`, and the marks only if `spoils`. */
SL_DEVICE void sl_impl_cross(const sl_impl_walk *walk, const sl_net *net, sl_round *round,
                             sl_impl_findings *found, sl_bool weighs, sl_bool spoils, sl_type type,
                             sl_op op) {
  sl_u32 thread = sl_ptx_here().thread, packs = sl_impl_wide_packs(type) * walk->width;
  if (walk->has_pack && round->status != SL_OK) { /* so that the record names the lane */
    sl_impl_record_fault(&net->channel, round->status, round->impl.lane, round->impl.epoch);
  }
  sl_hop hop = sl_hop_begin(*net, (sl_u32)walk->berth / (sl_u32)net->channel.ranks,
                            walk->has_pack ? round->status : SL_OK);
  sl_pack *mine = (sl_pack *)sl_hop_outbox(&hop) + thread;
  if (walk->has_pack) {
    sl_acc sum = spoils ? sl_impl_mark_spoiled(found->sum, found->spoiled) : found->sum;
    sl_impl_write_wide(mine, walk->width, sum, type);
    if (weighs) sl_impl_write_wide(mine + packs, walk->width, found->weight_kept, type);
  }
  sl_hop_put_rest(&hop, 0, (weighs ? 2 : 1) * packs * SL_PACK_BYTES);

  /* Adding to -0 changes no bit, so a single node gives what a channel gives. */
  found->sum = op == SL_SUM ? sl_impl_splat(sl_ptx_float(0x80000000U), 0) : sl_identity(type, op);
  found->weight_kept = sl_acc_zero();
  if (sl_hop_wait(&hop) == SL_OK && walk->has_pack) {
    SL_IMPL_NO_UNROLL for (int node = 0; node < net->nodes; node++) {
      const sl_pack *theirs = (const sl_pack *)sl_hop_inbox(&hop, node) + thread;
      sl_impl_add_node(found, node == net->node ? mine : theirs, walk->width, weighs, type, op);
    }
  }
  sl_status status = sl_hop_end(&hop);
  sl_impl_require(round, status == SL_OK, status);
}

SL_DEVICE sl_status sl_impl_admit_block(const sl_net *net, sl_u32 request) {
  if (sl_ptx_here().threads == net->threads) return SL_OK;
  return sl_impl_refuse(&net->channel, SL_IMPL_NET_BLOCK_SIZE, request);
}

SL_DEVICE sl_status sl_impl_admit_filter(const sl_net *net, sl_filter filter, sl_type type,
                                         sl_op op, sl_wire wire) {
  sl_u32 request = sl_impl_request(type, op, SL_TWO_SHOT, wire);
  sl_impl_objection objection = sl_impl_object(request, 0);
  if ((request & SL_IMPL_OUT_OF_RANGE) == 0) {
    sl_bool chooses = !sl_impl_ranks_cover(filter.sources, sl_ranks_first(SL_MAX_RANKS));
    if (chooses && net->nodes * net->channel.ranks > SL_MAX_RANKS)
      objection = SL_IMPL_NET_TOO_MANY_RANKS;
    if (op == SL_AVG && filter.guarded) objection = SL_IMPL_NET_GUARDED_AVG;
    if (!sl_impl_is_short_float(type)) objection = SL_IMPL_NET_FLOATS_ONLY;
  }
  sl_status refusal = sl_impl_refuse(&net->channel, objection, request);
  return refusal == SL_OK ? sl_impl_admit_block(net, request) : refusal;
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
 * weights go by rank in the cluster. in may be out, and a pack whose round has a fault is not
 * written.
 * Constant: type, op, wire. */
SL_DEVICE sl_status sl_net_all_reduce(sl_net net, sl_filter filter, const void *in, void *out,
                                      sl_u64 count, sl_type type, sl_op op, sl_wire wire) {
  sl_status refusal = sl_impl_admit_filter(&net, filter, type, op, wire);
  if (refusal != SL_OK) return refusal;

  sl_filter local = sl_impl_node_filter(&net, filter);
  sl_acc divisor = op == SL_AVG ? sl_impl_total_weight(&net, filter) : sl_acc_zero();
  sl_op fold = op == SL_AVG ? SL_SUM : op;
  sl_impl_walk walk = sl_impl_walk_over(&net, sl_packs(count, type));
  while (walk.tile < walk.tiles) {
    sl_round round = sl_impl_send_tile(&walk, &net, in, count, type, wire);
    sl_impl_findings found = sl_impl_no_findings();
    if (walk.has_pack) found.sum = sl_receive_reduce(&round, local, type, fold);
    if (walk.root == net.channel.rank) sl_impl_cross(&walk, &net, &round, &found, 0, 0, type, fold);
    if (walk.has_pack) {
      if (op == SL_AVG) found.sum = sl_mean(found.sum, divisor, type);
      sl_pack result = sl_relay(&round, sl_narrow(found.sum, type));
      if (round.status == SL_OK) sl_store(out, walk.index, count, type, result);
    }
    sl_impl_end_tile(&walk, &net, &round);
  }
  return walk.status;
}

/* sl_share_telemetry across nodes. The last block to finish swaps counts along the rail on link 0,
 * and then a thread for each node passes that node's on to this one's ranks. */
SL_DEVICE sl_status sl_impl_share_with_nodes(const sl_net *net, sl_telemetry *telemetry,
                                             sl_wire wire) {
  sl_u32 unused = 0, thread = sl_ptx_here().thread;
  sl_ptx_fence_gpu(); /* as in sl_next, for the threads that had the first lanes */
  if (!sl_ptx_block_any(sl_impl_last_in_grid(&net->channel, 0, &unused))) return SL_OK;

  sl_hop hop = sl_hop_begin(*net, 0, SL_OK);
  void *mine = sl_hop_outbox(&hop);
  if (thread == 0) sl_ptx_write_pack(mine, sl_impl_take_counts(&net->channel));
  sl_hop_put_rest(&hop, 0, SL_PACK_BYTES);
  sl_status status = sl_hop_wait(&hop);
  SL_IMPL_NO_UNROLL for (int node = (int)thread; node < net->nodes; node += (int)net->threads) {
    sl_pack counts = sl_ptx_read_pack(node == net->node ? mine : sl_hop_inbox(&hop, node));
    sl_round round = sl_impl_start(net->channel, thread, wire);
    sl_impl_require(&round, status == SL_OK, status);
    status = sl_impl_add_counts(&round, counts, telemetry, node * net->channel.ranks);
    if (node + (int)net->threads < net->nodes) sl_ptx_fence_gpu(); /* as in sl_next */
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
  sl_status status = sl_impl_admit_nodes(&net.channel, router, (sl_u64)net.nodes, type, wire);
  if (status == SL_OK) status = sl_impl_admit_block(&net, sl_impl_routing(type, SL_TWO_SHOT, wire));
  if (status != SL_OK) return status;

  sl_u64 values = count * (sl_u64)(net.nodes * net.channel.ranks);
  sl_impl_walk walk = sl_impl_walk_over(&net, sl_packs(count, type));
  while (walk.tile < walk.tiles) {
    sl_round round = sl_impl_send_tile(&walk, &net, in, count, type, wire);
    sl_mask inside = sl_inside(walk.index, count, type);
    sl_pack result = sl_pack_zero();
    round.impl.drained = 1;
    if (walk.root == net.channel.rank) {
      sl_impl_findings found = sl_impl_no_findings();
      if (walk.has_pack) found = sl_impl_assess_node(&round, router, net.node, inside, type);
      sl_impl_cross(&walk, &net, &round, &found, router.mean, sl_impl_spoils(router), type, SL_SUM);
      result = sl_impl_conclude_nodes(&found, router, net.channel.ranks, type);
      if (router.telemetry != 0)
        sl_impl_report(&net.channel.impl.control->counts[0], (sl_u64)found.dropped);
    }
    if (walk.has_pack) {
      result = sl_relay(&round, result);
      result =
          sl_impl_account(&round, router, result, inside, walk.index == 0 ? values : 0, 1, type);
      sl_store(out, walk.index, count, type, result);
    }
    sl_impl_end_tile(&walk, &net, &round);
  }
  if (router.telemetry != 0) status = sl_impl_share_with_nodes(&net, router.telemetry, wire);
  return walk.status == SL_OK ? status : walk.status;
}

#endif
