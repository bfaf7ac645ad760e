/* The counted-line sum, SL_ATOMIC: ranks add into the root's memory, which holds one line where the
 * other formats hold a slot for each rank.
 *
 *   | thread 0: w0 w1 w2 w3 | thread 1 ... | thread 7: w28 w29 w30  1 |    128 bytes
 *
 * The last word of a line carries a 1, so the line is complete when that has added up to the number
 * of live ranks. This needs a warp's atomics on one line to land together, which PTX does not
 * promise: creating an SL_COUNTED channel is the opt-in. The order of addition is not fixed. The
 * root clears a line as it reads it, under the rule for sentinels in channel/end.h. The words that
 * counters displace travel in an extra line after every 31. */
#ifndef SL_COLLECTIVES_ATOMIC_H
#define SL_COLLECTIVES_ATOMIC_H

#include "../channel/sweep.h"
#include "../pack/buffer.h"

/* Gives the threads of a line one status, so that all of them add or none does. */
SL_DEVICE void sl_impl_share_line_status(sl_round *round, sl_u32 members) {
  sl_u32 faulted = sl_ptx_ballot(members, round->status != SL_OK);
  if (faulted == 0) return;
  sl_u32 fault = sl_ptx_shuffle(members, (sl_u32)round->status, (sl_u32)sl_ptx_lowest_bit(faulted));
  sl_impl_take_status(round, (sl_status)fault);
}

/* The word whose first element is this number. */
SL_DEVICE sl_u32 sl_impl_counter(int number, sl_type type) {
  sl_acc acc = sl_acc_zero();
  acc.value[0] = (float)number;
  return sl_narrow(acc, type).word[0];
}

/* On the root: waits until the line is complete, and takes this thread's pack out of it. */
SL_DEVICE sl_pack sl_impl_take_line(sl_round *round, sl_u32 members, sl_bool counts, char *at,
                                    sl_type type) {
  const sl_channel *channel = &round->impl.channel;
  sl_ranks live = sl_live(round);
  sl_u32 full = sl_impl_counter(sl_ranks_count(live), type);
  sl_impl_wait wait = sl_impl_no_wait();
  while (sl_ptx_ld_acquire_sys_if(counts && round->status == SL_OK, at + 12, full) != full) {
    sl_impl_reason reason =
        sl_impl_keep_awaiting_headers(channel, round->impl.header, &wait, SL_OK);
    if (reason == SL_IMPL_NO_FAULT) continue;
    live = sl_ranks_without(live, round->rank); /* a counter cannot tell which of them is late */
    for (int first = 0; first < round->ranks; first += SL_BATCH)
      sl_impl_give_up(round, reason, first, sl_impl_ranks_batch(live, first));
  }
  sl_ptx_warp_sync(members); /* puts the other seven loads after the acquire */
  sl_impl_share_line_status(round, members);
  sl_pack sum = sl_ptx_ld_relaxed_sys_4x32_if(round->status == SL_OK, at, sl_pack_zero());
  sl_ptx_st_relaxed_sys_4x32_if(round->status == SL_OK, at, sl_pack_zero());
  return sum;
}

/* Sums a line over the live ranks, in a round on an SL_COUNTED channel, and returns this thread's
 * pack of it on every rank. It is the round's only send and receive. Eight threads call it together
 * with the same root: lanes 8n to 8n + 7 of a warp, on lanes 8m to 8m + 7 of the channel. The last
 * word of the eighth one's pack is not carried.
 * Constant: type. */
SL_DEVICE sl_pack sl_line_sum(sl_round *round, int root, sl_pack pack, sl_type type) {
  const sl_channel *channel = &round->impl.channel;
  sl_u32 request = sl_impl_request(type, SL_SUM, SL_ATOMIC, round->impl.wire);
  sl_status refusal = SL_PTX_SM90 ? sl_impl_check_supported(channel, request)
                                  : sl_impl_fail_unsupported(channel, SL_IMPL_NEEDS_SM90, request);
  sl_impl_take_status(round, refusal);

  sl_u32 place = sl_ptx_laneid() % SL_IMPL_LINE_LANES, members = 0xFFU << (sl_ptx_laneid() - place);
  sl_impl_require(round, round->impl.lane % SL_IMPL_LINE_LANES == place, SL_IMPL_LINE_MISALIGNED);
  sl_impl_set_root(round, root);
  sl_bool counts = place == SL_IMPL_LINE_LANES - 1;
  pack.word[3] = sl_ptx_select(counts, sl_impl_counter(1, type), pack.word[3]);
  char *at = sl_impl_outbox(round, root) + sl_impl_polled_bytes(channel->lanes, 1, SL_COUNTED);

  sl_impl_record_misuse(round);
  sl_impl_share_line_status(round, members);
  sl_ptx_warp_sync(members); /* so that the eight adds are one instruction */
  sl_ptx_red_relaxed_sys_pack_if(round->status == SL_OK, at, type, pack);
  sl_impl_send_header(round, 0);

  /* Seven threads share the headers, while on the root the eighth waits for the counter. */
  if (!counts) sl_impl_await_signatures(round, (int)place * SL_BATCH, 7 * SL_BATCH);
  if (round->collects) {
    pack = sl_impl_take_line(round, members, counts, at, type);
  } else {
    sl_impl_share_line_status(round, members);
  }
  round->impl.header.awaited = 0;
  return sl_impl_pass_on(round, pack);
}

