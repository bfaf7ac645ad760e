/* A sweep in which only some ranks have data for some others, and only they send any.
 *
 *   sl_flow to = {sl_ranks_with(sl_ranks_first(0), next), NULL};
 *   sl_flow from = {sl_ranks_with(sl_ranks_first(0), previous), NULL};
 *   sl_one_way way = sl_one_way_over(channel, to, from, count, type, wire);
 *   while (way.sweep.index < way.sweep.packs) {
 *     sl_pack pack = sl_load(in, way.sweep.index, count, type);
 *     sl_round round = sl_one_way_begin(&way);
 *     sl_one_way_send(&way, &round, pack, SL_ONE_SHOT);
 *     pack = sl_one_way_receive(&way, &round);
 *     if (round.status == SL_OK) sl_store(out, way.sweep.index, count, type, pack);
 *     sl_sweep_end(&way.sweep, &round);
 *   }
 *
 * Every live rank takes part, as in any sweep. Each round has one sl_one_way send and one
 * sl_one_way receive, also on a rank whose flow is empty. If two ranks' flows do not match, all end
 * with SL_MISMATCH. flow.h has the protocol, and collectives/chunks.h the calls that give each
 * rank a pack of its own. */
#ifndef SL_CHANNEL_ONE_WAY_H
#define SL_CHANNEL_ONE_WAY_H

#include "flow.h"

SL_DEVICE sl_status sl_impl_check_capacity(const sl_one_way *way) {
  return sl_impl_fail_channel(&way->sweep.impl.channel,
                              way->impl.fits ? SL_IMPL_NO_FAULT : SL_IMPL_OVER_CAPACITY);
}

/* Starts this thread's part of a one-way sweep over `capacity` elements, which is the same on every
 * rank. A count above it is a fault, and nothing is sent. The ranks compare capacity and type, or
 * what sl_sweep_agree is given afterwards, and so even a capacity of 0 has a round.
 * Constant: type, wire. */
SL_DEVICE sl_one_way sl_one_way_over(sl_channel channel, sl_flow to, sl_flow from, sl_u64 capacity,
                                     sl_type type, sl_wire wire) {
  sl_one_way way = {sl_sweep_over(channel, sl_packs(capacity, type), wire),
                    0,
                    {to, from, capacity, type, 1, 0, SL_IMPL_NO_ROOT, 0, 0, {{0, 0}}}};
  way.sweep.impl.agrees = 1;
  sl_sweep_agree(&way.sweep, sl_describe("one-way sweep", capacity, type, sl_keep_all()));
  way.impl.fits = sl_impl_flow_fits(&way, to);
  way.impl.fits &= sl_impl_flow_fits(&way, from);
  /* A thread with a pack looks later, so that these loads share a round trip with its others. */
  if (way.sweep.index >= way.sweep.packs && way.sweep.status == SL_OK)
    way.sweep.status = sl_impl_check_capacity(&way);
  return way;
}

/* Opens the round of pack way->sweep.index. sl_sweep_end closes it. */
SL_DEVICE sl_round sl_one_way_begin(sl_one_way *way) {
  const sl_sweep *sweep = &way->sweep;
  way->sweep.impl.call.impl.settings =
      way->discards ? 1U << SL_IMPL_DISCARDS_SHIFT : SL_IMPL_HAS_COUNTS;
  sl_round round = sl_sweep_begin(sweep);
  round.impl.one_way = 1;
  sl_impl_require_supported(
      &round, sl_impl_transfer(sl_keep_all(), way->impl.type, SL_ONE_SHOT, round.impl.wire));
  sl_impl_take_status(&round, sl_impl_check_capacity(way));
  sl_flow to = way->impl.to, from = way->impl.from;
  sl_bool pair = to.counts == 0 && from.counts == 0 && sl_ranks_count(to.ranks) <= 1 &&
                 sl_ranks_count(from.ranks) <= 1;
  sl_impl_require(&round, pair || !way->discards, SL_IMPL_FLOW_PATTERN);
  sl_impl_record_misuse(&round);

  way->impl.root = SL_IMPL_NO_ROOT;
  way->impl.balance = 0;
  if (sl_impl_is_first_on_lane(sweep)) {
    /* A slot that nobody writes keeps its LL flag, so the rounds of sl_impl_refresh_flags must be
     * ordinary ones. */
    sl_u32 phase = (round.impl.epoch + 2) % 0x80000000U;
    sl_u64 ahead = phase < 2 ? 0 : 0x80000000U - phase;
    way->impl.dense =
        sl_impl_is_ll(sweep->impl.wire) && sweep->index + ahead * sweep->impl.lanes < sweep->packs;
    way->impl.unasked = sl_ranks_first(0);
    way->impl.paced = way->impl.dense || !sl_impl_is_last_on_lane(sweep);
  }
  return round;
}

