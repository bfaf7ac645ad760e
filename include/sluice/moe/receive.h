/* The receiving half of dispatch: rows go from their slots to moe.received, and headers become a
 * list for each local expert. No branch depends on an id, weight or payload.
 *
 * Several experts may need a row, and its slot can be read only once, so the kit reads every row
 * that was sent and the experts read the copy. A header tells which rows to wait for, and vouches
 * for none of their packs. */
#ifndef SL_MOE_RECEIVE_H
#define SL_MOE_RECEIVE_H

#include "../fuse/block.h"
#include "../ptx/memory.h"
#include "call.h"

#define SL_IMPL_MOE_DEPTH 4 /* packs of a row that one thread has in flight */

/* The count that a thread received last, which it need not poll again. */
typedef struct sl_impl_moe_last_count {
  int source;
  sl_u32 tokens;
} sl_impl_moe_last_count;

/* Waits for a source's count and, if `asks` and the count includes the token, for that token's
 * first entry. Returns the count, or 0 if the wait gave up. */
SL_DEVICE sl_u32 sl_impl_moe_await_header(sl_moe_call *call, sl_impl_moe_last_count *last,
                                          int source, sl_bool asks, sl_u32 token, sl_u32 *entry) {
  const sl_moe *moe = &call->impl.moe;
  const char *inbox = moe->impl.peers.inbox;
  sl_u32 epoch = call->impl.epoch;
  sl_bool known = last->source == source;
  sl_pack count = sl_impl_moe_with_flags(known ? last->tokens : 0, 0, epoch), first = count;
  const char *count_at = inbox + sl_impl_moe_count_at(moe, epoch, source);
  const char *first_at = inbox + sl_impl_moe_entry_at(moe, epoch, source, token * moe->top_k);
  sl_bool live = sl_ranks_has(call->impl.live, source);
  asks &= live && token < (known ? last->tokens : moe->max_tokens);
  for (sl_impl_wait wait = sl_impl_no_wait();;) {
    count = sl_ptx_ld_relaxed_sys_2x64_if(live && !known, count_at, count);
    first = sl_ptx_ld_relaxed_sys_2x64_if(asks, first_at, first);
    sl_u32 late = sl_ptx_select(token < count.word[0], sl_impl_moe_lateness(first, epoch), 0);
    if ((late | sl_impl_moe_lateness(count, epoch)) == 0) break;
    if (sl_impl_moe_gives_up(call, &wait)) {
      sl_impl_moe_record_missing(call, source);
      count.word[0] = 0;
      break;
    }
  }
  last->source = source;
  last->tokens = count.word[0];
  *entry = first.word[0];
  return last->tokens;
}

/* ---- The lists ---- */

/* Waits for a source's entries from `slot` on: a batch, or as many as lie below end. Tells whether
 * they came. The others name no expert. */
SL_DEVICE sl_bool sl_impl_moe_read_entries(sl_moe_call *call, int source, sl_u32 slot, sl_u32 end,
                                           sl_pack *got) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 epoch = call->impl.epoch;
  const char *at = moe->impl.peers.inbox + sl_impl_moe_entry_at(moe, epoch, source, slot);
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    got[k] = sl_impl_moe_with_flags(SL_IMPL_MOE_NO_EXPERT, 0, epoch);
  }
  for (sl_impl_wait wait = sl_impl_no_wait();;) {
    SL_UNROLL for (sl_u32 k = 0; k < SL_BATCH; k++) {
      got[k] =
          sl_ptx_ld_relaxed_sys_2x64_if(slot + k < end, at + (sl_u64)k * SL_PACK_BYTES, got[k]);
    }
    sl_u32 late = 0;
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) late |= sl_impl_moe_lateness(got[k], epoch);
    if (late == 0) return 1;
    if (sl_impl_moe_gives_up(call, &wait)) {
      sl_impl_moe_record_missing(call, source);
      return 0;
    }
  }
}

/* Entries of the local experts before one expert, and of that expert. */
typedef struct sl_impl_moe_tally {
  SL_IMPL_ALIGNED(8) sl_u32 before;
  sl_u32 own;
} sl_impl_moe_tally;

/* Counts this thread's share of all headers for a local expert. Shares follow the threads' order.
 * With `lists` it writes the expert's entries too, from number `position` on.
 * Constant: lists. */
