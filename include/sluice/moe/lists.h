/* Internal: how a block turns the headers into the experts' lists. No branch depends on an id or a
 * weight.
 *
 * A block takes a run of tokens, and no other block need be resident. It reads every entry once,
 * and counts for each local expert those that come before its run, and the rest. That places each
 * list, and the run within it. Its first warp then walks the run in order. So the work grows with
 * the entries, and not with the entries times the experts. */
#ifndef SL_MOE_LISTS_H
#define SL_MOE_LISTS_H

#include "../fuse/block.h"
#include "call.h"

#define SL_IMPL_MOE_DEPTH 4    /* 16-byte polls that a thread has in flight */
#define SL_IMPL_MOE_CHUNK 128  /* entries that a block holds at a time */
#define SL_IMPL_MOE_BLOCKS 256 /* that share the work; more would only read the headers again */

/* The packs of a row that a warp copies at a time. */
#define SL_IMPL_MOE_PIECE (SL_IMPL_MOE_DEPTH * SL_IMPL_GROUP_LANES)

/* A block's share: part `part` of `parts` of one source, or the whole of several. */
typedef struct sl_impl_moe_share {
  sl_u32 source, end_source;
  sl_u32 part, parts;
  sl_u32 pieces;                /* in a row */
  sl_u32 first_expert, experts; /* the local ones that this pass counts */
} sl_impl_moe_share;

/* Under 4 KiB, which leaves a kernel 44 KiB of static shared memory. */
typedef struct sl_impl_moe_shared {
  sl_impl_moe_share share;                /* here it takes no registers */
  sl_u32 before[SL_MOE_MAX_EXPERT_MAJOR]; /* by expert: its entries ahead of the walk */
  sl_u32 start[SL_MOE_MAX_EXPERT_MAJOR];  /* its other entries, and then where its list starts */
  sl_u32 entry[SL_IMPL_MOE_CHUNK];
  sl_u32 weight[SL_IMPL_MOE_CHUNK]; /* the walk leaves the entry's row here, or NOWHERE */
  unsigned char live[SL_MAX_RANKS]; /* by source */
  sl_u32 tokens[SL_MAX_RANKS];      /* by source */
} sl_impl_moe_shared;

SL_DEVICE sl_impl_moe_shared *sl_impl_moe_get_shared(void) {
  SL_PTX_SHARED sl_impl_moe_shared shared;
  return (sl_impl_moe_shared *)&shared;
}

/* The thread's place in its block, as values that the compiler cannot hoist out of a loop. With all
 * that follows from them, they would take 20 registers. */
SL_DEVICE sl_ptx_position sl_impl_moe_here(void) {
  sl_ptx_position here = sl_ptx_get_position();
  here.thread = sl_ptx_pin_u32(here.thread);
  here.threads = sl_ptx_pin_u32(here.threads);
  return here;
}

/* What a share has of one source: a run of its rows' pieces, and the tokens that those touch. */
typedef struct sl_impl_moe_run {
  sl_u32 source;
  sl_u32 piece, end_piece;
  sl_u32 token, end_token;
} sl_impl_moe_run;

SL_DEVICE sl_u32 sl_impl_moe_divide_up(sl_u32 a, sl_u32 b) { return (a + b - 1) / b; }

SL_DEVICE sl_impl_moe_run sl_impl_moe_run_of(const sl_impl_moe_share *share, sl_u32 source,
                                             sl_u32 tokens) {
  sl_u32 pieces = tokens * share->pieces, each = sl_impl_moe_divide_up(pieces, share->parts);
  sl_impl_moe_run run = {source, sl_ptx_min_u32(share->part * each, pieces), 0, 0, 0};
  run.end_piece = sl_ptx_min_u32(run.piece + each, pieces);
  run.token = run.piece / share->pieces;
  run.end_token = sl_impl_moe_divide_up(run.end_piece, share->pieces);
  return run;
}

/* An entry's expert among those of the pass, or share->experts. */
SL_DEVICE sl_u32 sl_impl_moe_counted(const sl_moe *moe, const sl_impl_moe_share *share,
                                     sl_u32 entry) {
  sl_u32 first = moe->first_expert + share->first_expert;
  return sl_ptx_min_u32((entry & SL_IMPL_MOE_NO_EXPERT) - first, share->experts);
}

