/* The way back: experts return rows, and each token's rank adds them up.
 *
 *   sl_moe_return(&call, moe.received.tickets[entry], i, sl_narrow(y, SL_BF16));
 *   sl_acc sum = sl_moe_combine(&call, token, i, SL_BF16);
 *
 * In SL_PER_CHOICE every choice of every token has a slot of its own, so experts never share one,
 * and the sum's bits do not depend on where they live. Both come in a later kernel than
 * sl_moe_receive. A grid that does both must be resident, and each of its threads returns before it
 * combines. */
#ifndef SL_MOE_COMBINE_H
#define SL_MOE_COMBINE_H

#include "../channel/peers.h"
#include "call.h"

SL_DEVICE void sl_impl_moe_put_result_if(sl_bool on, sl_moe_call *call, sl_impl_moe_home home,
                                         sl_u32 slot, sl_u32 index, sl_pack pack) {
  const sl_moe *moe = &call->impl.moe;
  char *at = sl_impl_peer_address(moe->impl.peers.slots, (int)home.peer,
                                  sl_impl_moe_return_at(moe, home.token, slot, index));
  if (on)
    sl_impl_moe_audit(
        call,
        moe->max_tokens + (home.peer * moe->impl.return_tokens + home.token) * moe->top_k + slot,
        index);
  sl_impl_put_if(on && call->status == SL_OK, at, sl_impl_encode(pack, 0, SL_SENTINEL),
                 SL_SENTINEL);
}

/* Sends pack number index, below moe.packs, of an expert's unweighted result to the token's rank.
 * In SL_PER_RANK it is of the weighted sum over this rank's experts, once for each token, with
 * its ticket from token_tickets. Any thread may return any pack. It neither waits nor loads. */
SL_DEVICE void sl_moe_return(sl_moe_call *call, sl_ticket ticket, sl_u32 index, sl_pack pack) {
  const sl_moe *moe = &call->impl.moe;
  sl_impl_moe_home home = {(ticket.impl[1] ^ SL_IMPL_TICKET_MARK) >> SL_IMPL_TICKET_RANK_SHIFT,
                           (ticket.impl[1] >> SL_IMPL_TICKET_TOKEN_SHIFT) % SL_MOE_MAX_TOKENS};
  sl_u32 choice = ticket.impl[1] % (1U << SL_IMPL_TICKET_TOKEN_SHIFT);
  sl_bool genuine = ticket.impl[0] == call->impl.epoch + moe->impl.salt;
  genuine &= home.peer < (sl_u32)moe->impl.peers.slots.ranks;
  genuine &= home.token < moe->impl.return_tokens;
  genuine &= choice < moe->top_k;
  sl_impl_reason fault = !call->impl.received ? SL_IMPL_MOE_ORDER
                         : genuine            ? SL_IMPL_MOE_INDEX
                                              : SL_IMPL_MOE_TICKET;
  sl_impl_moe_require(call, call->impl.received & genuine & (index < moe->packs), fault);
  sl_impl_moe_put_result_if(1, call, home, choice, index, pack);
}

/* Waits for pack number index of the rows returned for one of this rank's tokens, and for no other
 * rank. Returns their weighted sum, in the order of the token's choices or in SL_PER_RANK of
 * their ranks, with this node's before the other nodes' sums; +0 if it had none.
 * Rows that did not come are left out, and call->status says why. Any thread may combine any pack.
 * One that a call leaves out stays in its slot, so the next attempt to combine it is a fault.
 * Constant: type, which must be the buffer's. */
SL_DEVICE sl_acc sl_moe_combine(sl_moe_call *call, sl_u32 token, sl_u32 index, sl_type type) {
  const sl_moe *moe = &call->impl.moe;
  sl_acc sum = sl_acc_zero();
  sl_bool inside = token < call->tokens && index < moe->packs;
  sl_bool due = call->impl.received & call->impl.relayed;
  sl_impl_reason fault = !due ? SL_IMPL_MOE_ORDER : inside ? SL_IMPL_MOE_TYPE : SL_IMPL_MOE_INDEX;
  sl_impl_moe_require(call, due & inside & (type == moe->type), fault);
  if (call->status != SL_OK) return sum;
  call->impl.received = 1; /* as a constant, which leaves the receive's code out of the wait */

  sl_u32 *record = moe->impl.combined + (sl_u64)token * moe->packs + index;
  sl_u32 combined = *record + 1, sent = (sl_u32)moe->impl.sent[token];
  SL_IMPL_NO_UNROLL for (sl_u32 first = 0; first < moe->top_k; first += SL_BATCH) {
    /* The first poll reads every slot, so that it need not wait to learn which are in use. */
    sl_pack got[SL_BATCH];
    char *at = moe->impl.peers.inbox + sl_impl_moe_return_at(moe, token, first, index);
    sl_u32 slots = sl_impl_batch_of((int)moe->top_k, (int)first), wanted = 0;
    sl_impl_moe_poll_packs(at, slots, SL_BATCH, got);
    const sl_impl_moe_choice *choices = moe->impl.choices + (token * moe->top_k + first);
    float weight[SL_BATCH];
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_u64 choice = sl_ptx_ld_weak_pair_if(1, choices + k);
      wanted = sl_ptx_or_if((int)choice >= 0, wanted, 1U << k);
      weight[k] = sl_ptx_float((sl_u32)(choice >> 32));
    }
    wanted = sl_ptx_select(combined == sent, wanted & slots, 0);

    sl_u32 arrived = sl_impl_moe_await_packs(call, at, wanted, SL_BATCH, got);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sum = sl_mask_fma(sum, got[k], type, sl_mask_if(sl_ptx_bit(arrived, k)), weight[k]);
    }
    SL_IMPL_NO_UNROLL for (sl_u32 late = wanted ^ arrived; late != 0; late >>= 1, choices++) {
      if ((late & 1) != 0) sl_impl_moe_record_missing(call, choices->rank);
    }
  }
  *record = combined;
  sl_impl_moe_require(call, combined == sent, SL_IMPL_MOE_NOT_ONCE);
  return sum;
}

#endif
