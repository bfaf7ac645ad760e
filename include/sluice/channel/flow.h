/* The state of a one-way sweep, its headers and its flow control. one_way.h has the calls.
 *
 * In an ordinary round every rank receives from every rank, which is what frees the other buffer.
 * Here the call's header does that for all lanes at once: each lane's first round polls it beside
 * its data. So a lane that has one round in the call carries nothing but data.
 *
 * A lane that has several needs flow control. Two ranks with data on it, in either direction, then
 * receive from each other in each of its rounds, and the one that has no pack sends a one-word
 * acknowledgement. Other pairs leave each other's slots on that lane alone, and the header covers
 * them.
 *
 * A pack that nobody expects would stay in its slot for a later call. So the header's payload is
 * the hashes of a rank's sends less those of its receives. Unless all ranks' payloads add up to
 * zero, every rank ends with SL_MISMATCH.
 *
 * A sweep that discards allows a send with no receive. There the payload names the rank's one
 * destination and one source. From its first round on, the peer discards those packs, and
 * acknowledges them as usual. */
#ifndef SL_CHANNEL_FLOW_H
#define SL_CHANNEL_FLOW_H

#include "../pack/buffer.h"
#include "sweep.h"

/* The ranks that this one sends to, or receives from, in a one-way sweep. */
typedef struct sl_flow {
  sl_ranks ranks;
  const sl_u64 *counts; /* elements by rank, in device memory; or null if each has the capacity */
} sl_flow;

/* One thread's place in a one-way sweep. Keep it in a local variable. */
typedef struct sl_one_way {
  sl_sweep sweep;
  sl_bool discards; /* set it on every rank, before the first round, to drop packs that their
                       destination does not expect; for one-shot, and flows of at most one rank and
                       no counts */
  struct {
    sl_flow to, from;
    sl_u64 count; /* the capacity */
    sl_type type;
    sl_bool fits;     /* no count is above it */
    sl_u32 balance;   /* of the headers that the round has read */
    int root;         /* of the current round, or SL_IMPL_NO_ROOT */
    sl_bool paced;    /* the lane needs flow control */
    sl_bool dense;    /* it needs ordinary rounds, which rewrite every LL flag */
    sl_ranks unasked; /* whose packs this rank discards, once the lane has read the headers */
  } impl;
} sl_one_way;

#define SL_IMPL_NO_ROOT (-1)

SL_DEVICE sl_u64 sl_impl_flow_count(const sl_one_way *way, sl_flow flow, int rank) {
  sl_bool on = sl_ranks_has(flow.ranks, rank);
  return sl_impl_table_entry(flow.counts, rank, on && rank < way->sweep.impl.channel.ranks,
                             on ? way->impl.count : 0);
}

/* A bit for each rank of the batch at first whose count reaches pack number index, which is below
 * the capacity. Those past the last rank mean nothing. */
SL_DEVICE sl_u32 sl_impl_flow_bits(const sl_one_way *way, sl_flow flow, int first, sl_u64 index) {
  if (flow.counts == 0) return sl_impl_ranks_batch(flow.ranks, first);
  sl_u32 bits = 0;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_u64 count = sl_impl_flow_count(way, flow, first + k);
    bits = sl_ptx_or_if(index * (sl_u64)sl_elements(way->impl.type) < count, bits, 1U << k);
  }
  return bits;
}

SL_DEVICE sl_bool sl_impl_flow_fits(const sl_one_way *way, sl_flow flow) {
  sl_bool fits = 1;
  SL_IMPL_NO_UNROLL for (int first = 0; flow.counts != 0 && first < way->sweep.impl.channel.ranks;
                         first += SL_BATCH) {
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      fits &= sl_impl_flow_count(way, flow, first + k) <= way->impl.count;
    }
  }
  return fits;
}

/* The ranks of the batch at first with which every round of the lane exchanges a pack or an
 * acknowledgement. */
SL_DEVICE sl_u32 sl_impl_partners(const sl_one_way *way, int first) {
  if (!way->impl.paced) return 0;
  sl_u64 lane = way->sweep.impl.lane;
  return way->impl.dense ? SL_IMPL_FULL_BATCH
                         : sl_impl_flow_bits(way, way->impl.to, first, lane) |
                               sl_impl_flow_bits(way, way->impl.from, first, lane) |
                               sl_impl_ranks_batch(way->impl.unasked, first);
}

/* Sends the k-th rank in send order of the batch at first a pack if `data` holds, or else an
 * acknowledgement if `acks` does. On a dense lane that is the pack too, which nobody uses. */
