/* Internal: a sweep in which only some ranks have data for some others.
 *
 * An ordinary round has every rank hear from every rank, which is what frees the other stage. Here
 * the call's header does that for all lanes at once: the thread of pack 0 exchanges it beside its
 * data, and the kernel cannot finish without it. So a lane that has one round in the call carries
 * nothing but data.
 *
 * A lane that has several needs flow control. Two ranks with data on it, in either direction, then
 * hear from each other in each of its rounds, and the one that has no pack sends one word. Other
 * pairs leave each other's slots on that lane alone, and the header covers them.
 *
 * A pack that nobody expects would stay in its slot for a later call. So the header's payload
 * stands for what the two ranks mean to send each other, and a difference is SL_MISMATCH on both.
 * Only sl_send_receive may send what is not asked for. There the first round of every lane reads
 * the headers. From then on the peer discards those packs, and acknowledges them as usual. */
#ifndef SL_CHANNEL_ONE_WAY_H
#define SL_CHANNEL_ONE_WAY_H

#include "../pack/buffer.h"
#include "header.h"
#include "sweep.h"

/* How many elements go to each rank, or come from it. */
typedef struct sl_impl_flow {
  sl_ranks ranks;       /* the others have none */
  const sl_u64 *counts; /* in device memory; or null if each has count */
  sl_u64 count;
} sl_impl_flow;

typedef struct sl_impl_one_way {
  sl_sweep sweep;
  sl_impl_flow to, from;
  sl_type type;
  sl_u32 call;      /* the header's number, in the round that has it */
  sl_bool paced;    /* the lane needs flow control */
  sl_bool dense;    /* it needs ordinary rounds, which rewrite every LL flag */
  sl_bool lenient;  /* a literal: a peer may decline what this rank sends */
  sl_ranks unasked; /* whose packs this rank declines, once the lane has read the headers */
} sl_impl_one_way;

/* `count` elements for one rank, which may be none, such as -1. */
SL_DEVICE sl_impl_flow sl_impl_flow_with(int rank, sl_u64 count) {
  sl_impl_flow flow = {sl_ranks_with(sl_ranks_first(0), rank), 0, count};
  return flow;
}

/* `count` elements for every rank if `on` holds, else none. */
SL_DEVICE sl_impl_flow sl_impl_flow_with_all(sl_bool on, sl_u64 count) {
  sl_impl_flow flow = {sl_impl_ranks_if(sl_ranks_first(SL_MAX_RANKS), on), 0, count};
  return flow;
}

SL_DEVICE sl_u64 sl_impl_flow_count(sl_impl_flow flow, int rank) {
  sl_bool on = sl_ranks_has(flow.ranks, rank);
  return sl_impl_table_entry(flow.counts, rank, on, on ? flow.count : 0);
}

/* A bit for each rank of the batch at first whose count reaches pack number index. */
SL_DEVICE sl_u32 sl_impl_flow_bits(sl_impl_flow flow, int first, sl_u64 index, sl_type type) {
  if (flow.counts == 0)
    return index < sl_packs(flow.count, type) ? sl_impl_ranks_batch(flow.ranks, first) : 0;
  sl_u32 bits = 0;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    bits = sl_ptx_or_if(index * (sl_u64)sl_elements(type) < sl_impl_flow_count(flow, first + k),
                        bits, 1U << k);
  }
  return bits;
}

/* Starts a sweep over `capacity` elements, which no count is above, and which is the same on every
 * rank. */
SL_DEVICE sl_impl_one_way sl_impl_one_way_over(sl_channel channel, sl_impl_flow to,
                                               sl_impl_flow from, sl_u64 capacity, sl_type type,
                                               sl_wire wire) {
  sl_impl_one_way way = {
      sl_sweep_over(channel, sl_packs(capacity, type), wire), to, from, type, 0, 0, 0, 0, {{0, 0}}};
  return way;
}

/* Whether the current round waits for the headers. */
SL_DEVICE sl_bool sl_impl_greets(const sl_impl_one_way *way) {
  return way->sweep.index == (way->lenient ? way->sweep.impl.lane : 0);
}

SL_DEVICE sl_round sl_impl_one_way_begin(sl_impl_one_way *way) {
  const sl_sweep *sweep = &way->sweep;
  sl_u64 lanes = sweep->impl.channel.lanes;
  way->call = sl_impl_header_number(&sweep->impl.channel, sl_impl_greets(way));
  if (sl_impl_greets(way))
    sl_impl_count_header(&sweep->impl.channel, sweep->index == 0,
                         way->lenient ? sl_impl_pass_lanes(sweep) : 1);
  sl_round round = sl_sweep_begin(sweep);
  if (sweep->index == sweep->impl.lane) {
    /* A slot that nobody writes keeps its LL flag, so the rounds of sl_impl_retag must be whole. */
    sl_u32 phase = (round.impl.epoch + 2) % 0x80000000U,
           ahead = phase < 2 ? 0 : 0x80000000U - phase;
    way->dense = sl_impl_tagged(sweep->impl.wire) && sweep->index + ahead * lanes < sweep->packs;
    way->unasked = sl_ranks_first(0);
    way->paced = way->dense || sweep->index + lanes < sweep->packs;
  }
  return round;
}

