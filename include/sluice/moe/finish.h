/* The way back for a library's GEMM, which knows nothing of tickets and leaves its results in
 * memory.
 *
 *   layout            returns          a row of results for each       which holds
 *   SL_EXPERT_MAJOR   either           row that was received           the expert's result
 *   SL_RANK_MAJOR     SL_PER_CHOICE    token and choice                the expert's result
 *   SL_RANK_MAJOR     SL_PER_RANK      token                           the weighted sum
 *
 * Rows have moe.hidden values and no gap. Those that hold no result are not read. */
#ifndef SL_MOE_FINISH_H
#define SL_MOE_FINISH_H

#include "../pack/buffer.h"
#include "combine.h"

/* This thread's place in a grid-stride loop over the packs of rows. */
typedef struct sl_impl_moe_cursor {
  sl_u32 row, index;
  sl_u32 row_step, index_step;
} sl_impl_moe_cursor;

SL_DEVICE sl_impl_moe_cursor sl_impl_moe_first_pack(const sl_moe *moe) {
  sl_u32 threads = sl_impl_moe_workers(), thread = (sl_u32)sl_ptx_thread_in_grid();
  sl_impl_moe_cursor at = {sl_ptx_thread_in_grid() < threads ? thread / moe->packs : ~0U,
                           thread % moe->packs, threads / moe->packs, threads % moe->packs};
  return at;
}

SL_DEVICE void sl_impl_moe_next_pack(const sl_moe *moe, sl_impl_moe_cursor *at) {
  at->index += at->index_step;
  at->row += at->row_step + (at->index >= moe->packs);
  at->index -= at->index >= moe->packs ? moe->packs : 0;
}

/* Returns pack number index of all that this rank has for a source's token. `whole` says that every
 * pack is aligned and full, and then a batch of loads is in flight together.
 * Constant: whole, type. */
SL_DEVICE void sl_impl_moe_return_token(sl_moe_call *call, const char *results, sl_u32 source,
                                        sl_u32 token, sl_u32 index, sl_bool whole, sl_type type) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 by_token = source * moe->max_tokens + token, batch = whole ? SL_BATCH : 1;
  sl_u32 row_bytes = moe->hidden * (sl_u32)sl_type_bytes(type);
  sl_bool per_rank = moe->returns == SL_PER_RANK, adds = moe->layout == SL_EXPERT_MAJOR, any = 0;
  sl_u64 ticket = sl_ptx_ld_weak_pair_if(per_rank, moe->received.token_tickets + by_token);
  sl_impl_moe_home home = sl_impl_moe_home_of(moe, source, token);
  sl_acc sum = sl_acc_zero();
  sl_pack only = sl_pack_zero();
  SL_IMPL_NO_UNROLL for (sl_u32 first = 0; first < moe->top_k; first += batch) {
    sl_u32 row[SL_BATCH], weight[SL_BATCH], local = 0;
    sl_pack got[SL_BATCH];
    SL_UNROLL for (sl_u32 k = 0; k < batch; k++) {
      sl_u32 at = by_token * moe->top_k + first + k;
      sl_bool inside = first + k < moe->top_k;
      row[k] = sl_ptx_ld_weak_if(inside, moe->impl.results_at + at, 4, SL_IMPL_MOE_NOWHERE);
      weight[k] =
          sl_ptx_ld_weak_if(inside && per_rank && adds, moe->received.topk_weights + at, 4, 0);
    }
    SL_UNROLL for (sl_u32 k = 0; k < batch; k++) {
      sl_bool reads = row[k] != SL_IMPL_MOE_NOWHERE;
      reads &= !(any && per_rank && !adds); /* the token's choices all name the one row */
      const char *at = sl_ptx_offset((char *)results + index * SL_PACK_BYTES, row[k], row_bytes);
      int bytes = reads ? sl_impl_bytes_inside(index, moe->hidden, type) : 0;
      got[k] = whole ? sl_ptx_ld_relaxed_sys_4x32_if(reads, at, sl_pack_zero())
                     : sl_impl_read_parts(at, SL_PACK_BYTES, bytes, type);
      local = sl_ptx_or_if(reads, local, 1U << k);
      any |= reads;
    }
    SL_UNROLL for (sl_u32 k = 0; k < batch; k++) {
      sl_bool reads = sl_ptx_bit(local, (int)k);
      if (!per_rank) {
        sl_impl_moe_put_result_if(reads, call, home, first + k, index, got[k]);
      } else if (adds) {
        sum = sl_mask_fma(sum, got[k], type, sl_mask_if(reads), sl_ptx_float(weight[k]));
      } else {
        only = sl_select(got[k], only, SL_U32, sl_mask_if(reads));
      }
    }
  }
  if (per_rank)
    sl_impl_moe_put_result_if(any, call, home, (sl_u32)(ticket >> 32) & 0xFF, index,
                              adds ? sl_narrow(sum, type) : only);
}

/* sl_moe_return for every pack of a buffer of results. Every thread of the grid calls it, and none
 * waits.
 * Constant: type, which must be the buffer's. */
SL_DEVICE void sl_moe_return_all(sl_moe_call *call, const void *results, sl_type type) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 ranks = (sl_u32)moe->ranks,
         most = sl_ptx_ld_weak_if(1, &moe->impl.state->most_tokens, 4, 0);
  sl_impl_moe_require(call, call->impl.received && type == moe->type,
                      call->impl.received ? SL_IMPL_MOE_TYPE : SL_IMPL_MOE_ORDER);
  if (call->status != SL_OK) return;
  sl_bool whole = sl_impl_is_whole(results, moe->packs - 1, moe->hidden, type);
  sl_impl_moe_cursor at = sl_impl_moe_first_pack(moe);
  SL_IMPL_NO_UNROLL while (at.row < most * ranks) {
    sl_u32 source = (at.row + (sl_u32)moe->rank + 1) % ranks; /* so not all ranks start with one */
    if (whole) {
      sl_impl_moe_return_token(call, (const char *)results, source, at.row / ranks, at.index, 1,
                               type);
    } else {
      sl_impl_moe_return_token(call, (const char *)results, source, at.row / ranks, at.index, 0,
                               type);
    }
    sl_impl_moe_next_pack(moe, &at);
  }
}

SL_DEVICE sl_status sl_impl_moe_combine_all(sl_moe_call *call, void *out, sl_type type) {
  const sl_moe *moe = &call->impl.moe;
  sl_impl_moe_cursor at = sl_impl_moe_first_pack(moe);
  SL_IMPL_NO_UNROLL while (at.row < call->tokens) {
    sl_pack sum = sl_narrow(sl_moe_combine(call, at.row, at.index, type), type);
    if (call->status != SL_OK) break;
    sl_store(sl_ptx_offset((char *)out, at.row, moe->hidden * (sl_u32)sl_type_bytes(type)),
             at.index, moe->hidden, type, sum);
    sl_impl_moe_next_pack(moe, &at);
  }
  return sl_moe_end(call);
}

/* Returns a buffer of results, combines this rank's tokens into out, and ends the call. out has a
 * row of moe.hidden values for each token, and must not overlap the results. Every thread of a
 * resident grid calls it, in a later kernel than the GEMM. A pack that has a fault is not written.
 * Constant: type, which must be the buffer's. */
SL_DEVICE sl_status sl_moe_finish(sl_moe_call *call, const void *results, void *out, sl_type type) {
  sl_impl_moe_require(call, call->impl.moe.nodes == 1, SL_IMPL_MOE_SPANS_NODES);
  sl_moe_return_all(call, results, type);
  return sl_impl_moe_combine_all(call, out, type);
}

#endif
