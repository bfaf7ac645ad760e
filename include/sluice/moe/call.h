/* One call of an MoE layer as a thread holds it: begin, resume and end, and its waits and faults.
 *
 * The call's number is in device memory, so a captured graph replays correctly. The kernel that
 * begins a call reads `ended` and writes `begun`; later ones read `begun`, and the last writes
 * `ended`. So all threads agree on the number with no atomic and no barrier. */
#ifndef SL_MOE_CALL_H
#define SL_MOE_CALL_H

#include "../channel/fault.h"
#include "../window.h"
#include "layout.h"

/* One thread's view of an MoE call. Keep it in a local variable, so that it stays in registers. */
typedef struct sl_moe_call {
  sl_u32 tokens;    /* this rank's; 0 if there were too many */
  sl_status status; /* so far; once it is not SL_OK the thread sends and returns nothing */
  struct {
    sl_moe moe;
    sl_u32 epoch, tag;
    sl_ranks live;
    sl_bool sends;    /* this kernel began the call */
    sl_bool waited;   /* this kernel has received */
    sl_bool received; /* an earlier kernel has received */
    sl_bool relayed;  /* or there is one node */
  } impl;
} sl_moe_call;

SL_DEVICE sl_u64 sl_impl_moe_threads(void) {
  sl_ptx_position place = sl_ptx_get_position();
  return place.blocks * place.threads;
}

/* Records the status of a wait that gave up. */
SL_DEVICE void sl_impl_moe_record(const sl_moe_call *call) {
  sl_impl_record_fault(&call->impl.moe.impl.faults, (sl_impl_reason)call->status, SL_IMPL_IN_CALL,
                       0, call->impl.epoch);
}

/* The grid's threads that share out work in 32-bit arithmetic. Any others stay idle. */
SL_DEVICE sl_u32 sl_impl_moe_workers(void) {
  return sl_impl_moe_threads() < 1U << 30 ? (sl_u32)sl_impl_moe_threads() : 1U << 30;
}

/* Unless ok holds or the call has a fault already, gives it this one. */
SL_DEVICE void sl_impl_moe_require(sl_moe_call *call, sl_bool ok, sl_impl_reason reason) {
  if (ok || call->status != SL_OK) return;
  call->status = sl_impl_status_of(reason);
  sl_impl_record_fault(&call->impl.moe.impl.faults, reason, SL_IMPL_IN_CALL, 0, call->impl.epoch);
}

/* Here and in every send, a peer is a rank's number within its node. */
SL_DEVICE void sl_impl_moe_put_count(const sl_moe_call *call, int peer) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 epoch = call->impl.epoch;
  sl_ptx_st_relaxed_sys_2x64_if(sl_ranks_has(call->impl.live, peer),
                                sl_impl_peer_address(moe->impl.peers.slots, peer,
                                                     sl_impl_moe_count_at(moe, epoch, moe->rank)),
                                sl_impl_moe_with_flags(call->tokens, call->impl.tag, epoch));
}

/* Faults the call if a count has come with another tag. The fault may stop the threads that send
 * this rank's count, which the peers need in order to see the mismatch, so this one sends it
 * too. */
SL_DEVICE void sl_impl_moe_compare_tags(sl_moe_call *call) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 epoch = call->impl.epoch;
  sl_bool differ = 0;
  SL_IMPL_NO_UNROLL for (int source = 0; source < moe->ranks; source++) {
    sl_pack count = sl_ptx_ld_relaxed_sys_2x64_if(
        1, moe->impl.peers.inbox + sl_impl_moe_count_at(moe, epoch, source), sl_pack_zero());
    differ |= sl_impl_moe_lateness(count, epoch) == 0 && count.word[2] != call->impl.tag;
  }
  if (!differ) return;
  SL_IMPL_NO_UNROLL for (int peer = 0; peer < moe->impl.peers.slots.ranks; peer++)
      sl_impl_moe_put_count(call, peer);
  call->status = sl_impl_raise(&moe->impl.faults, SL_IMPL_CALLS_DIFFER, SL_IMPL_IN_CALL, 0, epoch);
}

/* Counts a failed poll, and tells whether the wait gives up. The caller must then record a rank as
 * missing. */
SL_DEVICE sl_bool sl_impl_moe_gives_up(sl_moe_call *call, sl_impl_wait *wait) {
  if (!sl_impl_check_is_due(wait)) return 0;
  if (!call->impl.received && call->status == SL_OK) sl_impl_moe_compare_tags(call);
  sl_status reason = sl_impl_check_wait(&call->impl.moe.impl.faults, wait, 1, call->status);
  if (reason != SL_OK) call->status = reason;
  return reason != SL_OK;
}

SL_DEVICE void sl_impl_moe_record_missing(const sl_moe_call *call, int rank) {
  sl_impl_record_missing(&call->impl.moe.impl.faults, rank, 1);
  sl_impl_moe_record(call);
}

/* For each bit k < count of wanted, polls the sentinel pack that lies 32 k packs past at.
 * Constant: count. */
