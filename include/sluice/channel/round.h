/* A round's state, and how it begins. end.h describes the whole exchange. */
#ifndef SL_CHANNEL_ROUND_H
#define SL_CHANNEL_ROUND_H

#include "header.h"
#include "wire.h"

/* One thread's open round. Keep it in a local variable, so that it stays in registers. */
typedef struct sl_round {
  int rank;
  int ranks;
  sl_status status;  /* so far */
  sl_bool collects;  /* every source's pack comes to this rank; after sl_send_to_root, only to the
                        root */
  sl_bool multicast; /* the channel has it, and no rank is dropped; the same on every rank */
  struct {
    sl_channel channel;
    sl_wire wire;
    sl_impl_reason misuse; /* that the public call under way has yet to record */
    sl_u32 lane;
    sl_u32 epoch;
    sl_u32 slot; /* source 0's, in packs from the start of the slots */
    char *state_at;
    sl_ranks members;        /* the ranks that are not dropped */
    sl_bool whole;           /* that is all of them */
    sl_u32 multicast_status; /* as in sl_impl_control */
    sl_bool multicasts;      /* compile-time: sl_require_multicast was called */
    sl_bool active;          /* false after misuse or an earlier fault; a timeout leaves it true */
    sl_ranks sent;
    sl_bool sending;      /* some peer may not have been sent to yet */
    sl_bool sent_to_self; /* this thread has unicast to its own slots since it last multicast */
    int next_batch;       /* the next batch's first source */
    sl_impl_wait wait;    /* for that batch */
    sl_u32 present;       /* a bit for each source of the batch before */
    sl_bool drained;      /* compile-time: no batch is left */
    sl_bool one_way;      /* compile-time: it still owes the receive of a one-way sweep */
    sl_bool relaying;     /* the round has a root, whose result is still to come */
    int root;
    sl_pack kept; /* what this rank sent to the root, whose own slot is needed for the result */

    sl_impl_header header;
    sl_impl_arguments arguments;
    sl_u32 shape_hash; /* sl_impl_shape_hash of the arguments, or 0 without a header */
    sl_bool owes_header;
    sl_bool has_header;   /* compile-time: header.awaited may be true */
    sl_bool paused;       /* compile-time: the lane has an sl_impl_paused_round */
    sl_bool may_agree;    /* compile-time: sl_agree is still in time */
    sl_bool across_nodes; /* compile-time: a notice may come in place of the root's result */
  } impl;
} sl_round;

/* Gives the round a fault that has been recorded, unless that is SL_OK. It then neither sends nor
 * waits. */
SL_DEVICE void sl_impl_take_status(sl_round *round, sl_status status) {
  round->status = round->status != SL_OK ? round->status : status;
  round->impl.active &= status == SL_OK;
}

/* The same for a new fault, unless ok holds. It is branch-free, and leaves the record to
 * sl_impl_record_misuse or the next poll, one of which ends every public call. */
SL_DEVICE void sl_impl_require(sl_round *round, sl_bool ok, sl_impl_reason reason) {
  if (!ok & (round->impl.misuse == SL_IMPL_NO_FAULT)) round->impl.misuse = reason;
  sl_impl_take_status(round, ok ? SL_OK : sl_impl_status_of(reason));
}

SL_DEVICE void sl_impl_record_round(const sl_round *round, sl_impl_reason reason) {
  sl_impl_record_fault(&round->impl.channel.impl.faults, reason, SL_IMPL_ON_LANE, round->impl.lane,
                       round->impl.epoch);
}

SL_DEVICE void sl_impl_record_misuse(sl_round *round) {
  if (round->impl.misuse != SL_IMPL_NO_FAULT) sl_impl_record_round(round, round->impl.misuse);
  round->impl.misuse = SL_IMPL_NO_FAULT;
}

/* Unless ok holds, gives the round that fault and records it on the channel. The round then neither
 * sends nor waits. It keeps its first fault. */
SL_DEVICE void sl_require(sl_round *round, sl_bool ok, sl_status fault) {
  sl_impl_require(round, ok, sl_impl_callers_reason(fault));
  sl_impl_record_misuse(round);
}

/* Faults the round unless its channel can serve the request. */
SL_DEVICE void sl_impl_require_supported(sl_round *round, sl_u32 request) {
  sl_impl_take_status(
      round, sl_impl_check_supported(&round->impl.channel, request & ~SL_IMPL_HAS_BAD_LIMIT));
  sl_impl_require(round, (request & SL_IMPL_HAS_BAD_LIMIT) == 0, SL_IMPL_BAD_LIMIT);
}

/* Returns whether there is a reason to give up on the `late` of the batch at first, and records
 * it. */
SL_DEVICE sl_bool sl_impl_give_up(sl_round *round, sl_impl_reason reason, int first, sl_u32 late) {
  if (reason == SL_IMPL_NO_FAULT) return 0;
  if (round->status == SL_OK) round->status = sl_impl_status_of(reason);
  sl_impl_record_missing(&round->impl.channel.impl.faults, first, late);
  sl_impl_record_round(round, reason);
  return 1;
}

SL_DEVICE void sl_impl_open(sl_round *round) {
  sl_impl_header none = {0, 0};
  round->impl.header = none;
  round->impl.shape_hash = round->impl.has_header = 0;
  round->impl.paused = round->impl.owes_header = round->impl.may_agree = round->impl.across_nodes =
      0;
  round->collects = 1;
  round->impl.active = round->status == SL_OK;
  round->impl.sent = sl_ranks_first(0);
  round->impl.sending = 1;
  round->impl.next_batch = 0;
  round->impl.present = 0;
  round->impl.drained = 0;
  round->impl.wait = sl_impl_no_wait();
  round->impl.one_way = 0;
  round->impl.relaying = 0;
  round->impl.root = 0;
  round->impl.kept = sl_pack_zero();
}

