/* The check that the ranks make the same call, for a kernel of rounds. call_types.h describes it.
 *
 *   sl_round round = sl_begin(channel, lane, SL_SENTINEL);
 *   sl_agree(&round, sl_describe("merge", count, SL_F32, sl_keep_all()), lanes);
 *   sl_broadcast(&round, in[lane]);
 *
 * Lane 0 sends the header once its round can send no more, which after sl_send is at its first
 * receive. Every lane polls the peers' headers beside its data. */
#ifndef SL_CHANNEL_AGREE_H
#define SL_CHANNEL_AGREE_H

#include "round.h"

/* If `on` holds, makes the round a reader of its call's header. Reader 0 also sends it. A lane that
 * is still paused is a round behind the peers', which no header would show. */
SL_DEVICE void sl_impl_open_header(sl_round *round, sl_bool on, sl_impl_arguments arguments,
                                   sl_u32 reader, sl_bool last) {
  const sl_channel *channel = &round->impl.channel;
  round->impl.header = sl_impl_next_header(channel, on, arguments);
  sl_u32 paused =
      sl_ptx_ld_relaxed_sys_if(on && round->impl.lane < channel->lanes,
                               (const sl_u32 *)(channel->impl.paused + round->impl.lane), 0);
  if (on) sl_impl_count_reader(channel, reader, last);
  sl_impl_require(round, paused == 0, SL_IMPL_LANE_BUSY);
  round->impl.shape_hash = on ? sl_impl_shape_hash(arguments) : 0;
  round->impl.has_header = 1;
  round->impl.arguments = arguments;
  round->impl.owes_header = on && reader == 0;
}

/* sl_agree in a round that may not be its lane's first. */
SL_DEVICE void sl_impl_agree_if(sl_round *round, sl_bool on, sl_call call, sl_u64 lanes) {
  const sl_channel *channel = &round->impl.channel;
  sl_u32 lane = round->impl.lane;
  if (lanes > SL_IMPL_MOST_READERS) lanes = SL_IMPL_MOST_READERS;
  sl_impl_open_header(round, on && lane < lanes,
                      sl_impl_arguments_of(call, channel->impl.tag, channel->ranks), lane,
                      lane + 1 == lanes);
  sl_impl_require(round, call.root == SL_NOBODY || sl_ranks_has(sl_live(round), call.root),
                  SL_IMPL_NO_SUCH_RANK);
  sl_impl_record_misuse(round);
}

/* Makes the round fault with SL_MISMATCH unless every live rank describes the same call and has the
 * same tag. The rounds of lanes 0 to lanes - 1 each call it after sl_begin, and before they send.
 * Rounds that sl_next opens need it no more. The next call on the channel comes in a later launch,
 * or after sl_next_call. After sl_resume it compares only with what this rank described before the
 * pause: the name, count and type. */
SL_DEVICE void sl_agree(sl_round *round, sl_call call, sl_u32 lanes) {
  if (round->impl.paused) {
    sl_u32 own = sl_impl_shape_hash(sl_impl_arguments_of(call, 0, round->ranks));
    sl_impl_require(round, round->impl.shape_hash == 0 || round->impl.shape_hash == own,
                    SL_IMPL_HALVES_DIFFER);
    sl_impl_record_misuse(round);
    return;
  }
  sl_impl_require(round, round->impl.lane < lanes && round->impl.may_agree, SL_IMPL_AGREE_ORDER);
  round->impl.may_agree = 0;
  sl_impl_agree_if(round, round->impl.channel.impl.unchecked == 0, call, lanes);
}

/* After the round's sends: sends the header, if this round is the one. */
SL_DEVICE void sl_impl_send_header(sl_round *round, sl_u32 payload) {
  const sl_channel *channel = &round->impl.channel;
  sl_impl_header header = round->impl.header;
  sl_bool sends = round->impl.owes_header && round->impl.active;
  round->impl.owes_header = round->impl.may_agree = 0;
  if (!sends) return;

  sl_impl_record_call(channel, round->impl.arguments);
  if (SL_PTX_SM90 && (round->impl.multicast_status | channel->impl.unicasts) == 0) {
    char *at = sl_impl_header_stage(channel->impl.header_multicast, header);
    sl_ptx_multimem_st_relaxed_sys_scalar(at, SL_IMPL_HEADER_BYTES,
                                          sl_impl_with_payload(header, payload));
    return;
  }
  SL_IMPL_NO_UNROLL for (int first = sl_impl_first_send_batch(&channel->impl.peers); first >= 0;
                         first =
                             sl_impl_next_send_batch(&channel->impl.peers, channel->ranks, first)) {
    sl_impl_send_header_batch(channel, header, payload, first, sl_impl_live_batch(round, first));
  }
}

/* For a thread that polls no batch: waits for the signatures of the batch at first, and of every
 * `step`-th rank's from there on. */
SL_DEVICE void sl_impl_await_signatures(sl_round *round, int first, int step) {
  const sl_channel *channel = &round->impl.channel;
  sl_impl_header header = round->impl.header;
  SL_IMPL_NO_UNROLL for (; header.awaited && first < round->ranks; first += step) {
    for (sl_impl_wait wait = sl_impl_no_wait();;) {
      sl_u32 late =
          sl_impl_poll_signatures(channel, header, first, sl_impl_live_batch(round, first));
      sl_impl_time_ranks(&channel->impl.faults, &wait, first, late);
      if (late == 0 ||
          sl_impl_give_up(round,
                          sl_impl_keep_awaiting_headers(channel, header, &wait, round->status),
                          first, late))
        break;
    }
  }
}

#endif