SL_DEVICE void sl_impl_send_or_ack(const sl_round *round, int first, int k, sl_bool data,
                                   sl_bool acks, sl_bool dense, sl_pack pack) {
  const sl_channel *channel = &round->impl.channel;
  sl_wire wire = round->impl.wire;
  char *at = sl_impl_nth_send_address(&channel->impl.peers,
                                      sl_impl_slot_at(round, channel->impl.outbox), first, k);
  sl_bool whole = data | (acks & dense);
  sl_impl_put_if(whole, at, sl_impl_encode(pack, round->impl.epoch, wire), wire);
  sl_ptx_st_relaxed_sys_if(acks & !whole, at, sl_impl_is_ll(wire) ? 8 : 4,
                           (sl_u64)round->impl.epoch << 32);
}

/* The same for a batch's live ranks, by their bits, with one pack for all. */
SL_DEVICE void sl_impl_send_batch_or_ack(const sl_one_way *way, const sl_round *round, int first,
                                         sl_u32 data, sl_u32 acks, sl_pack pack) {
  sl_u32 live = sl_impl_live_batch(round, first);
  if (((data | acks) & live) == 0) return;
  data = sl_impl_in_send_order(&round->impl.channel.impl.peers, data & live);
  acks = sl_impl_in_send_order(&round->impl.channel.impl.peers, acks & live);
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_impl_send_or_ack(round, first, k, sl_ptx_bit(data, k), sl_ptx_bit(acks, k), way->impl.dense,
                        pack);
  }
}

/* ---- The header's payload ---- */

/* The flow's one live rank, or SL_MAX_RANKS. */
SL_DEVICE sl_u32 sl_impl_only_rank(const sl_round *round, sl_flow flow) {
  sl_ranks set = sl_ranks_and(flow.ranks, round->impl.members);
  return (sl_u32)(sl_ptx_lowest_bit(set.word[0]) +
                  (set.word[0] == 0 ? sl_ptx_lowest_bit(set.word[1]) : 0));
}

/* Also records the counts, for sl_check. */
SL_DEVICE sl_u32 sl_impl_payload(const sl_one_way *way, const sl_round *round) {
  if (way->discards)
    return sl_impl_only_rank(round, way->impl.to) | sl_impl_only_rank(round, way->impl.from) << 8;
  sl_impl_call_record *record = sl_impl_own_record(&round->impl.channel);
  sl_u32 balance = 0, rank = (sl_u32)round->rank;
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_u32 live = sl_impl_live_batch(round, first);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_u32 peer = (sl_u32)(first + k);
      sl_u64 sent = sl_impl_flow_count(way, way->impl.to, first + k),
             received = sl_impl_flow_count(way, way->impl.from, first + k);
      sl_pack both = {
          {(sl_u32)sent, (sl_u32)(sent >> 32), (sl_u32)received, (sl_u32)(received >> 32)}};
      sl_ptx_st_relaxed_sys_4x32_if(live & 1U << k, &record->flow[peer], both);
      balance += sl_ptx_select(
          sl_ptx_bit(live, k),
          sl_impl_transfer_hash(rank, peer, sent) - sl_impl_transfer_hash(peer, rank, received), 0);
    }
  }
  return balance;
}

/* Ends the round's sends. The round of pack 0 adds the header. */
SL_DEVICE void sl_impl_one_way_sent(const sl_one_way *way, sl_round *round) {
  round->impl.sending = 0;
  round->impl.drained = 1;
  sl_impl_send_header(round, round->impl.owes_header ? sl_impl_payload(way, round) : 0);
  sl_impl_record_misuse(round);
}

/* Takes in the payloads of a batch's sources. Returns those that do not expect what this rank sends
 * them, and in the byte above those that send what it does not expect. */
SL_DEVICE sl_u32 sl_impl_read_payloads(sl_one_way *way, int first, sl_u32 sources,
                                       sl_impl_words payloads) {
  sl_u32 rank = (sl_u32)way->sweep.impl.channel.rank, senders = 0, receivers = 0;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_u32 term = payloads.of[k], peer = (sl_u32)(first + k), to = term & 0xFF, from = term >> 8;
    if (way->discards) {
      term = sl_ptx_select(to == SL_MAX_RANKS, 0, sl_impl_transfer_hash(peer, to, 0)) -
             sl_ptx_select(from == SL_MAX_RANKS, 0, sl_impl_transfer_hash(from, peer, 0));
      senders = sl_ptx_or_if(to == rank, senders, 1U << k);
      receivers = sl_ptx_or_if(from == rank, receivers, 1U << k);
    }
    way->impl.balance += sl_ptx_select(sl_ptx_bit(sources, k), term, 0);
  }
  if (!way->discards) return 0;
  return (sources & ~receivers & sl_impl_ranks_batch(way->impl.to.ranks, first)) |
         (sources & senders & ~sl_impl_ranks_batch(way->impl.from.ranks, first)) << SL_BATCH;
}