SL_DEVICE void sl_impl_moe_poll_packs(const char *at, sl_u32 wanted, int count, sl_pack *got) {
  /* With SL_UNROLL, clang would try to unroll the wait that this ends. */
  for (int k = 0; k < count; k++) {
    got[k] = sl_ptx_ld_relaxed_sys_4x32_if(sl_ptx_bit(wanted, k),
                                           at + (sl_u64)k * SL_IMPL_ROW_BYTES, sl_pack_zero());
  }
}

/* Goes on from a first such poll, which may have read others too, until the wanted packs have come.
 * Resets those that did, and returns their bits.
 * Constant: count. */
SL_DEVICE sl_u32 sl_impl_moe_await_packs(sl_moe_call *call, char *at, sl_u32 wanted, int count,
                                         sl_pack *got) {
  for (sl_impl_wait wait = sl_impl_no_wait();; sl_impl_moe_poll_packs(at, wanted, count, got)) {
    sl_u32 late = 0;
    SL_UNROLL for (int k = 0; k < count; k++) {
      sl_impl_slot slot = {{got[k], got[k]}};
      sl_u32 summary = sl_impl_inspect(0, slot, 0, SL_SENTINEL);
      late = sl_ptx_or_if(!sl_impl_arrived(summary, SL_SENTINEL), late, 1U << k);
    }
    if ((late & wanted) == 0) break;
    if (sl_impl_moe_gives_up(call, &wait)) {
      wanted &= ~late;
      break;
    }
  }
  SL_UNROLL for (int k = 0; k < count; k++) {
    sl_impl_reset_slot_if(sl_ptx_bit(wanted, k), at + (sl_u64)k * SL_IMPL_ROW_BYTES,
                          call->impl.moe.impl.peers.empty, SL_SENTINEL);
  }
  return wanted;
}

/* With SL_DEBUG, faults if this call has sent the pack before: its second copy could land after the
 * slot is reset, and pass for a later call's. Rows are the tokens, then each rank's tickets. */
SL_DEVICE void sl_impl_moe_audit(sl_moe_call *call, sl_u32 row, sl_u32 index) {
#ifdef SL_DEBUG
  const sl_moe *moe = &call->impl.moe;
  sl_u32 stage = call->impl.epoch % 2;
  if (call->status != SL_OK || moe->impl.state->audited[stage] != call->impl.epoch) return;
  sl_u64 number = (sl_u64)row * sl_ptx_max_u32(moe->packs, moe->sent_packs) + index,
         bit = 1ULL << number % 64;
  sl_u64 *word = moe->impl.audit + stage * moe->impl.audit_words + number / 64;
  sl_impl_moe_require(call, (sl_ptx_atom_add_relaxed_gpu(word, bit) & bit) == 0,
                      SL_IMPL_MOE_NOT_ONCE);
#else
  (void)call, (void)row, (void)index;
#endif
}

/* With SL_DEBUG, checks that the call begins in a new kernel, and clears the next call's audit. */
SL_DEVICE void sl_impl_moe_begin_audit(sl_moe_call *call) {
#ifdef SL_DEBUG
  const sl_moe *moe = &call->impl.moe;
  sl_u32 next = call->impl.epoch + 1;
  sl_u64 *words = moe->impl.audit + next % 2 * moe->impl.audit_words;
  for (sl_u64 i = sl_ptx_thread_in_grid(); i < moe->impl.audit_words; i += sl_impl_moe_threads()) {
    words[i] = 0;
  }
  if (sl_ptx_thread_in_grid() != 0) return;
  moe->impl.state->audited[next % 2] = next;
  sl_impl_moe_require(call, moe->impl.state->ended_by != sl_ptx_gridid() + 1, SL_IMPL_MOE_ORDER);
#else
  (void)call;
#endif
}

SL_DEVICE sl_moe_call sl_impl_moe_open(sl_moe moe, sl_bool sends) {
  const sl_impl_control *control = moe.impl.faults.control;
  sl_moe_call call;
  call.impl.moe = moe;
  call.impl.sends = sends;
  call.impl.waited = 0;
  call.impl.live = control->live;
  call.status = sl_impl_first_fault(&moe.impl.faults);
  return call;
}

SL_DEVICE void sl_impl_moe_erase_entry(const sl_moe_call *call, sl_u32 slot) {
  const sl_moe *moe = &call->impl.moe;
  sl_window window = moe->impl.peers.slots;
  sl_u64 offset = sl_impl_moe_entry_at(moe, call->impl.epoch, moe->rank, slot);
  SL_IMPL_NO_UNROLL for (int n = 0; n < window.ranks; n++) {
    int peer = sl_impl_nth_peer(window, n);
    sl_ptx_st_relaxed_sys_if(sl_ranks_has(call->impl.live, peer),
                             sl_impl_peer_address(window, peer, offset), SL_IMPL_MOE_ENTRY_BYTES,
                             ~0ULL);
  }
}

/* A whole block sends the count to every live rank, and erases what remains of a longer header on
 * this stage. */