typedef struct sl_impl_line_index {
  sl_bool extra;
  sl_u64 index; /* the message's pack; in an extra line, the first of four packs a line apart */
} sl_impl_line_index;

/* What the sweep's current pack carries. */
SL_DEVICE sl_impl_line_index sl_impl_line_index_of(const sl_sweep *sweep) {
  sl_u64 line = sweep->index / SL_IMPL_LINE_LANES, place = sweep->index % SL_IMPL_LINE_LANES;
  sl_u64 first = line / (SL_IMPL_DATA_LINES + 1) * SL_IMPL_DATA_LINES,
         nth = line % (SL_IMPL_DATA_LINES + 1);
  sl_impl_line_index at_line;
  at_line.extra = nth == SL_IMPL_DATA_LINES || line + 1 == sweep->packs / SL_IMPL_LINE_LANES;
  at_line.index = at_line.extra ? (first + 4 * place + 1) * SL_IMPL_LINE_LANES - 1
                                : (first + nth) * SL_IMPL_LINE_LANES + place;
  return at_line;
}

/* The count that ends a pack before its counter. The word there is another thread's, which in place
 * may be writing it. */
SL_DEVICE sl_u64 sl_impl_count_before_counter(sl_u64 index, sl_bool counts, sl_u64 count,
                                              sl_type type) {
  sl_u64 before = (index * SL_PACK_BYTES + 12) >> sl_impl_type_shift(type);
  return counts && before < count ? before : count;
}

/* In both, counts tells that the pack's last word is a counter. */
SL_DEVICE sl_pack sl_impl_load_line(const void *in, sl_impl_line_index at_line, sl_bool counts,
                                    sl_u64 count, sl_type type) {
  if (!at_line.extra) {
    count = sl_impl_count_before_counter(at_line.index, counts, count, type);
    return sl_load(in, at_line.index, count, type);
  }
  sl_pack pack;
  SL_UNROLL for (int w = 0; w < 4; w++) {
    sl_u64 index = at_line.index + (sl_u64)w * SL_IMPL_LINE_LANES;
    int bytes = counts && w == 3 ? 0 : sl_impl_bytes_inside(index, count, type) - 12;
    pack.word[w] = sl_impl_read_word((const char *)in + index * SL_PACK_BYTES + 12, bytes, type);
  }
  return pack;
}

SL_DEVICE void sl_impl_store_line(void *out, sl_impl_line_index at_line, sl_bool counts,
                                  sl_u64 count, sl_type type, sl_pack pack) {
  if (!at_line.extra) {
    count = sl_impl_count_before_counter(at_line.index, counts, count, type);
    sl_store(out, at_line.index, count, type, pack);
    return;
  }
  SL_UNROLL for (int w = 0; w < 4; w++) {
    sl_u64 index = at_line.index + (sl_u64)w * SL_IMPL_LINE_LANES;
    int bytes = counts && w == 3 ? 0 : sl_impl_bytes_inside(index, count, type) - 12;
    sl_impl_write_word((char *)out + index * SL_PACK_BYTES + 12, bytes, type, pack.word[w]);
  }
}

/* sl_all_reduce by SL_ATOMIC. This rank keeps the first out_count elements of the result. */
SL_DEVICE sl_status sl_impl_atomic_sum(sl_channel channel, sl_call call, const void *in, void *out,
                                       sl_u64 out_count) {
  sl_filter filter = call.filter;
  sl_u64 count = call.count, packs = sl_packs(count, call.type);
  sl_type type = call.type;
  if (sl_ptx_get_position().threads % SL_IMPL_LINE_LANES != 0) {
    return sl_impl_fail_unsupported(&channel, SL_IMPL_NEEDS_WHOLE_LINES,
                                    sl_impl_request(type, SL_SUM, SL_ATOMIC, SL_COUNTED));
  }
  /* The threads of a line must stay together, which another format's number of lanes need not
   * allow. */
  if (channel.wire != SL_COUNTED) return sl_fail(channel, SL_BAD_WIRE);

  float weight = sl_impl_own_weight(filter, channel.rank);
  packs += packs == 0 && channel.impl.unchecked == 0; /* the header takes whole lines too */
  sl_sweep sweep = sl_sweep_over(channel, sl_impl_counted_packs(packs), SL_COUNTED);
  sl_sweep_agree(&sweep, call);
  while (sweep.index < sweep.packs) {
    sl_impl_line_index at_line = sl_impl_line_index_of(&sweep);
    sl_bool counts = sweep.index % SL_IMPL_LINE_LANES == SL_IMPL_LINE_LANES - 1;
    sl_pack pack = sl_impl_load_line(in, at_line, counts, count, type);
    sl_round round = sl_sweep_begin(&sweep);
    int root = sl_root_of(&round, round.impl.lane / SL_IMPL_LINE_LANES,
                          sl_impl_pass_lanes(&sweep) / SL_IMPL_LINE_LANES);
    pack =
        sl_line_sum(&round, root, sl_impl_filtered(pack, filter, channel.rank, weight, type), type);
    if (round.status == SL_OK) sl_impl_store_line(out, at_line, counts, out_count, type, pack);
    sl_sweep_end(&sweep, &round);
  }
  return sweep.status;
}

#endif
