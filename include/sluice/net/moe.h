/* Routed tokens across nodes. The calls and their order are those of moe/moe.h, but for:
 *
 *   sl_moe_receive(&call)                      sl_net_moe_receive(&call)
 *   between the returns and the combines       sl_net_moe_relay(&call, SL_BF16)
 *   sl_moe_finish(&call, results, out, type)   sl_net_moe_finish(&call, results, out, type)
 *
 * net_nccl.h makes the buffer. On one node they do what the others do. moe_layout.h has the
 * protocol, moe_dispatch.h the way out, and this file the way back. */
#ifndef SL_NET_MOE_H
#define SL_NET_MOE_H

#include "moe_dispatch.h"

/* The rank that owes the result in a slot. */
SL_DEVICE int sl_impl_moe_result_rank(const sl_moe *moe, const sl_u64 *entries, sl_ranks peers,
                                      sl_u32 slot) {
  if (moe->returns == SL_PER_RANK)
    return (int)moe->impl.first_rank + sl_impl_nth_rank(peers, SL_MAX_RANKS, (int)slot);
  return (int)sl_impl_moe_rank_of(moe, (sl_u32)entries[slot] & SL_IMPL_MOE_NO_EXPERT);
}

/* Waits for this node's results for a token of the gateway's peer, and writes its rows of the
 * reply. Returns how many those are. */
SL_DEVICE sl_u32 sl_impl_collect_results(sl_moe_call *call, sl_impl_gateway gateway, sl_u32 token,
                                         sl_impl_moe_reach reach, sl_pack *rows, sl_type type) {
  const sl_moe *moe = &call->impl.moe;
  sl_ptx_position here = sl_ptx_get_position();
  sl_bool adds = moe->returns == SL_PER_RANK;
  sl_u32 slots = adds ? (sl_u32)((1ULL << sl_ranks_count(reach.peers)) - 1) : reach.choices;
  sl_u32 home = sl_impl_moe_home_of(moe, gateway.rank, token).token;
  SL_IMPL_NO_UNROLL for (sl_u32 index = here.thread; index < moe->packs; index += here.threads) {
    sl_pack *to = rows + index;
    sl_acc sum = sl_acc_zero();
    SL_IMPL_NO_UNROLL for (sl_u32 first = 0; first < moe->top_k; first += SL_BATCH) {
      sl_pack got[SL_BATCH];
      char *at = moe->impl.peers.inbox + sl_impl_moe_return_at(moe, home, first, index);
      sl_u32 wanted = slots >> first & SL_IMPL_FULL_BATCH;
      sl_impl_moe_poll_packs(at, wanted, SL_BATCH, got);
      sl_u32 arrived = sl_impl_moe_await_packs(call, at, wanted, SL_BATCH, got);
      SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
        sl_bool came = sl_ptx_bit(arrived, k);
        sum = sl_mask_fma(sum, got[k], type, sl_mask_if(came), 1.0f);
        sl_ptx_st_weak_pack_if(came && !adds, to, got[k]);
        to += came && !adds ? moe->packs : 0;
      }
      SL_IMPL_NO_UNROLL for (sl_u32 late = wanted ^ arrived; late != 0; late &= late - 1) {
        sl_impl_moe_record_missing(
            call, sl_impl_moe_result_rank(moe, sl_impl_moe_entries_of(call, gateway.rank, token),
                                          reach.peers, first + sl_ptx_lowest_bit(late)));
      }
    }
    sl_ptx_st_weak_pack_if(adds, to, sl_narrow(sum, type));
  }
  return adds ? 1 : (sl_u32)SL_IMPL_POPCOUNT(slots);
}

SL_DEVICE void sl_impl_put_reply(sl_moe_call *call, sl_impl_gateway gateway, sl_type type) {
  const sl_moe *moe = &call->impl.moe;
  if (!sl_impl_gateway_may_put(call, gateway, SL_IMPL_MOE_REPLY) || call->status != SL_OK) return;
  char *memory = moe->impl.peers.inbox;
  sl_u64 from = sl_impl_reply_outbox_at(moe, gateway.number), packs = 0;
  sl_u32 tokens =
      *(const sl_u32 *)(memory + sl_impl_moe_count_at(moe, call->impl.epoch, (int)gateway.rank));
  sl_u32 below = 0;
  SL_IMPL_NO_UNROLL for (sl_u32 token = gateway.link; token < tokens; token += moe->impl.links) {
    sl_impl_moe_reach reach = sl_impl_moe_reach_of(
        moe, sl_impl_moe_entries_of(call, gateway.rank, token), moe->impl.node);
    below += reach.below;
    if (reach.choices == 0) continue;
    packs += (sl_u64)moe->packs * sl_impl_collect_results(call, gateway, token, reach,
                                                          (sl_pack *)(memory + from) + packs, type);
  }
  call->status = sl_impl_block_status(&moe->impl.faults, call->status);
  if (call->status != SL_OK) return;
  sl_impl_gateway_put(moe, gateway, sl_impl_reply_inbox_at(moe, gateway.link, below), from,
                      packs * SL_PACK_BYTES);
}

