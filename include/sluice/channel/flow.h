/* The state of a one-way sweep, its headers and its flow control. one_way.h has the calls.
 *
 * In an ordinary round every rank receives from every rank, which is what frees the other buffer.
 * Here the call's header does that for all lanes at once: the thread of pack 0 exchanges it beside
 * its data, and the call cannot finish without it. So a lane that has one round in the call carries
 * nothing but data.
 *
 * A lane that has several needs flow control. Two ranks with data on it, in either direction, then
 * receive from each other in each of its rounds, and the one that has no pack sends a one-word
 * acknowledgement. Other pairs leave each other's slots on that lane alone, and the header covers
 * them.
 *
 * A pack that nobody expects would stay in its slot for a later call. So the header's payload
 * stands for what the two ranks mean to send each other, and a difference is SL_MISMATCH on both.
 * Only a sweep that discards allows one. There the first round of every lane reads the headers.
 * From then on the peer discards those packs, and acknowledges them as usual. */
#ifndef SL_CHANNEL_FLOW_H
#define SL_CHANNEL_FLOW_H

#include "../pack/buffer.h"
#include "header.h"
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
                       destination does not expect; for one-shot without counts */
  struct {
    sl_flow to, from;
    sl_u64 count; /* the capacity */
    sl_type type;
    sl_bool fits;     /* no count is above it */
    sl_u32 call;      /* the header's number, in the round that has it */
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

/* Whether the current round waits for the headers. */
SL_DEVICE sl_bool sl_impl_awaits_headers(const sl_one_way *way) {
  return way->sweep.index == (way->discards ? way->sweep.impl.lane : 0);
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

/* Ends the round's sends. The round of pack 0 adds the header. */
SL_DEVICE void sl_impl_one_way_sent(const sl_one_way *way, sl_round *round) {
  round->impl.sending = 0;
  round->impl.drained = 1;
  if (way->sweep.index != 0) return;
  const sl_channel *channel = &round->impl.channel;
  SL_IMPL_NO_UNROLL for (int first = sl_impl_first_send_batch(&channel->impl.peers); first >= 0;
                         first =
                             sl_impl_next_send_batch(&channel->impl.peers, channel->ranks, first)) {
    sl_u32 live = sl_impl_in_send_order(&channel->impl.peers, sl_impl_live_batch(round, first));
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      int peer = sl_impl_nth_send_peer(&channel->impl.peers, first, k);
      sl_u32 payload = sl_impl_signature(sl_impl_flow_count(way, way->impl.to, peer),
                                         sl_impl_flow_count(way, way->impl.from, peer));
      sl_impl_send_header_if(channel, live & 1U << k, peer, way->impl.call, payload);
    }
  }
}

/* The payload that a peer's header should have. */
SL_DEVICE sl_u32 sl_impl_expected(const sl_one_way *way, int peer) {
  return sl_impl_signature(sl_impl_flow_count(way, way->impl.from, peer),
                           sl_impl_flow_count(way, way->impl.to, peer));
}

/* Folds a batch's payloads into one word, so that the wait holds one register for them. */
SL_DEVICE sl_u32 sl_impl_digest(sl_u32 digest, sl_u32 payload) {
  return (digest ^ digest >> 15) * 0xC2B2AE35U + payload;
}

/* Polls the headers of a batch once. Returns those that are late, or if none is, a bit above them
 * when they are not as expected. */
SL_DEVICE sl_u32 sl_impl_check_headers(const sl_one_way *way, int first, sl_u32 sources,
                                       sl_u32 expected) {
  sl_impl_words payloads;
  sl_u32 late = sl_impl_poll_headers(&way->sweep.impl.channel, way->impl.call, first, sources,
                                     &payloads),
         digest = 0;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) digest = sl_impl_digest(digest, payloads.of[k]);
  return late != 0 ? late : (sl_u32)(digest != expected) << SL_BATCH;
}

/* A bit for each source of a batch whose header is not as expected. */
typedef struct sl_impl_header_diff {
  sl_u32 unasked;  /* it sends what this rank does not expect */
  sl_u32 declines; /* it does not expect what this rank sends */
  sl_u32 differs;  /* anything else, and those too unless the sweep discards */
} sl_impl_header_diff;