/* ---- Reading the headers ---- */

/* Waits for a source's entries below `end`: the pair at `slot`, which is even, and each `step`
 * further on. Unless *tokens is known, it is all ones, and the count is polled beside them and cuts
 * `end` short. A count with another tag is not taken. If the wait gives up, *tokens is 0. */
SL_DEVICE void sl_impl_moe_await_entries(sl_moe_call *call, int source, sl_u32 slot, sl_u32 step,
                                         sl_u32 end, sl_bool times, sl_u32 *tokens, sl_pack *got) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 epoch = call->impl.epoch;
  const char *count_at = moe->impl.peers.inbox + sl_impl_moe_count_at(moe, epoch, source);
  const char *at = moe->impl.peers.inbox + sl_impl_moe_entry_at(moe, epoch, source, slot);
  for (sl_impl_wait wait = sl_impl_no_wait();;) {
    sl_pack count = sl_ptx_ld_relaxed_sys_2x64_if(
        *tokens == ~0U, count_at, sl_impl_moe_with_flags(*tokens, call->impl.tag, epoch));
    SL_UNROLL for (sl_u32 k = 0; k < SL_IMPL_MOE_DEPTH; k++) {
      got[k] = sl_ptx_ld_relaxed_sys_2x64_if(
          slot + k * step < end, at + k * step * SL_IMPL_MOE_ENTRY_BYTES, sl_pack_zero());
    }
    sl_u32 sent = sl_ptx_min_u32(count.word[0] * moe->top_k, end);
    sl_u32 late = sl_impl_moe_lateness(count, epoch) | (count.word[2] ^ call->impl.tag);
    SL_UNROLL for (sl_u32 k = 0; k < 2 * SL_IMPL_MOE_DEPTH; k++) {
      sl_u32 flag = got[k / 2].word[k % 2 * 2] >> SL_IMPL_MOE_FLAG_SHIFT;
      late |= sl_ptx_select(slot + k / 2 * step + k % 2 < sent,
                            flag ^ sl_impl_moe_entry_flag(epoch), 0);
    }
    sl_impl_time_wait(sl_impl_wait_times_of(&moe->impl.faults)->rank + source, &wait,
                      times && late != 0);
    if (late == 0) {
      *tokens = count.word[0];
      return;
    }
    if (sl_impl_moe_gives_up(call, &wait)) {
      sl_impl_moe_record_missing(call, source);
      *tokens = 0;
      return;
    }
  }
}

/* Keeps those of the entries that lie in the chunk from entry `first` on. */
SL_DEVICE void sl_impl_moe_hold(const sl_pack *got, sl_u32 slot, sl_u32 step, sl_u32 first) {
  sl_impl_moe_shared *shared = sl_impl_moe_get_shared();
  SL_UNROLL for (sl_u32 k = 0; k < 2 * SL_IMPL_MOE_DEPTH; k++) {
    sl_u32 at = slot + k / 2 * step + k % 2 - first;
    if (at >= SL_IMPL_MOE_CHUNK) continue;
    shared->entry[at] = got[k / 2].word[k % 2 * 2];
    shared->weight[at] = got[k / 2].word[k % 2 * 2 + 1];
  }
}