/* Sends pack to the ranks of the flow `to`; by multicast if those are sl_ranks_first(SL_MAX_RANKS).
 * SL_TWO_SHOT sends it through a root, and the roots share the buffer equally. That takes flows
 * without counts, from one rank to all or from all to the same ranks. Every rank passes the same
 * algorithm.
 * Constant: algorithm. */
SL_DEVICE void sl_one_way_send(sl_one_way *way, sl_round *round, sl_pack pack,
                               sl_algorithm algorithm) {
  const sl_channel *channel = &round->impl.channel;
  sl_flow to = way->impl.to;
  sl_impl_require(round, (sl_u32)algorithm <= SL_TWO_SHOT, SL_IMPL_SWEEP_ALGORITHM);
  sl_impl_only_send(round);
  if (algorithm == SL_TWO_SHOT) {
    sl_bool plain = to.counts == 0 && way->impl.from.counts == 0 && !way->discards;
    sl_impl_require(round, plain, SL_IMPL_FLOW_PATTERN);
    if (round->status == SL_OK)
      way->impl.root =
          sl_root_of(round, (sl_u32)way->sweep.impl.lane, sl_impl_pass_lanes(&way->sweep));
  }

  sl_bool rooted = way->impl.root != SL_IMPL_NO_ROOT;
  if (!rooted && to.counts == 0 && sl_impl_ranks_cover(to.ranks, sl_ranks_first(SL_MAX_RANKS))) {
    sl_impl_send_all(round, pack);
  } else {
    SL_IMPL_NO_UNROLL for (int first = sl_impl_first_send_batch(&channel->impl.peers); first >= 0;
                           first = sl_impl_next_send_batch(&channel->impl.peers, channel->ranks,
                                                           first)) {
      sl_u32 data = sl_impl_flow_bits(way, to, first, way->sweep.index);
      sl_u32 acks = sl_impl_partners(way, first);
      if (rooted) { /* flow control goes through the root too */
        sl_u32 root = sl_impl_ranks_batch(sl_ranks_with(sl_ranks_first(0), way->impl.root), first);
        data = sl_impl_ranks_cover(sl_ranks_first(0), to.ranks) ? 0 : root;
        acks = way->impl.paced ? root : 0;
      }
      sl_impl_send_batch_or_ack(way, round, first, data, acks, pack);
    }
  }
  sl_impl_one_way_sent(way, round);
}

/* A batch of what the round's sends bring this rank. A root receives from `sources`, and the other
 * ranks then get only headers. */
SL_DEVICE sl_batch sl_impl_one_way_collect(sl_one_way *way, sl_round *round, sl_ranks sources,
                                           int first) {
  sl_u32 data = sl_impl_flow_bits(way, way->impl.from, first, way->sweep.index);
  sl_u32 acks = sl_impl_partners(way, first);
  if (way->impl.root != SL_IMPL_NO_ROOT) {
    sl_u32 all = way->impl.root == round->rank ? SL_IMPL_FULL_BATCH : 0;
    data = sl_impl_ranks_batch(sources, first) & all;
    acks = way->impl.paced ? all : 0;
  }
  return sl_impl_receive_some(way, round, first, data, acks, 1);
}

/* The pack of the last source that is present, if there is one. */
SL_DEVICE sl_pack sl_impl_last_present(const sl_batch *got, sl_pack otherwise) {
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    otherwise = sl_select(got->pack[k], otherwise, SL_U32, got->present[k]);
  }
  return otherwise;
}