/* The round's slot, given where lane 0 has it in stage 0. */
SL_DEVICE char *sl_impl_slot_at(const sl_round *round, char *origin) {
  return sl_ptx_offset(origin, round->impl.slot, SL_PACK_BYTES);
}

/* Where a source's pack arrives. */
SL_DEVICE char *sl_impl_inbox(const sl_round *round, int source) {
  return sl_impl_slot_at(round, round->impl.channel.impl.peers.inbox) +
         (sl_u32)source * sl_impl_source_step(round->impl.wire);
}

/* Where this rank's pack goes on a peer. */
SL_DEVICE char *sl_impl_outbox(const sl_round *round, int peer) {
  const sl_channel *channel = &round->impl.channel;
  return sl_impl_send_address(&channel->impl.peers, sl_impl_slot_at(round, channel->impl.outbox),
                              peer);
}

/* sl_begin without the debug checks, for callers that order a lane's rounds themselves. */
SL_DEVICE sl_round sl_impl_start(sl_channel channel, sl_u32 lane, sl_wire wire) {
  const sl_impl_control *control = channel.impl.faults.control;
  sl_round round;
  round.rank = channel.rank;
  round.ranks = channel.ranks;
  __builtin_assume(round.ranks > 0); /* so a loop over the batches is known to run */
  round.impl.channel = channel;
  round.impl.wire = wire;
  round.impl.lane = lane;
  round.impl.misuse = SL_IMPL_NO_FAULT;
  sl_impl_arguments unused = {{0}};
  round.impl.arguments = unused;

  /* No load here needs another's result, so they share one round trip with the caller's input. */
  sl_bool valid = lane < channel.impl.lanes;
  valid &= sl_impl_has_shape(&channel, wire);
  round.impl.state_at =
      sl_ptx_offset((char *)channel.impl.faults.control, lane, sizeof(sl_impl_lane_state)) +
      SL_IMPL_LANE_STATES_AT;
  sl_u64 state = sl_ptx_ld_weak_pair_if(valid, round.impl.state_at);
  round.impl.slot = (sl_u32)state;
  round.impl.epoch = (sl_u32)(state >> 32);
  round.impl.members = control->live;
  round.impl.whole = control->dropped == 0;
  sl_u64 statuses = sl_impl_both_statuses(&channel.impl.faults);
  round.impl.multicast_status = (sl_u32)(statuses >> 32);
  round.multicast = round.impl.multicast_status == SL_OK;
  round.impl.multicasts = round.impl.sent_to_self = 0;
  round.status = (sl_status)(sl_u32)statuses;
  if (!valid) {
    sl_impl_reason reason = lane < channel.impl.lanes ? SL_IMPL_WRONG_SHAPE : SL_IMPL_LANE_PAST_END;
    round.status = sl_impl_status_of(reason);
    sl_impl_record_fault(&channel.impl.faults, reason, SL_IMPL_ON_LANE, lane, 0);
  }
  sl_impl_open(&round);
  return round;
}

SL_DEVICE void sl_impl_claim_lane(sl_round *round, sl_impl_use use) {
  sl_status misuse = sl_impl_mark_lane(&round->impl.channel, round->impl.lane, use);
  sl_impl_require(round, misuse == SL_OK, (sl_impl_reason)misuse);
  sl_impl_record_misuse(round);
}

/* Opens the lane's next round. wire must be the channel's. A launch begins each lane at most once
 * between two sl_next_call; sl_next opens further rounds. On a channel that has a fault the round
 * sends nothing, receives nothing and ends with that fault.
 * Constant: wire. */
SL_DEVICE sl_round sl_begin(sl_channel channel, sl_u32 lane, sl_wire wire) {
  sl_round round = sl_impl_start(channel, lane, wire);
  sl_impl_claim_lane(&round, SL_IMPL_OPENS);
  round.impl.may_agree = 1;
  return round;
}

/* Leaves the unicast broadcast out of the kernel. The round faults with SL_BAD_WIRE if the channel
 * has no multicast, and while a rank is dropped. Call this before the round's send. It also holds
 * for the rounds that sl_next opens. */
SL_DEVICE void sl_require_multicast(sl_round *round) {
  sl_impl_require(round, SL_PTX_SM90 && round->impl.multicast_status == SL_OK,
                  SL_IMPL_NO_MULTICAST);
  sl_impl_record_misuse(round);
  round->impl.multicasts = round->impl.whole = 1;
}

/* The ranks that take part in the round: all but those that sl_reset has dropped.
 * It is empty in a round that began on a faulted channel, or was misused. */
SL_DEVICE sl_ranks sl_live(const sl_round *round) {
  return sl_impl_ranks_if(round->impl.members, round->impl.active);
}

/* sl_impl_ranks_batch of sl_live, for less. */
SL_DEVICE sl_u32 sl_impl_live_batch(const sl_round *round, int first) {
  return sl_impl_ranks_batch(round->impl.members, first) & (0 - (sl_u32)round->impl.active);
}

/* The live rank whose shard holds item number index, when count items are cut into equal,
 * contiguous shards: a root for sl_send_to_root that spreads the work. index is below count. */
SL_DEVICE int sl_root_of(const sl_round *round, sl_u32 index, sl_u32 count) {
  int coarse = count >> 25 != 0 ? 7 : 0; /* so that the products fit */
  index >>= coarse;
  count = ((count - 1) >> coarse) + 1;
  if (round->impl.whole) return (int)(index * (sl_u32)round->ranks / count);

  sl_u32 members = (sl_u32)sl_ranks_count(sl_live(round));
  return sl_impl_nth_rank(sl_live(round), round->ranks, (int)(index * members / count));
}

#endif