SL_DEVICE void sl_impl_moe_announce(sl_moe_call *call, sl_bool fits) {
  const sl_moe *moe = &call->impl.moe;
  sl_impl_moe_state *state = moe->impl.state;
  sl_ptx_position here = sl_ptx_get_position();
  sl_bool first = here.thread == 0;
  sl_u32 epoch = call->impl.epoch, begun = sl_ptx_ld_weak_if(first, &state->begun, 4, 0);
  sl_u32 written_even = sl_ptx_ld_weak_if(1, &state->written[0], 4, 0);
  sl_u32 written_odd = sl_ptx_ld_weak_if(1, &state->written[1], 4, 0);
  sl_impl_moe_require(call, !first || begun == epoch, SL_IMPL_MOE_ORDER);
  sl_ptx_st_weak_if(first, &state->begun, 4, epoch + 1);
  sl_ptx_st_weak_if(first, &state->tokens, 4, call->tokens);
  sl_ptx_st_weak_if(first, &state->tag, 4, call->impl.tag);
  if (!fits || call->status != SL_OK) return;

  sl_window window = moe->impl.peers.slots;
  SL_IMPL_NO_UNROLL for (sl_u32 n = here.thread; n < (sl_u32)window.ranks; n += here.threads) {
    sl_impl_moe_put_count(call, sl_impl_nth_peer(window, (int)n));
  }
  sl_u32 end = (epoch % 2 == 0 ? written_even : written_odd) * moe->top_k;
  SL_IMPL_NO_UNROLL for (sl_u32 slot = call->tokens * moe->top_k + here.thread; slot < end;
                         slot += here.threads) {
    sl_impl_moe_erase_entry(call, slot);
  }
}

/* Begins this rank's next call, with 0 to moe.max_tokens tokens, and tells the peers how many.
 * Every thread of the grid calls it with the same count, in a later kernel than the last call's. */
SL_DEVICE sl_moe_call sl_moe_begin(sl_moe moe, sl_u32 tokens) {
  /* No load here needs another's result, so they share one round trip with the caller's input. */
  sl_moe_call call = sl_impl_moe_open(moe, 1);
  call.impl.epoch = sl_ptx_ld_weak_if(1, &moe.impl.state->ended, 4, 0);
  call.impl.tag = moe.impl.tag;
  call.impl.received = 0;
  call.impl.relayed = 0;
  call.tokens = tokens <= moe.max_tokens ? tokens : 0;
  sl_impl_moe_begin_audit(&call);

  /* The last block is the likeliest to have no token. */
  sl_ptx_position_x line = sl_ptx_get_position_x();
  if (line.block + 1 == line.blocks) {
    sl_ptx_position here = sl_ptx_get_position();
    if (here.block + 1 == here.blocks) sl_impl_moe_announce(&call, tokens <= moe.max_tokens);
  }
  sl_impl_moe_require(&call, tokens <= moe.max_tokens, SL_IMPL_MOE_TOKENS);
  return call;
}

/* Takes up the call that an earlier kernel began. Any thread may call it. */
SL_DEVICE sl_moe_call sl_moe_resume(sl_moe moe) {
  sl_impl_moe_state *state = moe.impl.state;
  sl_bool first = sl_ptx_thread_in_grid() == 0;

  sl_moe_call call = sl_impl_moe_open(moe, 0);
  sl_u32 begun = sl_ptx_ld_weak_if(1, &state->begun, 4, 0);
  sl_u32 ended = sl_ptx_ld_weak_if(first, &state->ended, 4, 0);
  call.tokens = sl_ptx_ld_weak_if(1, &state->tokens, 4, 0);
  call.impl.tag = sl_ptx_ld_weak_if(1, &state->tag, 4, 0);
  call.impl.received = sl_ptx_ld_relaxed_sys(&state->received) == begun;
  call.impl.relayed = (moe.nodes == 1) | (sl_ptx_ld_relaxed_sys(&state->relayed) == begun);
  call.impl.epoch = begun - 1;

  if (first && ended == begun) {
    call.impl.epoch = begun; /* the record names the call that has not begun */
    sl_impl_moe_require(&call, 0, SL_IMPL_MOE_ORDER);
  }
  return call;
}

/* Ends the call, and returns this thread's status. A fault stays on the buffer, where the host sees
 * it with sl_check. Every thread of the call's last kernel calls it, and none waits. */
SL_DEVICE sl_status sl_moe_end(sl_moe_call *call) {
  sl_impl_moe_state *state = call->impl.moe.impl.state;
  sl_impl_moe_require(call, call->impl.received & call->impl.relayed, SL_IMPL_MOE_ORDER);
  sl_bool ends = sl_ptx_thread_in_grid() == 0 && call->status == SL_OK;
  sl_ptx_st_weak_if(ends, &state->ended, 4, call->impl.epoch + 1);
  sl_ptx_st_weak_if(ends, &state->written[call->impl.epoch % 2], 4, call->tokens);
#ifdef SL_DEBUG
  if (ends) state->ended_by = sl_ptx_gridid() + 1;
#endif
  return call->status;
}

#endif