/* The block counts every source's entries, and holds the first chunk of its share. */
SL_DEVICE void sl_impl_moe_scan(sl_moe_call *call, const sl_impl_moe_share *share) {
  const sl_moe *moe = &call->impl.moe;
  sl_impl_moe_shared *shared = sl_impl_moe_get_shared();
  sl_ptx_position here = sl_impl_moe_here();
  sl_u32 sharers = sl_ptx_max_u32(here.threads / (sl_u32)moe->ranks, 1), step = 2 * sharers;
  sl_bool leads = here.thread % sharers == 0;
  sl_bool waits = call->status == SL_OK; /* a timeout below still names the later sources */
  SL_IMPL_NO_UNROLL for (sl_u32 source = here.thread / sharers; source < (sl_u32)moe->ranks;
                         source += here.threads / sharers) {
    sl_u32 tokens = shared->live[source] && waits ? ~0U : 0;
    sl_u32 end = tokens == 0 ? 0 : moe->max_tokens * moe->top_k;
    sl_u32 slot = here.thread % sharers * 2, mine = source < share->source ? ~0U : 0;
    do {
      sl_pack got[SL_IMPL_MOE_DEPTH];
      sl_impl_moe_await_entries(call, (int)source, slot, step, end,
                                leads && share->source + share->part == 0, &tokens, got);
      end = tokens * moe->top_k;
      if (source == share->source) {
        mine = sl_impl_moe_run_of(share, source, tokens).token * moe->top_k;
        sl_impl_moe_hold(got, slot, step, mine);
      }
      SL_UNROLL for (sl_u32 k = 0; k < 2 * SL_IMPL_MOE_DEPTH; k++) {
        sl_u32 at = slot + k / 2 * step + k % 2;
        sl_u32 expert = sl_impl_moe_counted(moe, share, got[k / 2].word[k % 2 * 2]);
        sl_ptx_red_inc_relaxed_shared_if(at < end && expert < share->experts,
                                         (at < mine ? shared->before : shared->start) + expert);
      }
      slot += SL_IMPL_MOE_DEPTH * step;
    } while (slot < end);
    if (leads) shared->tokens[source] = tokens;
  }
}

/* The block holds a later chunk: a source's entries from `first` to `end`. */
SL_DEVICE void sl_impl_moe_fetch(sl_moe_call *call, sl_u32 source, sl_u32 first, sl_u32 end) {
  sl_ptx_position here = sl_impl_moe_here();
  sl_u32 step = 2 * here.threads, tokens = sl_impl_moe_get_shared()->tokens[source];
  SL_IMPL_NO_UNROLL for (sl_u32 slot = (first & ~1U) + 2 * here.thread; slot < end;
                         slot += SL_IMPL_MOE_DEPTH * step) {
    sl_pack got[SL_IMPL_MOE_DEPTH];
    sl_impl_moe_await_entries(call, (int)source, slot, step, end, 0, &tokens, got);
    sl_impl_moe_hold(got, slot, step, first);
  }
}

/* ---- The first warp, of which `lanes` exist ---- */

/* Turns the counts into starts, from entry number `first` on, and returns the number after them.
 * Block 0 publishes both. After a fault the lists are empty. */
SL_DEVICE sl_u32 sl_impl_moe_place_lists(sl_moe_call *call, const sl_impl_moe_share *share,
                                         sl_u32 lanes, sl_u32 first) {
  const sl_moe *moe = &call->impl.moe;
  sl_impl_moe_shared *shared = sl_impl_moe_get_shared();
  sl_ptx_position here = sl_impl_moe_here();
  sl_u32 members = sl_impl_first_lanes(lanes), lane = here.thread;
  sl_u32 room = moe->layout == SL_EXPERT_MAJOR ? (sl_u32)moe->ranks * moe->max_tokens : ~0U;
  sl_bool counts = call->status == SL_OK;
  SL_IMPL_NO_UNROLL for (sl_u32 base = 0; base < share->experts; base += lanes) {
    sl_u32 e = base + lane;
    sl_bool inside = e < share->experts;
    sl_u32 count = inside && counts ? shared->before[e] + shared->start[e] : 0;
    sl_impl_moe_require(call, count <= room, SL_IMPL_MOE_EXPERT_FULL);
    sl_u32 sum = count = sl_ptx_min_u32(count, room);
    SL_UNROLL for (sl_u32 distance = 1; distance < SL_IMPL_WARP; distance *= 2) {
      sl_bool reaches = lane >= distance;
      sum +=
          sl_ptx_select(reaches, sl_ptx_shuffle(members, sum, reaches ? lane - distance : lane), 0);
    }
    if (inside) shared->start[e] = first + sum - count;
    inside &= share->source + share->part == 0;
    sl_ptx_st_weak_if(inside, moe->received.counts + share->first_expert + e, 4, count);
    sl_ptx_st_weak_if(inside, moe->received.starts + share->first_expert + e + 1, 4, first + sum);
    first += sl_ptx_shuffle(members, sum, lanes - 1);
  }
  sl_ptx_warp_sync(members);
  return first;
}

/* Writes what the experts need of one entry, which is number `position` of the pass's expert `e`,
 * if that is one. Returns its row. The entries of a token that is not `own` are another block's. */