/* The ranks of the batch at first that this one hears from, and tells, in every round of the lane.
 */
SL_DEVICE sl_u32 sl_impl_partners(const sl_impl_one_way *way, int first) {
  if (!way->paced) return 0;
  sl_u64 lane = way->sweep.impl.lane;
  return way->dense ? SL_IMPL_FULL_BATCH
                    : sl_impl_flow_bits(way->to, first, lane, way->type) |
                          sl_impl_flow_bits(way->from, first, lane, way->type) |
                          sl_impl_ranks_batch(way->unasked, first);
}

/* Sends the k-th rank in turn of the batch at first a pack if `data` holds, or else an
 * acknowledgement if `tells` does. On a dense lane that is the pack too, which nobody uses. */
SL_DEVICE void sl_impl_send_or_tell(const sl_round *round, int first, int k, sl_bool data,
                                    sl_bool tells, sl_bool dense, sl_pack pack) {
  const sl_channel *channel = &round->impl.channel;
  sl_wire wire = round->impl.wire;
  char *at = sl_impl_copy_in_turn(channel, sl_impl_slot_at(round, channel->impl.outbox), first, k);
  sl_bool whole = data | (tells & dense);
  sl_impl_put_if(whole, at, sl_impl_encode(pack, round->impl.epoch, wire), wire);
  sl_ptx_store_if(tells & !whole, at, sl_impl_tagged(wire) ? 8 : 4,
                  (sl_u64)round->impl.epoch << 32);
}

/* The same for a batch's live ranks, by their bits, with one pack for all. */
SL_DEVICE void sl_impl_send_batch_or_tell(const sl_impl_one_way *way, const sl_round *round,
                                          int first, sl_u32 data, sl_u32 tells, sl_pack pack) {
  sl_u32 live = sl_impl_live_batch(round, first);
  if (((data | tells) & live) == 0) return;
  data = sl_impl_bits_in_turn(&round->impl.channel, data & live);
  tells = sl_impl_bits_in_turn(&round->impl.channel, tells & live);
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_impl_send_or_tell(round, first, k, sl_ptx_bit(data, k), sl_ptx_bit(tells, k), way->dense,
                         pack);
  }
}

/* Ends the round's sends. The round of pack 0 adds the header. */
SL_DEVICE void sl_impl_one_way_sent(const sl_impl_one_way *way, sl_round *round) {
  round->impl.sending = 0;
  round->impl.drained = 1;
  if (way->sweep.index != 0) return;
  const sl_channel *channel = &round->impl.channel;
  SL_IMPL_NO_UNROLL for (int first = sl_impl_first_in_turn(channel); first >= 0;
                         first = sl_impl_next_in_turn(channel, first)) {
    sl_u32 live = sl_impl_bits_in_turn(channel, sl_impl_live_batch(round, first));
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      int peer = sl_impl_peer_in_turn(channel, first, k);
      sl_u32 payload =
          sl_impl_signature(sl_impl_flow_count(way->to, peer), sl_impl_flow_count(way->from, peer));
      sl_impl_send_header_if(channel, live & 1U << k, peer, way->call, payload);
    }
  }
}

/* The payload that a peer's header should have. */
SL_DEVICE sl_u32 sl_impl_expected(const sl_impl_one_way *way, int peer) {
  return sl_impl_signature(sl_impl_flow_count(way->from, peer), sl_impl_flow_count(way->to, peer));
}

/* Folds a batch's payloads into one word, so that the wait holds one register for them. */
SL_DEVICE sl_u32 sl_impl_digest(sl_u32 digest, sl_u32 payload) {
  return (digest ^ digest >> 15) * 0xC2B2AE35U + payload;
}

/* Polls the headers of a batch once. Returns those that are late, or if none is, a bit above them
 * when they are not as expected. */
SL_DEVICE sl_u32 sl_impl_check_headers(const sl_impl_one_way *way, int first, sl_u32 sources,
                                       sl_u32 expected) {
  sl_impl_words payloads;
  sl_u32 late =
             sl_impl_poll_headers(&way->sweep.impl.channel, way->call, first, sources, &payloads),
         digest = 0;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) digest = sl_impl_digest(digest, payloads.of[k]);
  return late != 0 ? late : (sl_u32)(digest != expected) << SL_BATCH;
}

