/* Internal: a node's part of a routed sum, and what the parts of all nodes come to.
 *
 * A node needs no result from any other before it adds. Under SL_DROP_RANK its own scan says whom
 * to leave out. Under SL_DROP_ALL a node that is not clean marks every element as bad, and so the
 * decision travels with the sums, as it does under SL_DROP_ELEMENT. */
#ifndef SL_ROUTER_PARTIAL_H
#define SL_ROUTER_PARTIAL_H

#include "route.h"
#include "types.h"

/* Stores the fp32 values of acc at `at` and, if there are eight, `step` packs further on. */
SL_DEVICE void sl_impl_write_wide(sl_pack *at, sl_u64 step, sl_acc acc, sl_type type) {
  sl_ptx_st_weak_pack(at, sl_narrow(acc, SL_F32));
  SL_UNROLL for (int e = 0; e < 4; e++) acc.value[e] = acc.value[e + 4];
  if (type != SL_F32) sl_ptx_st_weak_pack(at + step, sl_narrow(acc, SL_F32));
}

SL_DEVICE sl_acc sl_impl_read_wide(const sl_pack *at, sl_u64 step, sl_type type) {
  sl_acc acc = sl_widen(sl_ptx_ld_weak_pack(at), SL_F32);
  if (type == SL_F32) return acc;
  sl_pack high = sl_ptx_ld_weak_pack(at + step);
  SL_UNROLL for (int e = 0; e < 4; e++) acc.value[e + 4] = sl_ptx_float(high.word[e]);
  return acc;
}

/* sl_impl_check_route for `nodes` nodes like this one. */
SL_DEVICE sl_status sl_impl_check_nodes(const sl_channel *channel, sl_router router, sl_u64 count,
                                        sl_u64 nodes, sl_type type, sl_wire wire) {
  sl_bool fits = nodes * (sl_u64)channel->ranks <= SL_MAX_RANKS;
  return sl_impl_check_route(channel, router, count, sl_impl_routing(type, SL_TWO_SHOT, wire),
                             fits ? sl_impl_check_lanes(channel) : SL_IMPL_NET_TOO_MANY_RANKS);
}

/* On a round's root: accumulates the node's packs. What is dropped with a bad element is left for
 * sl_impl_finalize_nodes to count. */
SL_DEVICE sl_impl_partial_sum sl_impl_accumulate_node(sl_round *round, sl_router router, int node,
                                                      sl_mask inside, sl_type type) {
  sl_ranks live = sl_live(round);
  sl_bool rejected = router.policy == SL_DROP_ALL &&
                     !sl_impl_ranks_cover(sl_impl_clean_sources(router, &live), live);
  if (router.weights != 0) router.weights += (sl_u64)node * (sl_u64)round->ranks;
  round->impl.drained = 1;
  sl_impl_partial_sum found = sl_impl_accumulate(round, router, inside, type);
  found.any_bad = sl_or(found.any_bad, sl_and(inside, sl_mask_if(rejected)));
  if (sl_impl_drops_on_all_nodes(router)) found.dropped = 0;
  return found;
}

/* The result, given the sums, weights and marks of all nodes. found->dropped stays this node's. */
SL_DEVICE sl_pack sl_impl_finalize_nodes(sl_impl_partial_sum *found, sl_router router,
                                         int node_ranks, sl_type type) {
  if (sl_impl_drops_on_all_nodes(router)) router.policy = SL_DROP_ELEMENT;
  found->sources = node_ranks;
  return sl_impl_finalize(found, router, type);
}

#endif
