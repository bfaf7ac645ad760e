/* Exchange without barriers: lanes, rounds, send and receive.
 *
 * In a round, one thread on each rank opens the same lane, sends, receives and ends:
 *
 *   sl_round round = sl_begin(channel, lane, SL_SENTINEL);
 *   sl_broadcast(&round, in[lane]);
 *   for (int first = 0; first < round.ranks; first += SL_BATCH) {
 *     sl_batch got = sl_receive(&round, first);
 *     ...
 *   }
 *   sl_status status = sl_end(&round);
 *
 * A round of two hops goes through one rank, its root, and moves far less data:
 *
 *   sl_send_to_root(&round, root, in[lane]);
 *   sl_acc sum = sl_receive_sum(&round, sources, SL_F32, NULL);      waits only on the root
 *   out[lane] = sl_relay(&round, sl_narrow(sum, SL_F32));
 *
 * Invariant: slots are double-buffered, and in every round every live rank receives from every live
 * rank, directly or through the root. Receiving a peer's round n + 1 proves that it has read round
 * n, so round n + 2 may overwrite that buffer. The kit sends and reads whatever the caller leaves
 * out. A sentinel slot is reset as it is read, and that store must land before this rank's next
 * send. The end of the kernel sees to it, or the fence in sl_next. Hence one sl_begin for each lane
 * in a launch, or between two sl_next_call.
 *
 * round.h, send.h and receive.h have the steps before the end. */
#ifndef SL_CHANNEL_END_H
#define SL_CHANNEL_END_H

#include "receive.h"

/* Does what the caller left undone, and stores the lane's next state. */
SL_DEVICE sl_status sl_impl_close(sl_round *round) {
  sl_impl_require(round, !round->impl.one_way, SL_IMPL_ONE_WAY_ORDER);
  sl_impl_drain(round);
  if (round->impl.relaying) sl_impl_pass_on(round, sl_pack_zero());
  sl_impl_record_misuse(round);

  if (round->status == SL_OK) {
    sl_ptx_st_weak_pair(round->impl.state_at,
                        sl_impl_other_stage(round->impl.slot, round->impl.wire),
                        round->impl.epoch + 1);
    if (round->impl.paused)
      sl_ptx_st_relaxed_sys_if(1, round->impl.channel.impl.paused + round->impl.lane, 4, 0);
  }
  return round->status;
}

/* Closes the round, after waiting for any source that was not received, and returns its status.
 * Every round that has no fault must be closed, by this or by sl_next. A fault is on the channel,
 * for sl_check, from the moment that it happens. */
SL_DEVICE sl_status sl_end(sl_round *round) {
  sl_status status = sl_impl_close(round);
  if (status == SL_OK) sl_impl_mark_lane(&round->impl.channel, round->impl.lane, SL_IMPL_CLOSES);
  return status;
}

/* Closes the round as sl_end does, returns its status, and opens the lane's next round.
 * On the sentinel format this costs one fence. On LL only a multicast after sl_send has one. */
SL_DEVICE sl_status sl_next(sl_round *round) {
  sl_status status = sl_impl_close(round);
  /* Pairs with the peers' polls of the next round: a peer that has received it may overwrite the
   * slots that were just reset to the sentinel, so the reset must land first. */
  if (!sl_impl_is_ll(round->impl.wire)) sl_ptx_fence_acq_rel_gpu();
  round->impl.epoch++;
  round->impl.slot = sl_impl_other_stage(round->impl.slot, round->impl.wire);
  sl_impl_open(round);
  return status;
}

/* Ends the round's sends, and leaves it open for sl_resume. It comes before any receive, and never
 * waits. */
SL_DEVICE sl_status sl_pause(sl_round *round) {
  sl_impl_require(round, !round->impl.one_way, SL_IMPL_ONE_WAY_ORDER);
  sl_impl_require(round, (round->impl.relaying || round->collects) && round->impl.next_batch == 0,
                  SL_IMPL_PAUSE_ORDER);
  sl_impl_finish_sending(round);
  sl_impl_record_misuse(round);

  sl_impl_paused_round *paused = round->impl.channel.impl.paused + round->impl.lane;
  sl_pack state = {{1, round->impl.relaying ? (sl_u32)round->impl.root + 1 : 0,
                    round->impl.shape_hash, round->impl.header.signature}};
  sl_bool ok = round->status == SL_OK;
  sl_ptx_st_relaxed_sys_4x32_if(ok, &paused->state, state);
  if (round->impl.relaying) sl_ptx_st_relaxed_sys_4x32_if(ok, &paused->kept, round->impl.kept);
  round->impl.paused = 1;
  return round->status;
}

/* Takes up the round that sl_pause left open on the lane, in a later kernel or the same thread. It
 * has the root and the sl_agree that it had then.
 * Constant: wire. */
SL_DEVICE sl_round sl_resume(sl_channel channel, sl_u32 lane, sl_wire wire) {
  const sl_impl_paused_round *paused = channel.impl.paused + lane;
  sl_bool known = lane < channel.lanes;
  sl_pack state = sl_ptx_ld_relaxed_sys_4x32_if(known, &paused->state, sl_pack_zero());
  sl_pack kept = sl_ptx_ld_relaxed_sys_4x32_if(known, &paused->kept, sl_pack_zero());
  sl_round round = sl_impl_start(channel, lane, wire);
  sl_impl_require(&round, state.word[0] != 0, SL_IMPL_ROUND_ORDER);
  sl_impl_claim_lane(&round, SL_IMPL_RESUMES);

  sl_impl_header header = {state.word[2] != 0, state.word[3]};
  round.impl.header = header;
  round.impl.shape_hash = state.word[2];
  round.impl.paused = round.impl.has_header = 1;
  round.impl.sending = 0;
  round.impl.relaying = state.word[1] != 0;
  round.impl.root = round.impl.relaying ? (int)state.word[1] - 1 : 0;
  round.impl.kept = kept;
  round.impl.sent_to_self = 1; /* for all that this thread knows */
  round.collects = !round.impl.relaying || round.impl.root == round.rank;
  return round;
}

#endif