SL_DEVICE sl_impl_moe_tally sl_impl_moe_scan_entries(sl_moe_call *call,
                                                     sl_impl_moe_last_count *last, sl_u32 expert,
                                                     sl_bool lists, sl_u32 position) {
  const sl_moe *moe = &call->impl.moe;
  sl_ptx_position place = sl_ptx_get_position();
  sl_u32 ranks = (sl_u32)moe->ranks;
  sl_u32 sharers = sl_ptx_max_u32(place.threads / ranks, 1); /* threads on one source */
  sl_u32 sources = (ranks - 1) / place.threads + 1;          /* sources on one thread */
  sl_u32 from = place.thread / sharers * sources;

  sl_impl_moe_tally tally = {0, 0};
  SL_IMPL_NO_UNROLL for (sl_u32 source = from; source < from + sources && source < ranks;
                         source++) {
    sl_u32 unused = 0,
           entries = sl_impl_moe_await_header(call, last, (int)source, 0, 0, &unused) * moe->top_k;
    sl_u32 share = (entries + sharers - 1) / sharers, slot = place.thread % sharers * share;
    sl_u32 end = sl_ptx_min_u32(slot + share, entries);
    SL_IMPL_NO_UNROLL for (; slot < end; slot += SL_BATCH) {
      sl_pack got[SL_BATCH];
      if (!sl_impl_moe_read_entries(call, (int)source, slot, end, got)) break;
      SL_UNROLL for (sl_u32 k = 0; k < SL_BATCH; k++) {
        sl_u32 local = (got[k].word[0] & SL_IMPL_MOE_NO_EXPERT) - moe->first_expert;
        if (lists) {
          sl_u32 i = position + tally.own, token = got[k].word[0] >> SL_IMPL_MOE_TOKEN_SHIFT;
          sl_u32 address = SL_IMPL_TICKET_MARK | source << SL_IMPL_TICKET_RANK_SHIFT |
                           token << SL_IMPL_TICKET_TOKEN_SHIFT | (slot + k - token * moe->top_k);
          sl_ptx_st_weak_if(local == expert, moe->received.row_of + i, 4,
                            source * moe->max_tokens + token);
          sl_ptx_st_weak_if(local == expert, moe->received.weights + i, 4, got[k].word[2]);
          sl_ptx_st_relaxed_sys_2x32_if(local == expert, moe->received.tickets + i,
                                        call->impl.epoch + moe->impl.salt, address);
        }
        tally.before += local < expert;
        tally.own += local == expert;
      }
    }
  }
  return tally;
}

/* The sum of the block's tallies. `earlier` receives that of `own` over the threads before this. */
SL_DEVICE sl_impl_moe_tally sl_impl_moe_add_tallies(sl_impl_moe_tally mine, sl_u32 *earlier) {
  SL_PTX_SHARED sl_u32 of_warp[SL_IMPL_WARP][2];
  sl_ptx_position place = sl_ptx_get_position();
  sl_u32 warp = place.thread / SL_IMPL_WARP, lane = place.thread % SL_IMPL_WARP;
  sl_u32 lanes = sl_ptx_min_u32(place.threads - SL_IMPL_WARP * warp, SL_IMPL_WARP);
  sl_u32 members = sl_impl_first_lanes(lanes);

  sl_impl_moe_tally sum = mine;
  SL_UNROLL for (sl_u32 distance = 1; distance < SL_IMPL_WARP; distance *= 2) {
    sl_bool reaches = lane >= distance;
    sl_u32 other = reaches ? lane - distance : lane;
    sum.before += sl_ptx_select(reaches, sl_ptx_shuffle(members, sum.before, other), 0);
    sum.own += sl_ptx_select(reaches, sl_ptx_shuffle(members, sum.own, other), 0);
  }
  if (lane == lanes - 1) {
    of_warp[warp][0] = sum.before;
    of_warp[warp][1] = sum.own;
  }
  sl_ptx_block_sync();

  sl_impl_moe_tally total = {0, 0};
  *earlier = sum.own - mine.own;
  SL_IMPL_NO_UNROLL for (sl_u32 w = 0; SL_IMPL_WARP * w < place.threads; w++) {
    total.before += of_warp[w][0];
    total.own += of_warp[w][1];
    *earlier += sl_ptx_select(w < warp, of_warp[w][1], 0);
  }
  return total;
}

/* A block lists one expert at a time, and learns from the headers alone where its list starts.
 * The grid's last blocks go first, because rows keep the first ones busiest. */
SL_DEVICE void sl_impl_moe_list(sl_moe_call *call) {
  const sl_moe *moe = &call->impl.moe;
  sl_ptx_position place = sl_ptx_get_position();
  sl_impl_moe_last_count last = {-1, 0};
  SL_IMPL_NO_UNROLL for (sl_u64 e = place.blocks - 1 - place.block; e < moe->local_experts;
                         e += place.blocks) {
    sl_u32 earlier = 0;
    sl_impl_moe_tally total =
        sl_impl_moe_add_tallies(sl_impl_moe_scan_entries(call, &last, (sl_u32)e, 0, 0), &earlier);
    sl_ptx_st_weak_if(place.thread == 0, moe->received.counts + e, 4, total.own);
    sl_ptx_st_weak_if(place.thread == 0, moe->received.starts + e + 1, 4, total.before + total.own);

    /* This barrier frees the shared sums. It also spares the block a second deadline. */
    call->status = sl_impl_block_status(&moe->impl.faults, call->status);
    sl_impl_moe_scan_entries(call, &last, (sl_u32)e, 1, total.before + earlier);
  }
}

/* ---- The rows ---- */

/* Copies packs index, index + 32 and so on of a row, if it was sent here, and tells whether all
 * came. */