/* Waits for the peer's reply, and puts its rows in this rank's slots, where the combine finds them.
 */
SL_DEVICE void sl_impl_take_reply(sl_moe_call *call, sl_impl_gateway gateway) {
  const sl_moe *moe = &call->impl.moe;
  sl_ptx_position here = sl_ptx_get_position();
  char *memory = moe->impl.peers.inbox;
  sl_u32 row = 0;
  SL_IMPL_NO_UNROLL for (sl_u32 token = gateway.link; token < call->tokens;
                         token += moe->impl.links) {
    row += sl_impl_moe_reach_of(moe, sl_impl_moe_entries_of(call, (sl_u32)moe->rank, token),
                                gateway.node)
               .below;
  }
  if (!sl_impl_gateway_await(call, gateway, SL_IMPL_MOE_REPLY)) return;

  SL_IMPL_NO_UNROLL for (sl_u32 token = gateway.link; token < call->tokens;
                         token += moe->impl.links) {
    sl_impl_moe_reach reach = sl_impl_moe_reach_of(
        moe, sl_impl_moe_entries_of(call, (sl_u32)moe->rank, token), gateway.node);
    sl_u32 slots =
        moe->returns == SL_PER_RANK && reach.choices != 0 ? 1U << reach.slot : reach.choices;
    SL_IMPL_NO_UNROLL for (; slots != 0; slots &= slots - 1, row++) {
      SL_IMPL_NO_UNROLL for (sl_u32 index = here.thread; index < moe->packs;
                             index += SL_IMPL_MOE_DEPTH * here.threads) {
        sl_pack got[SL_IMPL_MOE_DEPTH];
        sl_impl_gateway_load(memory + sl_impl_reply_inbox_at(moe, gateway.link, row), index,
                             moe->packs, got);
        SL_UNROLL for (sl_u32 k = 0; k < SL_IMPL_MOE_DEPTH; k++) {
          sl_u32 at = index + k * here.threads;
          sl_impl_put_if(at < moe->packs,
                         memory + sl_impl_moe_return_at(moe, token, sl_ptx_lowest_bit(slots), at),
                         sl_impl_encode(got[k], 0, SL_SENTINEL), SL_SENTINEL);
        }
      }
    }
  }
}

/* Puts this node's results back along the rail, and brings in those for this rank's tokens. Every
 * thread of a resident grid calls it, after its own returns and before its combines, in that kernel
 * or between theirs. It synchronises the block, and returns the block's status.
 * Constant: type, which must be the buffer's. */
SL_DEVICE sl_status sl_net_moe_relay(sl_moe_call *call, sl_type type) {
  const sl_moe *moe = &call->impl.moe;
  sl_u32 gateways = sl_impl_gateways(moe), step = sl_impl_gateway_step(moe);
  sl_impl_moe_require(call, call->impl.received && type == moe->type,
                      call->impl.received ? SL_IMPL_MOE_TYPE : SL_IMPL_MOE_ORDER);
  call->status = sl_impl_block_status(&moe->impl.faults, call->status);
  if (call->status != SL_OK) return call->status;
  call->impl.received = 1; /* as a constant, which leaves the receive's code out of the waits */
  call->impl.relayed = 1;
  sl_ptx_st_relaxed_sys_if(sl_ptx_thread_in_grid() == 0, &moe->impl.state->relayed, 4,
                           call->impl.epoch + 1);
  SL_IMPL_NO_UNROLL for (sl_u32 number = sl_impl_first_gateway(); number < gateways;
                         number += step) {
    sl_impl_put_reply(call, sl_impl_gateway_of(moe, number), type);
  }
  if (call->status != SL_OK) return call->status;
  SL_IMPL_NO_UNROLL for (sl_u32 number = sl_impl_first_gateway(); number < gateways;
                         number += step) {
    sl_impl_take_reply(call, sl_impl_gateway_of(moe, number));
  }
  return call->status;
}

/* sl_moe_finish for a buffer that may span nodes.
 * Constant: type, which must be the buffer's. */
SL_DEVICE sl_status sl_net_moe_finish(sl_moe_call *call, const void *results, void *out,
                                      sl_type type) {
  sl_moe_return_all(call, results, type);
  sl_net_moe_relay(call, type);
  return sl_impl_moe_combine_all(call, out, type);
}

#endif
