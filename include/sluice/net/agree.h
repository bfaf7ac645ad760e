/* Internal: how the nodes of a network compare their calls. Inside each, the ranks use its header.
 *
 * Every put of a collective starts with the signature, and a root gives no result unless all match
 * its own. Each node's first rank leads: its put of tile 0 also has the arguments.
 *
 *   | signature, other signature, other rank | arguments | other arguments | data |
 *
 * The other rank is one of this node that differs from the first, or else the first again. A node
 * whose ranks differ still makes that put, so every node learns of a mismatch in that one hop. Its
 * first rank then leaves a notice with the others, who are waiting for its result or for a node.
 *
 * Any other root only waits for that news. A fault of its own could stop its rank from sending its
 * part of tile 0. The leader and its link are the same in one-shot and in two-shot, so this also
 * holds for ranks whose counts take them different ways. */
#ifndef SL_NET_AGREE_H
#define SL_NET_AGREE_H

#include "../channel/round.h"
#include "hop.h"

#define SL_IMPL_ARGUMENT_PACKS (SL_IMPL_ARGUMENT_WORDS / 4)

SL_DEVICE sl_impl_arguments sl_impl_ld_relaxed_arguments(const void *at) {
  sl_impl_arguments arguments;
  SL_UNROLL for (int i = 0; i < SL_IMPL_ARGUMENT_PACKS; i++) {
    sl_pack pack = sl_ptx_ld_relaxed_sys_4x32_if(1, (const sl_pack *)at + i, sl_pack_zero());
    SL_UNROLL for (int w = 0; w < 4; w++) arguments.word[4 * i + w] = pack.word[w];
  }
  return arguments;
}

/* One thread fills the start of the outbox. `differs` tells that this node's ranks do. */
SL_DEVICE void sl_impl_write_prefix(const sl_hop *hop, const sl_round *round, sl_bool leads,
                                    sl_bool differs) {
  const sl_channel *channel = &round->impl.channel;
  sl_pack *prefix = (sl_pack *)sl_hop_outbox(hop);
  sl_u32 signature = sl_impl_signature(round->impl.arguments, 0);
  sl_pack first = {{signature, differs ? 0 : signature, 0, 0}};
  if (leads) sl_impl_st_relaxed_arguments(prefix + 1, round->impl.arguments);
  /* The headers have come, and the records were stored before them, but this thread may not see
   * either at once. */
  SL_IMPL_NO_UNROLL for (int attempt = 0;
                         differs && attempt < SL_IMPL_POLLS_PER_CHECK * round->ranks; attempt++) {
    int rank = attempt % round->ranks;
    sl_u32 theirs = (sl_u32)sl_impl_ld_relaxed_header(channel, round->impl.header, rank) ^
                    (round->impl.header.signature & SL_IMPL_NUMBER_BITS);
    if (theirs == signature) continue;
    sl_impl_arguments other =
        sl_impl_ld_relaxed_arguments(sl_impl_on_rank(channel, channel->impl.call_record, rank));
    if (theirs != sl_impl_signature(other, 0)) continue;
    sl_impl_st_relaxed_arguments(prefix + 1 + SL_IMPL_ARGUMENT_PACKS, other);
    first.word[1] = theirs;
    first.word[2] = (sl_u32)rank;
    break;
  }
  sl_ptx_st_weak_pack(prefix, first);
}

/* The two signatures that start a node's put. The load has no predicate, since ptxas would wait for
 * its result at once. */
SL_DEVICE sl_u64 sl_impl_signatures_from(const sl_hop *hop, int node) {
  const sl_net *net = &hop->impl.net;
  return sl_ptx_ld_weak_pair_if(1, sl_hop_inbox(hop, node < net->nodes ? node : net->node));
}

/* Whether `node` is another node, and those show that its put is of another call. */
SL_DEVICE sl_bool sl_impl_node_differs(const sl_hop *hop, const sl_round *round, int node,
                                       sl_u64 signatures) {
  const sl_net *net = &hop->impl.net;
  sl_u32 own = round->impl.header.signature & ~SL_IMPL_NUMBER_BITS;
  return node < net->nodes && node != net->node && signatures != ((sl_u64)own << 32 | own);
}

/* The last of nodes first, first + step and so on whose put is of another call, or SL_NOBODY. */
SL_DEVICE int sl_impl_last_differing_node(const sl_hop *hop, const sl_round *round, int first,
                                          int step) {
  int differing = SL_NOBODY;
  SL_IMPL_NO_UNROLL for (int node = first; node < hop->impl.net.nodes; node += step) {
    if (sl_impl_node_differs(hop, round, node, sl_impl_signatures_from(hop, node)))
      differing = node;
  }
  return differing;
}

/* One thread of the leader tells its node of a rank of `node` that differs. */
SL_DEVICE void sl_impl_post_notice(const sl_hop *hop, const sl_round *round, int node) {
  const sl_channel *channel = &round->impl.channel;
  const sl_pack *prefix = (const sl_pack *)sl_hop_inbox(hop, node);
  sl_pack first = sl_ptx_ld_weak_pack(prefix);
  sl_bool other = first.word[0] == sl_impl_signature(round->impl.arguments, 0);
  SL_IMPL_NO_UNROLL for (int rank = 0; rank < round->ranks; rank++) {
    sl_impl_notice *notice =
        (sl_impl_notice *)sl_impl_on_rank(channel, channel->impl.header_inbox, rank);
    sl_impl_st_relaxed_arguments(
        &notice->arguments,
        sl_impl_ld_relaxed_arguments(prefix + 1 + (other ? SL_IMPL_ARGUMENT_PACKS : 0)));
    sl_ptx_st_relaxed_sys_2x32_if(1, &notice->rank,
                                  (sl_u32)(node * round->ranks) + (other ? first.word[2] : 0),
                                  other ? first.word[1] : first.word[0]);
  }
}

/* Faults the round of a root that has found a node to differ. Its link then puts no more, so the
 * inboxes stay as they are. */
SL_DEVICE void sl_impl_fail_on_differing_node(const sl_hop *hop, sl_round *round, sl_bool leads) {
  const sl_impl_faults *faults = &round->impl.channel.impl.faults;
  sl_impl_reason reason = leads ? SL_IMPL_CALLS_DIFFER : SL_IMPL_NO_FAULT;
  if (leads && sl_ptx_get_position().thread == 0)
    sl_impl_post_notice(hop, round, sl_impl_last_differing_node(hop, round, 0, 1));
  for (sl_impl_wait wait = sl_impl_no_wait(); reason == SL_IMPL_NO_FAULT;)
    reason = sl_impl_check_hop(hop, &wait, SL_IMPL_NO_FAULT);
  sl_impl_take_status(
      round, sl_impl_raise(faults, reason, SL_IMPL_ON_LINK, hop->impl.link, hop->impl.epoch));
}

#endif