SL_DEVICE sl_bool sl_impl_moe_copy(sl_moe_call *call, int source, sl_u32 token, sl_bool sent,
                                   sl_u32 index) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 wanted = 0;
  SL_UNROLL for (sl_u32 k = 0; k < SL_IMPL_MOE_DEPTH; k++) {
    wanted |= (sl_u32)(index + k * SL_IMPL_GROUP_LANES < moe->impl.wire_packs) << k;
  }
  wanted = sl_ptx_select(sent, wanted, 0);

  sl_impl_slot got[SL_IMPL_MOE_DEPTH];
  char *at = moe->impl.peers.inbox + (sl_u64)index * SL_PACK_BYTES +
             sl_impl_moe_row_at(moe, source, token);
  sl_u32 arrived = sl_impl_moe_await_packs(call, at, wanted, SL_IMPL_MOE_DEPTH, got);

  const sl_moe_received *to = &moe->received;
  sl_u64 row = (sl_u32)source * moe->max_tokens + token;
  char *values = to->rows + row * to->row_bytes;
  char *scales = (char *)(to->scales + row * to->row_scales);
  SL_UNROLL for (sl_u32 k = 0; k < SL_IMPL_MOE_DEPTH; k++) {
    sl_u32 offset = (index + k * SL_IMPL_GROUP_LANES) * SL_PACK_BYTES;
    char *copy = offset < to->row_bytes ? values + offset : scales + (offset - to->row_bytes);
    sl_ptx_st_weak_pack_if(sl_ptx_bit(arrived, (int)k), copy, got[k].row[0]);
  }
  if (arrived != wanted) sl_impl_moe_record_missing(call, source);
  return arrived == wanted;
}

/* Groups of 32 threads, or a whole grid of fewer, take pieces of rows. A group keeps to one source,
 * so that a late source holds up no other's rows, and stops at that source's count. Every source
 * has a group. */
SL_DEVICE void sl_impl_moe_copy_rows(sl_moe_call *call) {
  const sl_moe *moe = &call->impl.moe;
  sl_u64 thread = sl_ptx_thread_in_grid();
  sl_u32 threads = sl_impl_moe_threads() < 1U << 30 ? (sl_u32)sl_impl_moe_threads() : 1U << 30;
  sl_u32 width = sl_ptx_min_u32(threads, SL_IMPL_GROUP_LANES), groups = threads / width;
  if (thread >= (sl_u64)groups * width) return;

  sl_u32 ranks = (sl_u32)moe->ranks, sharers = sl_ptx_max_u32(groups / ranks, 1);
  sl_u32 piece_packs = SL_IMPL_GROUP_LANES * SL_IMPL_MOE_DEPTH;
  sl_u32 pieces = (moe->impl.wire_packs - 1) / piece_packs + 1; /* in a row */
  sl_u32 token_step = sharers / pieces, piece_step = sharers % pieces;
  sl_impl_moe_last_count last = {-1, 0};
  SL_IMPL_NO_UNROLL for (sl_u32 job = (sl_u32)thread / SL_IMPL_GROUP_LANES; job < ranks * sharers;
                         job += groups) {
    int source = (int)(job % ranks);
    sl_u32 token = job / ranks / pieces, piece = job / ranks % pieces, entry = 0;
    SL_IMPL_NO_UNROLL while (token <
                             sl_impl_moe_await_header(call, &last, source, 1, token, &entry)) {
      sl_bool sent = (entry & SL_IMPL_MOE_ROW_FOLLOWS) != 0;
      sl_bool came = 1;
      SL_IMPL_NO_UNROLL for (sl_u32 lane = (sl_u32)thread % SL_IMPL_GROUP_LANES;
                             lane < SL_IMPL_GROUP_LANES && came; lane += width) {
        came = sl_impl_moe_copy(call, source, token, sent, piece * piece_packs + lane);
      }
      if (!came) break;
      piece += piece_step;
      token += token_step + (piece >= pieces);
      piece -= piece >= pieces ? pieces : 0;
    }
  }
}

/* Waits for every live rank's tokens, fills moe.received for later kernels, and returns this
 * thread's status. After a fault that holds no result, but its row numbers stay in range.
 * Every thread of the grid calls it, after its own sends; it synchronises the block. A grid that
 * both sends and receives must be resident. */
SL_DEVICE sl_status sl_moe_receive(sl_moe_call *call) {
  sl_impl_moe_state *state = call->impl.moe.impl.state;
  if (sl_ptx_thread_in_grid() == 0) {
    sl_impl_moe_require(call, sl_ptx_ld_relaxed_sys(&state->received) == call->impl.epoch,
                        SL_BAD_STEP);
    sl_ptx_st_relaxed_sys_if(1, &state->received, 4, call->impl.epoch + 1);
  }
  call->impl.sends = 0;
  call->impl.received = 0; /* a late thread may have seen the store above */
  sl_impl_moe_list(call);
  sl_impl_moe_copy_rows(call);
  return call->status;
}

#endif
