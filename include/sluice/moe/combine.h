/* The way back: experts return rows, and each token's rank adds them up.
 *
 *   sl_moe_return(&call, moe.received.tickets[entry], i, sl_narrow(y, SL_BF16));
 *   sl_acc sum = sl_moe_combine(&call, token, i, SL_BF16);
 *
 * Every choice of every token has a slot of its own, so experts never share one, and the sum's bits
 * do not depend on where they live. Both come in a later kernel than sl_moe_receive. A grid that
 * does both must be resident, and each of its threads returns before it combines. */
#ifndef SL_MOE_COMBINE_H
#define SL_MOE_COMBINE_H

#include "call.h"

/* Sends pack number index, below moe.packs, of an expert's unweighted result to the token's rank.
 * Any thread may return any pack. It neither waits nor loads. */
SL_DEVICE void sl_moe_return(sl_moe_call *call, sl_ticket ticket, sl_u32 index, sl_pack pack) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 rank = (ticket.impl[1] ^ SL_IMPL_TICKET_MARK) >> SL_IMPL_TICKET_RANK_SHIFT;
  sl_u32 token = (ticket.impl[1] >> SL_IMPL_TICKET_TOKEN_SHIFT) % SL_MOE_MAX_TOKENS;
  sl_u32 choice = ticket.impl[1] % (1U << SL_IMPL_TICKET_TOKEN_SHIFT);
  sl_bool genuine = ticket.impl[0] == call->impl.epoch + moe->impl.salt;
  genuine &= rank < (sl_u32)moe->ranks;
  genuine &= token < moe->max_tokens;
  genuine &= choice < moe->top_k;
  sl_status fault = !call->impl.received ? SL_BAD_STEP : genuine ? SL_BAD_INDEX : SL_BAD_TICKET;
  sl_impl_moe_require(call, call->impl.received & genuine & (index < moe->packs), fault);
  sl_impl_moe_audit(call, moe->max_tokens + (rank * moe->max_tokens + token) * moe->top_k + choice,
                    index);

  char *at = sl_impl_peer_address(moe->impl.peers.slots, (int)rank,
                                  sl_impl_moe_return_at(moe, token, choice, index));
  sl_impl_put_if(call->status == SL_OK, at, sl_impl_encode(pack, 0, SL_SENTINEL), SL_SENTINEL);
}

/* A bit for each of a token's choices that was not left out. */
SL_DEVICE sl_u32 sl_impl_moe_awaited(const sl_moe *moe, sl_u32 token) {
  sl_u32 awaited = 0;
  SL_IMPL_NO_UNROLL for (sl_u32 first = 0; first < moe->top_k; first += SL_BATCH) {
    const sl_impl_moe_choice *choices = moe->impl.choices + (token * moe->top_k + first);
    sl_u32 batch = 0;
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) batch |= (sl_u32)(choices[k].rank >= 0) << k;
    awaited |= batch << first;
  }
  return awaited & (sl_u32)((1ULL << moe->top_k) - 1);
}

/* Waits for pack number index of the rows returned for one of this rank's tokens, and for no other
 * rank. Returns their weighted sum, in the order of the token's choices; +0 if it had none.
 * Rows that did not come are left out, and call->status says why. Any thread may combine any pack.
 * One that a call leaves out stays in its slot, so the next attempt to combine it is a fault.
 * Constant: type, which must be the buffer's. */
SL_DEVICE sl_acc sl_moe_combine(sl_moe_call *call, sl_u32 token, sl_u32 index, sl_type type) {
  const sl_moe *moe = &call->impl.moe;
  sl_acc sum = sl_acc_zero();
  sl_bool inside = token < call->tokens && index < moe->packs;
  sl_status fault = !call->impl.received ? SL_BAD_STEP : inside ? SL_BAD_TYPE : SL_BAD_INDEX;
  sl_impl_moe_require(call, call->impl.received & inside & (type == moe->type), fault);
  if (call->status != SL_OK) return sum;

  sl_u32 *record = moe->impl.combined + (sl_u64)token * moe->packs + index;
  sl_u32 combined = *record, sent = (sl_u32)moe->impl.sent[token];
  sl_u32 wanted = sl_impl_moe_awaited(moe, token);
  *record = ++combined;
  sl_impl_moe_require(call, combined == sent, SL_NOT_ONCE);
  wanted = sl_ptx_select(combined == sent, wanted, 0);

  SL_IMPL_NO_UNROLL for (sl_u32 first = 0; first < moe->top_k; first += SL_BATCH) {
    sl_impl_slot got[SL_BATCH];
    char *at = moe->impl.peers.inbox + sl_impl_moe_return_at(moe, token, first, index);
    sl_u32 arrived = sl_impl_moe_await_packs(call, at, wanted >> first, SL_BATCH, got);

    /* The weights came into the cache with the ranks, so they need no register across the wait. */
    const sl_impl_moe_choice *choices = moe->impl.choices + (token * moe->top_k + first);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_mask keep = sl_mask_if(sl_ptx_bit(arrived, k));
      sum = sl_mask_fma(sum, got[k].row[0], type, keep, choices[k].weight);
    }
    SL_IMPL_NO_UNROLL for (sl_u32 late = wanted >> first ^ arrived; late != 0;
                           late >>= 1, choices++) {
      if ((late & 1) != 0) sl_impl_moe_record_missing(call, choices->rank);
    }
  }
  return sum;
}

#endif