/* A bit for each source of a batch whose header is not as expected. */
typedef struct sl_impl_surprises {
  sl_u32 unasked;  /* it sends what this rank does not expect */
  sl_u32 declines; /* it does not expect what this rank sends */
  sl_u32 differs;  /* anything else, and those too unless the call is lenient */
} sl_impl_surprises;

SL_DEVICE sl_impl_surprises sl_impl_compare_headers(const sl_impl_one_way *way, int first,
                                                    sl_u32 sources) {
  sl_impl_surprises found = {0, 0, 0};
  SL_IMPL_NO_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    if ((sources >> k & 1) == 0) continue;
    sl_impl_words payload;
    sl_impl_poll_headers(&way->sweep.impl.channel, way->call, first + k, 1, &payload);
    if (payload.of[0] == sl_impl_expected(way, first + k)) continue;
    sl_u64 from = sl_impl_flow_count(way->from, first + k),
           to = sl_impl_flow_count(way->to, first + k), count = way->from.count;
    sl_bool unasked = way->lenient && payload.of[0] == sl_impl_signature(count, to);
    sl_bool declines = way->lenient && payload.of[0] == sl_impl_signature(from, 0);
    sl_bool both = way->lenient && payload.of[0] == sl_impl_signature(count, 0);
    found.unasked |= (sl_u32)(unasked | both) << k;
    found.declines |= (sl_u32)(declines | both) << k;
    found.differs |= (sl_u32) !(unasked | declines | both) << k;
  }
  return found;
}

/* Waits for a pack from the live ranks in `data`, for a word from the others in `tells`, and if
 * `greets` for the batch's headers. It touches no other slot. Only the packs are present. */
SL_DEVICE sl_batch sl_impl_receive_some(sl_impl_one_way *way, sl_round *round, int first,
                                        sl_u32 data, sl_u32 tells, sl_bool greets) {
  const sl_channel *channel = &round->impl.channel;
  sl_wire wire = round->impl.wire;
  sl_u32 epoch = round->impl.epoch, live = sl_impl_live_batch(round, first), expected = 0;
  sl_u32 whole = way->dense ? data | tells : data | sl_impl_ranks_batch(way->unasked, first),
         polled = (data | tells) & live, greeted = greets ? live : 0;
  char *at = sl_impl_inbox(round, first);
  sl_u64 step = sl_impl_source_bytes(wire);
  if (greets) {
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) expected = sl_impl_digest(
        expected, sl_ptx_select(sl_ptx_bit(live, k), sl_impl_expected(way, first + k), 0));
  }

  sl_batch got;
  sl_u32 late = 0;
  for (sl_impl_wait wait = sl_impl_no_wait();;) {
    sl_impl_slot slot[SL_BATCH], none = {{{{0, 0, 0, 0}}, {{0, 0, 0, 0}}}};
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) slot[k] =
        sl_impl_poll_if(polled & 1U << k, at + (sl_u64)k * step, none, wire);
    sl_u32 headers = greets ? sl_impl_check_headers(way, first, greeted, expected) : 0;
    late = 0;
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_u32 word = sl_impl_tagged(wire) ? slot[k].row[0].word[1] ^ epoch : slot[k].row[0].word[0];
      sl_u32 summary =
          sl_ptx_select(sl_ptx_bit(whole, k), sl_impl_inspect(0, slot[k], epoch, wire), word);
      late = sl_ptx_or_if(!sl_impl_arrived(summary, wire), late, 1U << k);
      got.pack[k] = sl_impl_decode(slot[k], wire);
    }
    late = (late & polled) | headers;
    if (late == 0) break;
    sl_status reason = SL_MISMATCH;
    if (late >> SL_BATCH == 0) {
      reason = sl_impl_keep_waiting(channel, &wait, round->status);
      if (reason == SL_OK) continue;
    } else {
      sl_impl_surprises found = sl_impl_compare_headers(way, first, greeted);
      late = found.differs;
      if (way->lenient && late == 0) {
        sl_u64 bits = (sl_u64)found.unasked << first % 64;
        way->unasked.word[0] |= first < 64 ? bits : 0;
        way->unasked.word[1] |= first < 64 ? 0 : bits;
        whole |= found.unasked;
        polled = (polled & (whole | ~found.declines)) | found.unasked; /* a decliner has not told */
        greeted = expected = 0;
        continue;
      }
    }
    round->status = reason;
    break;
  }
  if (late != 0) {
    sl_impl_record_missing(channel, first, late);
    sl_impl_record_fault(channel, round->status, round->impl.lane,
                         epoch); /* now, to end the other lanes' waits */
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) got.pack[k] = sl_pack_zero();
    data = 0;
  }
  round->impl.present = data & live;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_impl_rearm_if(polled & 1U << k, at + (sl_u64)k * step, channel->impl.empty, wire);
    got.present[k] = sl_mask_if(sl_ptx_bit(round->impl.present, k));
  }
  return got;
}

