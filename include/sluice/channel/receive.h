/* The receives of a round. end.h describes the whole exchange. */
#ifndef SL_CHANNEL_RECEIVE_H
#define SL_CHANNEL_RECEIVE_H

#include "../pack/filter.h"
#include "poll.h"
#include "send.h"

/* Polls a batch, once or until it is settled. Returns whether it is, and then fills got. */
SL_DEVICE sl_bool sl_impl_collect(sl_round *round, int first, sl_bool waits, sl_batch *got) {
  sl_impl_finish_sending(round);
  sl_impl_require(round, round->collects & (first == round->impl.next_batch), SL_IMPL_ROUND_ORDER);

  const sl_channel *channel = &round->impl.channel;
  sl_wire wire = round->impl.wire;
  int left = round->ranks - first;
  sl_u32 sources = left < SL_BATCH ? ~(~0U << (left & 31)) : SL_IMPL_FULL_BATCH;
  sl_bool active = round->impl.active;
  active &= first < round->ranks;
  sl_u32 present =
      (round->impl.multicasts ? sources : sl_impl_ranks_batch(round->impl.members, first)) &
      sl_ptx_select(!active, 0, SL_IMPL_FULL_BATCH);
  /* A round that was misused may have no slots. It polls spare ones, which saves a branch. */
  char *at = (char *)sl_ptx_select_u64(present == 0, (sl_u64)channel->impl.spare,
                                       (sl_u64)sl_impl_inbox(round, first));

  sl_impl_slot slot[SL_BATCH];
  if (!sl_impl_poll(round, first, waits, at, sources, &present, slot)) return 0;
  round->impl.misuse = SL_IMPL_NO_FAULT;
  sl_impl_reset_batch(round, first, at);
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    got->pack[k] = sl_impl_decode(slot[k], wire);
    got->present[k] = sl_mask_if(sl_ptx_bit(present, k));
  }
  round->impl.present = present;
  round->impl.next_batch = first + SL_BATCH;
  round->impl.wait = sl_impl_no_wait();
  return 1;
}

/* Waits for sources first to first + SL_BATCH - 1, whose polls are in flight together.
 * Batches are taken in order: first is 0, then SL_BATCH, and so on. If the wait gives up, the
 * sources that have not arrived are absent and round->status says why. */
SL_DEVICE sl_batch sl_receive(sl_round *round, int first) {
  sl_batch got;
  sl_impl_collect(round, first, 1, &got);
  return got;
}

/* sl_receive without the wait: polls once, and returns whether it has filled got.
 * If not, nothing is consumed: try again, or call sl_receive. The deadline and sl_abort are checked
 * on every 256th try, so a loop around this ends as a wait does. */
SL_DEVICE sl_bool sl_try_receive(sl_round *round, int first, sl_batch *got) {
  return sl_impl_collect(round, first, 0, got);
}

/* Takes the batches that are left. */
SL_DEVICE void sl_impl_drain(sl_round *round) {
  /* The outer test repeats that of a loop over every batch, so after one all this folds away. */
  if (!round->impl.drained && round->collects && round->impl.next_batch < round->ranks) {
    SL_IMPL_NO_UNROLL for (;;) {
      sl_receive(round, round->impl.next_batch);
      if (round->impl.next_batch >= round->ranks || round->status != SL_OK) break;
    }
  }
  round->impl.drained = 1;
}

/* Receives the whole round, and returns source's pack. It is zeros if source is absent or no rank,
 * such as -1, and on a rank that does not collect. */
SL_DEVICE sl_pack sl_receive_from(sl_round *round, int source) {
  sl_pack pack = sl_pack_zero();
  round->impl.drained = 1;
  if (!round->collects) return pack;
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_batch got = sl_receive(round, first);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      pack = sl_select(got.pack[k], pack, SL_U32,
                       sl_and(got.present[k], sl_mask_if(first + k == source)));
    }
  }
  return pack;
}

/* Receives the whole round, and returns op over weight * value, in rank order, for the values that
 * are present and that filter lets through. SL_AVG divides their sum by their weights' sum.
 * Over no values it gives sl_identity, as it does on a rank that does not collect.
 * Constant: type, op. */