/* Returns the root's pack on the destinations, or with no root its argument. */
SL_DEVICE sl_pack sl_impl_one_way_relay(sl_one_way *way, sl_round *round, sl_ranks destinations,
                                        sl_pack pack) {
  const sl_channel *channel = &round->impl.channel;
  int root = way->impl.root;
  if (root == SL_IMPL_NO_ROOT) return pack;
  sl_impl_take_status(round, round->status); /* a partial result goes nowhere */
  if (root == round->rank) {
    sl_ranks others = sl_ranks_without(sl_ranks_first(SL_MAX_RANKS), root);
    SL_IMPL_NO_UNROLL for (int first = sl_impl_first_send_batch(&channel->impl.peers); first >= 0;
                           first = sl_impl_next_send_batch(&channel->impl.peers, channel->ranks,
                                                           first)) {
      sl_u32 peers = sl_impl_ranks_batch(others, first);
      sl_impl_send_batch_or_ack(way, round, first, sl_impl_ranks_batch(destinations, first) & peers,
                                way->impl.paced ? peers : 0, pack);
    }
  } else {
    sl_u32 bit = 1U << root % SL_BATCH;
    sl_batch got = sl_impl_receive_some(way, round, root & -SL_BATCH,
                                        sl_ranks_has(destinations, round->rank) ? bit : 0,
                                        way->impl.paced ? bit : 0, 0);
    pack = sl_impl_last_present(&got, pack);
  }
  if (way->impl.dense) sl_impl_refresh_flags(round);
  return pack;
}

/* Faults a round unless it has sent, and unless one that has a root has `some` ranks in one flow
 * and all or none in the other. The headers then prove that every rank has the same `some`. */
SL_DEVICE void sl_impl_require_pattern(const sl_one_way *way, sl_round *round, sl_ranks some,
                                       sl_ranks other) {
  sl_ranks none = sl_ranks_first(0), all = sl_ranks_first(round->ranks);
  sl_bool fits = !sl_impl_ranks_cover(none, some) &&
                 (sl_impl_ranks_cover(other, all) || sl_impl_ranks_cover(none, other));
  sl_impl_require(round, round->impl.one_way && !round->impl.sending, SL_IMPL_ONE_WAY_ORDER);
  sl_impl_require(round, way->impl.root == SL_IMPL_NO_ROOT || fits, SL_IMPL_FLOW_PATTERN);
  sl_impl_record_misuse(round);
  round->impl.one_way = 0;
  round->collects = 0; /* so that sl_receive is a fault */
}

/* Receives the round from the one rank of the flow `from`. It gives zeros if that flow is empty,
 * its count ends before this pack, or the rank is dropped. Packs cross whole, so store only the
 * elements below the count. */
SL_DEVICE sl_pack sl_one_way_receive(sl_one_way *way, sl_round *round) {
  sl_ranks source = way->impl.from.ranks;
  sl_impl_require(round, sl_ranks_count(source) <= 1, SL_IMPL_FLOW_PATTERN);
  sl_impl_require_pattern(way, round, source, way->impl.to.ranks);
  sl_pack pack = sl_pack_zero();
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_batch got = sl_impl_one_way_collect(way, round, source, first);
    pack = sl_impl_last_present(&got, pack);
  }
  return sl_impl_one_way_relay(way, round, sl_ranks_first(SL_MAX_RANKS), pack);
}

/* Receives the round from the ranks of the flow `from`, which has no counts, reduces as
 * sl_receive_reduce does, and rounds once. The result means nothing on a rank whose flow is empty.
 * In two-shot the roots reduce, so every rank passes the same filter and op.
 * Constant: op. */
SL_DEVICE sl_pack sl_one_way_reduce(sl_one_way *way, sl_round *round, sl_filter filter, sl_op op) {
  sl_type type = way->impl.type;
  sl_impl_require_supported(round, sl_impl_request(type, op, SL_ONE_SHOT, round->impl.wire) |
                                       sl_impl_filter_flags(filter));
  sl_impl_require(round, way->impl.from.counts == 0, SL_IMPL_FLOW_PATTERN);
  sl_impl_require_pattern(way, round, way->impl.to.ranks, way->impl.from.ranks);

  const float *weights = sl_impl_takes_weights(type) ? filter.weights : 0;
  sl_impl_reduction reduction = sl_impl_no_terms(type, op);
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_u32 chosen = sl_impl_ranks_batch(filter.sources, first);
    sl_impl_weights weight =
        sl_impl_read_weights(weights, first, chosen & sl_impl_live_batch(round, first));
    sl_batch got = sl_impl_one_way_collect(way, round, sl_ranks_first(SL_MAX_RANKS), first);
    sl_impl_reduce_batch(&reduction, &got, chosen & round->impl.present, weight, filter, type, op);
  }
  return sl_impl_one_way_relay(way, round, way->impl.to.ranks,
                               sl_narrow(sl_impl_reduced(reduction, type, op), type));
}

#endif