SL_DEVICE sl_u32 sl_impl_moe_list_entry(const sl_moe_call *call, const sl_impl_moe_share *share,
                                        sl_u32 source, sl_u32 token, sl_u32 k, sl_u32 entry,
                                        sl_u32 weight, sl_u32 position, sl_bool own) {
  const sl_moe *moe = &call->impl.moe;
  const sl_moe_received *got = &moe->received;
  sl_u32 e = sl_impl_moe_counted(moe, share, entry), id = entry & SL_IMPL_MOE_NO_EXPERT;
  sl_u32 rows = (sl_u32)moe->ranks * moe->max_tokens, by_token = source * moe->max_tokens + token;
  sl_bool by_expert = moe->layout == SL_EXPERT_MAJOR, per_rank = moe->returns == SL_PER_RANK;
  sl_bool listed = e < share->experts, local = id - moe->first_expert < moe->local_experts;
  listed &= !by_expert || position < rows;
  sl_u32 row =
      by_expert ? sl_ptx_select(listed, e * rows + position, SL_IMPL_MOE_NOWHERE) : by_token;

  sl_u32 i = sl_impl_moe_get_shared()->start[sl_ptx_select(listed, e, 0)] + position;
  sl_ticket ticket =
      sl_impl_moe_ticket(moe, call->impl.epoch, sl_impl_moe_home_of(moe, source, token),
                         entry >> SL_IMPL_MOE_SLOT_SHIFT & 0xFF);
  sl_ptx_st_weak_if(own && listed, got->row_of + i, 4, row);
  sl_ptx_st_weak_if(own && listed, got->weights + i, 4, weight);
  sl_ptx_st_relaxed_sys_2x32_if(own && listed && !per_rank, got->tickets + i, ticket.impl[0],
                                ticket.impl[1]);

  own &= share->first_expert == 0;
  sl_u32 at = by_token * moe->top_k + k, result = by_expert || per_rank ? row : at;
  sl_ptx_st_relaxed_sys_2x32_if(
      own && per_rank && k == 0, got->token_tickets + by_token, ticket.impl[0],
      sl_ptx_select((entry & SL_IMPL_MOE_ROW_FOLLOWS) != 0, ticket.impl[1], 0));
  sl_ptx_st_weak_if(own, got->topk_ids + at, 4, sl_ptx_select(local, id, ~0U));
  sl_ptx_st_weak_if(own, got->topk_weights + at, 4, sl_ptx_select(local, weight, 0));
  sl_ptx_st_weak_if(own, moe->impl.results_at + at, 4,
                    sl_ptx_select(local, result, SL_IMPL_MOE_NOWHERE));
  return row;
}

/* Lists the chunk that holds the run's tokens from `token` to `end_token`. */
SL_DEVICE void sl_impl_moe_walk(const sl_moe_call *call, const sl_impl_moe_share *share,
                                const sl_impl_moe_run *run, sl_u32 lanes, sl_u32 token,
                                sl_u32 end_token) {
  const sl_moe *moe = &call->impl.moe;
  sl_impl_moe_shared *shared = sl_impl_moe_get_shared();
  sl_u32 members = sl_impl_first_lanes(lanes), lane = sl_impl_moe_here().thread;
  sl_u32 entries = (end_token - token) * moe->top_k;
  SL_IMPL_NO_UNROLL for (sl_u32 base = 0; base < entries; base += lanes) {
    sl_u32 at = base + lane, its = token + at / moe->top_k;
    sl_u32 entry = at < entries ? shared->entry[at] : SL_IMPL_MOE_NO_EXPERT;
    sl_u32 e = sl_impl_moe_counted(moe, share, entry), alike = sl_ptx_match_any(members, e);
    sl_bool counted = e < share->experts;
    sl_u32 *before = shared->before + sl_ptx_select(counted, e, 0);
    sl_u32 position = *before + (sl_u32)SL_IMPL_POPCOUNT(alike & ((1U << lane) - 1));
    sl_ptx_warp_sync(members);
    sl_ptx_red_inc_relaxed_shared_if(counted, before);
    sl_ptx_warp_sync(members);
    if (at >= entries) continue;
    shared->weight[at] =
        sl_impl_moe_list_entry(call, share, run->source, its, at % moe->top_k, entry,
                               shared->weight[at], position, its * share->pieces >= run->piece);
  }
}

#endif