SL_DEVICE sl_acc sl_receive_reduce(sl_round *round, sl_filter filter, sl_type type, sl_op op) {
  sl_u32 request =
      sl_impl_request(type, op, round->impl.relaying ? SL_TWO_SHOT : SL_ONE_SHOT, round->impl.wire);
  sl_impl_require_supported(round, request | SL_IMPL_IN_ROUND | sl_impl_filter_flags(filter));

  sl_impl_reduction reduction = sl_impl_no_terms(type, op);
  round->impl.drained = 1;
  if (!round->collects) {
    sl_impl_record_misuse(round);
    return reduction.result;
  }

  const float *weights = sl_impl_takes_weights(type) ? filter.weights : 0;
  SL_IMPL_NO_UNROLL for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_u32 chosen = sl_impl_ranks_batch(filter.sources, first) & sl_impl_live_batch(round, first);
    sl_impl_weights weight = sl_impl_read_weights(weights, first, chosen);
    sl_batch got = sl_receive(round, first);
    chosen = sl_impl_ranks_batch(filter.sources, first) & round->impl.present;
    sl_impl_reduce_batch(&reduction, &got, chosen, weight, filter, type, op);
  }
  return sl_impl_reduced(reduction, type, op);
}

/* sl_receive_reduce's common case: the sum of weights[r] * (rank r's pack) over the ranks in
 * sources. Null weights are all 1. The packs and weights of other ranks may hold anything.
 * Constant: type. */
SL_DEVICE sl_acc sl_receive_sum(sl_round *round, sl_ranks sources, sl_type type,
                                const float *weights) {
  sl_filter filter = {sources, weights, 0, SL_IMPL_LARGEST_FLOAT};
  return sl_receive_reduce(round, filter, type, SL_SUM);
}

/* A rank that is not the root leaves its other slots unwritten. So that none keeps an LL flag until
 * the epoch comes round again, it rewrites them itself in each stage's last round before 2^31 and
 * 2^32. */
SL_DEVICE void sl_impl_refresh_flags(const sl_round *round) {
  sl_wire wire = round->impl.wire;
  if (!sl_impl_is_ll(wire) || (round->impl.epoch + 2) % 0x80000000U >= 2 || round->status != SL_OK)
    return;
  sl_impl_slot slot = sl_impl_encode(sl_pack_zero(), round->impl.epoch, wire);
  SL_IMPL_NO_UNROLL for (int source = 0; source < round->ranks; source++) {
    sl_impl_put_if(1, sl_impl_inbox(round, source), slot, wire);
  }
  /* Pairs with the root's poll of this rank's next send, after which peers may write here. */
  sl_ptx_fence_acq_rel_gpu();
}

/* The second hop, once the root has received from everyone. */
SL_DEVICE sl_pack sl_impl_pass_on(sl_round *round, sl_pack result) {
  sl_impl_record_misuse(round);
  sl_impl_take_status(round, round->status); /* a partial result goes nowhere */
  if (round->collects) {
    sl_impl_send_all(round, result);
  } else {
    sl_impl_await_signatures(round, 0, SL_BATCH);
  }
  round->collects = 0;
  round->impl.relaying = 0;

  const sl_channel *channel = &round->impl.channel;
  sl_wire wire = round->impl.wire;
  char *at = sl_impl_inbox(round, round->impl.root);
  sl_impl_slot slot = sl_impl_encode(sl_pack_zero(), round->impl.epoch, wire);
  sl_impl_wait wait = sl_impl_no_wait();
  for (;;) {
    slot = sl_impl_poll_if(round->status == SL_OK, at, slot, wire);
    sl_bool come = sl_impl_arrived(sl_impl_inspect(0, slot, round->impl.epoch, wire), wire);
    sl_impl_time_ranks(&channel->impl.faults, &wait, round->impl.root, !come);
    if (come) break;
    if (!sl_impl_check_is_due(&wait)) continue;
    sl_impl_reason reason =
        round->impl.across_nodes && sl_impl_has_notice(channel)
            ? SL_IMPL_CALLS_DIFFER
            : (sl_impl_reason)sl_impl_check_wait(&channel->impl.faults, &wait, 1, SL_OK);
    if (sl_impl_give_up(round, reason, round->impl.root, 1)) return sl_pack_zero();
  }
  sl_impl_reset_slot_if(round->status == SL_OK, at, channel->impl.peers.empty, wire);
  sl_impl_refresh_flags(round);
  return sl_impl_decode(slot, wire);
}

/* After sl_send_to_root: sends the root's result to every rank, and returns it on each. The other
 * ranks' argument is ignored. A root that lacks a source sends nothing, so the others get a fault
 * and zeros. In a round of one hop this only returns its argument, so one kernel can serve both. */
SL_DEVICE sl_pack sl_relay(sl_round *round, sl_pack result) {
  if (!round->impl.relaying) return result;
  sl_impl_drain(round);
  return sl_impl_pass_on(round, result);
}

#endif