/* The same for what way->from names in the current round. */
SL_DEVICE sl_batch sl_impl_one_way_receive(sl_impl_one_way *way, sl_round *round, int first) {
  sl_u32 data = sl_impl_flow_bits(way->from, first, way->sweep.index, way->type);
  return sl_impl_receive_some(way, round, first, data, sl_impl_partners(way, first),
                              sl_impl_greets(way));
}

/* The pack of the one source that is present, if there is one. */
SL_DEVICE sl_pack sl_impl_only_present(const sl_batch *got, sl_pack otherwise) {
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) otherwise =
      sl_select(got->pack[k], otherwise, SL_U32, got->present[k]);
  return otherwise;
}

/* ---- One pack for all destinations, directly or through a root ----
 *
 * Sources send to the pack's root, and the root sends to the destinations. With flow control every
 * other rank tells the root, and is told by it, so that all hear from all. */

#define SL_IMPL_NO_ROOT (-1)

SL_DEVICE int sl_impl_one_way_root(const sl_impl_one_way *way, const sl_round *round,
                                   sl_bool two_hops) {
  if (!two_hops || round->status != SL_OK) return SL_IMPL_NO_ROOT;
  return sl_root_of(round, (sl_u32)way->sweep.impl.lane, sl_impl_pass_lanes(&way->sweep));
}

/* Sends pack to the ranks that way->to names, or for them to the root. */
SL_DEVICE void sl_impl_one_way_send(const sl_impl_one_way *way, sl_round *round, int root,
                                    sl_pack pack) {
  sl_bool rooted = root != SL_IMPL_NO_ROOT,
          sends = !sl_impl_ranks_cover(sl_ranks_first(0), way->to.ranks);
  if (!rooted && sl_impl_ranks_cover(way->to.ranks, sl_ranks_first(SL_MAX_RANKS))) {
    sl_impl_send_all(round, pack);
  } else {
    SL_IMPL_NO_UNROLL for (int first = sl_impl_first_in_turn(&round->impl.channel); first >= 0;
                           first = sl_impl_next_in_turn(&round->impl.channel, first)) {
      sl_u32 data = sl_impl_ranks_batch(way->to.ranks, first), tells = sl_impl_partners(way, first);
      if (rooted) {
        sl_u32 bit = sl_impl_ranks_batch(sl_ranks_with(sl_ranks_first(0), root), first);
        data = sends ? bit : 0;
        tells = way->paced ? bit : 0;
      }
      sl_impl_send_batch_or_tell(way, round, first, data, tells, pack);
    }
  }
  sl_impl_one_way_sent(way, round);
}

/* A batch of what that send brings this rank. With a root it comes from `sources`, and the other
 * ranks get only headers. */
SL_DEVICE sl_batch sl_impl_one_way_collect(sl_impl_one_way *way, sl_round *round, int root,
                                           sl_ranks sources, int first) {
  sl_u32 data = sl_impl_ranks_batch(way->from.ranks, first), tells = sl_impl_partners(way, first);
  if (root != SL_IMPL_NO_ROOT) {
    sl_u32 all = root == round->rank ? SL_IMPL_FULL_BATCH : 0;
    data = sl_impl_ranks_batch(sources, first) & all;
    tells = way->paced ? all : 0;
  }
  return sl_impl_receive_some(way, round, first, data, tells, sl_impl_greets(way));
}

/* Returns the root's pack on the destinations, or with no root its argument. */
SL_DEVICE sl_pack sl_impl_one_way_relay(sl_impl_one_way *way, sl_round *round, int root,
                                        sl_ranks destinations, sl_pack pack) {
  if (root == SL_IMPL_NO_ROOT) return pack;
  sl_impl_require(round, round->status == SL_OK, round->status); /* a partial result goes nowhere */
  if (root == round->rank) {
    sl_ranks others = sl_ranks_without(sl_ranks_first(SL_MAX_RANKS), root);
    SL_IMPL_NO_UNROLL for (int first = sl_impl_first_in_turn(&round->impl.channel); first >= 0;
                           first = sl_impl_next_in_turn(&round->impl.channel, first)) {
      sl_u32 peers = sl_impl_ranks_batch(others, first);
      sl_impl_send_batch_or_tell(way, round, first,
                                 sl_impl_ranks_batch(destinations, first) & peers,
                                 way->paced ? peers : 0, pack);
    }
  } else {
    sl_u32 bit = 1U << root % SL_BATCH;
    sl_batch got = sl_impl_receive_some(way, round, root & -SL_BATCH,
                                        sl_ranks_has(destinations, round->rank) ? bit : 0,
                                        way->paced ? bit : 0, 0);
    pack = sl_impl_only_present(&got, pack);
  }
  if (way->dense) sl_impl_retag(round);
  return pack;
}

#endif