SL_DEVICE sl_impl_header_diff sl_impl_compare_headers(const sl_one_way *way, int first,
                                                      sl_u32 sources) {
  sl_impl_header_diff found = {0, 0, 0};
  SL_IMPL_NO_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    if ((sources >> k & 1) == 0) continue;
    sl_impl_words payload;
    sl_impl_poll_headers(&way->sweep.impl.channel, way->impl.call, first + k, 1, &payload);
    if (payload.of[0] == sl_impl_expected(way, first + k)) continue;
    sl_u64 from = sl_impl_flow_count(way, way->impl.from, first + k),
           to = sl_impl_flow_count(way, way->impl.to, first + k), count = way->impl.count;
    sl_bool unasked = way->discards && payload.of[0] == sl_impl_signature(count, to);
    sl_bool declines = way->discards && payload.of[0] == sl_impl_signature(from, 0);
    sl_bool both = way->discards && payload.of[0] == sl_impl_signature(count, 0);
    found.unasked |= (sl_u32)(unasked | both) << k;
    found.declines |= (sl_u32)(declines | both) << k;
    found.differs |= (sl_u32) !(unasked | declines | both) << k;
  }
  return found;
}

/* Waits for a pack from the live ranks in `data`, for an acknowledgement from the others in `acks`,
 * and if asked for the batch's headers. It touches no other slot. Only the packs are present. */
SL_DEVICE sl_batch sl_impl_receive_some(sl_one_way *way, sl_round *round, int first, sl_u32 data,
                                        sl_u32 acks, sl_bool awaits_headers) {
  const sl_channel *channel = &round->impl.channel;
  sl_wire wire = round->impl.wire;
  sl_u32 epoch = round->impl.epoch, live = sl_impl_live_batch(round, first), expected = 0;
  sl_u32 whole =
             way->impl.dense ? data | acks : data | sl_impl_ranks_batch(way->impl.unasked, first),
         polled = (data | acks) & live, header_sources = awaits_headers ? live : 0;
  char *at = sl_impl_inbox(round, first);
  sl_u64 step = sl_impl_source_bytes(wire);
  if (awaits_headers) {
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) expected = sl_impl_digest(
        expected, sl_ptx_select(sl_ptx_bit(live, k), sl_impl_expected(way, first + k), 0));
  }

  sl_batch got;
  sl_u32 late = 0;
  for (sl_impl_wait wait = sl_impl_no_wait();;) {
    sl_impl_slot slot[SL_BATCH], none = {{{{0, 0, 0, 0}}, {{0, 0, 0, 0}}}};
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) slot[k] =
        sl_impl_poll_if(polled & 1U << k, at + (sl_u64)k * step, none, wire);
    sl_u32 headers =
        awaits_headers ? sl_impl_check_headers(way, first, header_sources, expected) : 0;
    late = 0;
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_u32 word = sl_impl_is_ll(wire) ? slot[k].row[0].word[1] ^ epoch : slot[k].row[0].word[0];
      sl_u32 summary =
          sl_ptx_select(sl_ptx_bit(whole, k), sl_impl_inspect(0, slot[k], epoch, wire), word);
      late = sl_ptx_or_if(!sl_impl_arrived(summary, wire), late, 1U << k);
      got.pack[k] = sl_impl_decode(slot[k], wire);
    }
    late = (late & polled) | headers;
    if (late == 0) break;
    sl_status reason = SL_MISMATCH;
    if (late >> SL_BATCH == 0) {
      reason = sl_impl_keep_waiting(&channel->impl.faults, &wait, round->status);
      if (reason == SL_OK) continue;
    } else {
      sl_impl_header_diff found = sl_impl_compare_headers(way, first, header_sources);
      late = found.differs;
      if (way->discards && late == 0) {
        sl_u64 bits = (sl_u64)found.unasked << first % 64;
        way->impl.unasked.word[0] |= first < 64 ? bits : 0;
        way->impl.unasked.word[1] |= first < 64 ? 0 : bits;
        whole |= found.unasked;
        polled = (polled & (whole | ~found.declines)) | found.unasked; /* it has sent no ack */
        header_sources = expected = 0;
        continue;
      }
    }
    round->status = reason;
    break;
  }
  if (late != 0) {
    sl_impl_record_missing(&channel->impl.faults, first, late);
    sl_impl_record_round(round); /* now, to end the other lanes' waits */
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
