/* The sends of a round. end.h describes the whole exchange. */
#ifndef SL_CHANNEL_SEND_H
#define SL_CHANNEL_SEND_H

#include "agree.h"

/* Sends pack to every live rank that has not been sent to. */
SL_DEVICE void sl_impl_send_rest(sl_round *round, sl_pack pack) {
  sl_impl_slot slot = sl_impl_encode(pack, round->impl.epoch, round->impl.wire);

  const sl_channel *channel = &round->impl.channel;
  char *at = sl_impl_slot_at(round, channel->impl.outbox);
  SL_IMPL_NO_UNROLL for (int first = sl_impl_first_send_batch(&channel->impl.peers); first >= 0;
                         first =
                             sl_impl_next_send_batch(&channel->impl.peers, channel->ranks, first)) {
    sl_u32 owed = sl_impl_live_batch(round, first) & ~sl_impl_ranks_batch(round->impl.sent, first);
    owed = sl_impl_in_send_order(&channel->impl.peers, owed);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_impl_put_if(owed & 1U << k, sl_impl_nth_send_address(&channel->impl.peers, at, first, k),
                     slot, round->impl.wire);
    }
  }
}

/* The same when none has been sent to, by multicast if possible. */
SL_DEVICE void sl_impl_send_all(sl_round *round, sl_pack pack) {
  const sl_channel *channel = &round->impl.channel;
  sl_bool direct = SL_PTX_SM90 && round->impl.active;
  if (!round->impl.multicasts)
    direct &= (round->impl.multicast_status | channel->impl.unicasts) == 0;
  if (direct) {
    /* A thread can read its own store before that lands, and on LL no fence has followed. Pairs
     * with the unicast of an earlier round, which must not land on top of this pack. */
    if (sl_impl_is_ll(round->impl.wire) && round->impl.sent_to_self) sl_ptx_fence_acq_rel_gpu();
    round->impl.sent_to_self = 0;
    sl_impl_put_everywhere(sl_impl_slot_at(round, channel->impl.multicast_outbox),
                           sl_impl_encode(pack, round->impl.epoch, round->impl.wire),
                           round->impl.wire);
  } else if (!round->impl.multicasts) {
    sl_impl_send_rest(round, pack);
  }
}

SL_DEVICE void sl_impl_send_if(const sl_round *round, sl_u32 on, int peer, sl_pack pack) {
  sl_impl_put_if(on, sl_impl_outbox(round, peer),
                 sl_impl_encode(pack, round->impl.epoch, round->impl.wire), round->impl.wire);
}

/* Faults the round unless it may still send. */
SL_DEVICE void sl_impl_may_send(sl_round *round) {
  sl_impl_require(round, round->impl.wire != SL_COUNTED, SL_IMPL_WRONG_SHAPE);
  sl_impl_require(round, round->impl.sending, SL_IMPL_ROUND_ORDER);
  round->impl.sent_to_self = 1; /* now, or among the peers that are left out */
}

/* Marks the round's sends as over, and faults it unless they had not begun. */
SL_DEVICE void sl_impl_only_send(sl_round *round) {
  sl_impl_require(round, round->impl.sending, SL_IMPL_ROUND_ORDER);
  sl_impl_require(round, sl_impl_ranks_cover(sl_ranks_first(0), round->impl.sent),
                  SL_IMPL_ROUND_ORDER);
  round->impl.sending = 0;
}

/* Sends zeros to the peers that the caller left out. */
SL_DEVICE void sl_impl_finish_sending(sl_round *round) {
  sl_impl_require(round, round->impl.wire != SL_COUNTED, SL_IMPL_WRONG_SHAPE);
  if (round->impl.sending) sl_impl_send_rest(round, sl_pack_zero());
  round->impl.sent_to_self |= round->impl.sending;
  round->impl.sending = 0;
  sl_impl_send_header(round, 0);
}

/* Sends pack to one peer, which may be this rank.
 * At most once per peer, and before the round's first receive. A peer that is sent nothing receives
 * zeros. It branches only to record a fault. */
SL_DEVICE void sl_send(sl_round *round, int peer, sl_pack pack) {
  sl_impl_require(round, (sl_u32)peer < (sl_u32)round->ranks, SL_IMPL_NO_SUCH_RANK);
  sl_impl_may_send(round);
  sl_impl_require(round, !sl_ranks_has(round->impl.sent, peer), SL_IMPL_ROUND_ORDER);
  round->impl.sent = sl_ranks_with(round->impl.sent, peer);
  sl_impl_send_if(round, sl_ranks_has(sl_live(round), peer), peer, pack);
  sl_impl_record_misuse(round);
}

/* Sends pack[k] to rank first + k, for those that the channel has: sl_send for SL_BATCH peers at
 * less cost. Its stores go in rank order. Batches go in order, as sl_receive's do, and before any
 * sl_send. */
SL_DEVICE void sl_send_batch(sl_round *round, int first, const sl_pack pack[SL_BATCH]) {
  sl_ranks before = sl_ranks_first(first);
  sl_bool in_order = first % SL_BATCH == 0 && first >= 0;
  in_order &= ((before.word[0] ^ round->impl.sent.word[0]) |
               (before.word[1] ^ round->impl.sent.word[1])) == 0;
  sl_impl_may_send(round);
  sl_impl_require(round, in_order, SL_IMPL_ROUND_ORDER);
  round->impl.sent = sl_ranks_first(first + SL_BATCH);
  round->impl.sending = first + SL_BATCH < round->ranks;

  sl_u32 live = sl_impl_live_batch(round, first);
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++)
      sl_impl_send_if(round, live & 1U << k, first + k, pack[k]);
  sl_impl_record_misuse(round);
}

/* Sends pack to every rank, this one included, by multicast where the channel has it.
 * It is the round's only send. */
SL_DEVICE void sl_broadcast(sl_round *round, sl_pack pack) {
  sl_impl_require(round, round->impl.wire != SL_COUNTED, SL_IMPL_WRONG_SHAPE);
  sl_impl_only_send(round);
  sl_impl_send_all(round, pack);
  sl_impl_send_header(round, 0);
  sl_impl_record_misuse(round);
}

SL_DEVICE void sl_impl_set_root(sl_round *round, int root) {
  sl_impl_require(round, sl_ranks_has(sl_live(round), root), SL_IMPL_NO_SUCH_RANK);
  sl_impl_only_send(round);
  round->collects = root == round->rank;
  round->impl.relaying = 1;
  round->impl.root = root;
}

/* Makes this a round of two hops, and sends pack to its root alone. It is the round's only send.
 * Every rank names the same live root. Only there does round->collects stay true, and only there
 * may sl_receive be called. Then every rank calls sl_relay. */
SL_DEVICE void sl_send_to_root(sl_round *round, int root, sl_pack pack) {
  sl_impl_require(round, round->impl.wire != SL_COUNTED, SL_IMPL_WRONG_SHAPE);
  sl_impl_set_root(round, root);
  round->impl.kept = pack;
  sl_bool on = round->status == SL_OK;
  on &= !round->collects;
  sl_impl_send_if(round, on, root, pack);
  sl_impl_send_header(round, 0);
  sl_impl_record_misuse(round);
}

#endif