/* Whether every live rank's header has come, and some send and its receive do not match. */
SL_DEVICE sl_bool sl_impl_flows_differ(const sl_one_way *way, const sl_round *round) {
  const sl_channel *channel = &round->impl.channel;
  sl_impl_header header = round->impl.header;
  sl_u32 balance = 0;
  SL_IMPL_NO_UNROLL for (int rank = 0; rank < round->ranks; rank++) {
    if (!sl_ranks_has(round->impl.members, rank)) continue;
    sl_u64 got = sl_impl_ld_relaxed_header(channel, header, rank);
    sl_u32 payload = (sl_u32)(got >> 32), from = payload >> 8;
    if ((sl_u32)got != header.signature) return 0;
    if (!way->discards) {
      balance += payload;
    } else if (from < (sl_u32)round->ranks) {
      got = sl_impl_ld_relaxed_header(channel, header, (int)from);
      if ((sl_u32)got != header.signature) return 0;
      balance |= (got >> 32 & 0xFF) != (sl_u32)rank;
    }
  }
  return balance != 0;
}

/* ---- Receiving ---- */

/* Waits for a pack from the live ranks in `data`, for an acknowledgement from the others in `acks`,
 * and if asked for the batch's headers. It touches no other slot. Only the packs are present. */
SL_DEVICE sl_batch sl_impl_receive_some(sl_one_way *way, sl_round *round, int first, sl_u32 data,
                                        sl_u32 acks, sl_bool awaits_headers) {
  const sl_channel *channel = &round->impl.channel;
  sl_wire wire = round->impl.wire;
  sl_impl_header header = round->impl.header;
  header.awaited &= awaits_headers;
  sl_u32 epoch = round->impl.epoch, live = sl_impl_live_batch(round, first);
  sl_u32 whole =
             way->impl.dense ? data | acks : data | sl_impl_ranks_batch(way->impl.unasked, first),
         polled = (data | acks) & live, unread = header.awaited ? live : 0;
  char *at = sl_impl_inbox(round, first);
  sl_u64 step = sl_impl_source_bytes(wire);

  sl_batch got;
  sl_u32 late = 0;
  for (sl_impl_wait wait = sl_impl_no_wait();;) {
    sl_impl_slot slot[SL_BATCH], none = {{{{0, 0, 0, 0}}, {{0, 0, 0, 0}}}};
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) slot[k] =
        sl_impl_poll_if(polled & 1U << k, at + (sl_u64)k * step, none, wire);
    sl_impl_words payloads = {{0}};
    sl_u32 headers =
        unread != 0 ? sl_impl_poll_headers(channel, header, first, unread, &payloads) : 0;
    late = 0;
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_u32 word = sl_impl_is_ll(wire) ? slot[k].row[0].word[1] ^ epoch : slot[k].row[0].word[0];
      sl_u32 summary =
          sl_ptx_select(sl_ptx_bit(whole, k), sl_impl_inspect(0, slot[k], epoch, wire), word);
      late = sl_ptx_or_if(!sl_impl_arrived(summary, wire), late, 1U << k);
      got.pack[k] = sl_impl_decode(slot[k], wire);
    }
    if (unread != 0 && headers == 0) {
      sl_u32 unmatched = sl_impl_read_payloads(way, first, unread, payloads),
             unasked = unmatched >> SL_BATCH;
      unread = 0;
      if (unmatched != 0) {
        sl_u64 bits = (sl_u64)unasked << first % 64;
        way->impl.unasked.word[0] |= first < 64 ? bits : 0;
        way->impl.unasked.word[1] |= first < 64 ? 0 : bits;
        whole |= unasked;
        polled = (polled & (whole | ~unmatched)) | unasked; /* one that declines has sent no ack */
        continue;
      }
    }
    late = (late & polled) | headers;
    sl_impl_time_ranks(&channel->impl.faults, &wait, first, late);
    sl_bool unbalanced = header.awaited && first + SL_BATCH >= round->ranks &&
                         way->impl.balance != 0 && round->status == SL_OK;
    if (late == 0 ? !unbalanced : !sl_impl_check_is_due(&wait)) {
      if (late == 0) break;
      continue;
    }
    sl_impl_reason reason =
        sl_impl_check_header_wait(channel, header, &wait, late != 0, round->status);
    if (header.awaited && sl_impl_flows_differ(way, round)) {
      reason = SL_IMPL_CALLS_DIFFER;
      late = live;
    }
    if (late == 0 || sl_impl_give_up(round, reason, first, late)) break;
  }
  if (late != 0) {
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) got.pack[k] = sl_pack_zero();
    data = 0;
  }
  round->impl.present = data & live;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_impl_reset_slot_if(polled & 1U << k, at + (sl_u64)k * step, channel->impl.peers.empty, wire);
    got.present[k] = sl_mask_if(sl_ptx_bit(round->impl.present, k));
  }
  return got;
}

#endif
