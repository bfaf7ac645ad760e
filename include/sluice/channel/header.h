/* Internal: the header of a call, one word from each live rank to each.
 *
 *   | stage 0: from rank 0 | from rank 1 | ... | stage 1 |
 *   | 31 bits of payload | flag |
 *
 * A rank sends it before it waits for anything. So receiving it proves that the peer's earlier
 * calls have finished, which acknowledges every slot that they read, on every lane. Every call that
 * has a header receives everyone's, so double buffering is enough, and so is a flag of one bit,
 * which flips with each use of its stage. */
#ifndef SL_CHANNEL_HEADER_H
#define SL_CHANNEL_HEADER_H

#include "fault.h"
#include "peers.h"

SL_DEVICE sl_u64 sl_impl_header_at(const sl_channel *channel, sl_u32 call, int source) {
  return channel->impl.headers_at +
         (sl_u64)((call % 2 * (sl_u32)channel->ranks + (sl_u32)source) * SL_IMPL_HEADER_BYTES);
}

/* The number of this call, if `on` holds. */
SL_DEVICE sl_u32 sl_impl_header_number(const sl_channel *channel, sl_bool on) {
  return (sl_u32)(sl_ptx_ld_relaxed_sys_64_if(on, &channel->impl.faults.control->headers, 0) >> 32);
}

/* Each of the `readers` threads that read the number calls this afterwards, one of them as `first`.
 * Their shares add up to 2^32, so the number changes only with the last. */
SL_DEVICE void sl_impl_count_header(const sl_channel *channel, sl_bool first, sl_u32 readers) {
  sl_ptx_red_add_relaxed_gpu_if(1, &channel->impl.faults.control->headers,
                                first ? (1ULL << 32) - (readers - 1) : 1);
}

SL_DEVICE void sl_impl_send_header_if(const sl_channel *channel, sl_u32 on, int peer, sl_u32 call,
                                      sl_u32 payload) {
  sl_window slots = channel->impl.peers.slots;
  sl_ptx_st_relaxed_sys_if(
      on,
      slots.base + (sl_u64)peer * slots.stride + sl_impl_header_at(channel, call, channel->rank),
      SL_IMPL_HEADER_BYTES, payload << 1 | call / 2 % 2);
}

/* Polls, once and together, the sources of the batch at first that have a bit in `sources`. Returns
 * those that have not arrived. */
SL_DEVICE sl_u32 sl_impl_poll_headers(const sl_channel *channel, sl_u32 call, int first,
                                      sl_u32 sources, sl_impl_words *payloads) {
  const sl_u32 *at =
      (const sl_u32 *)(channel->impl.peers.inbox + sl_impl_header_at(channel, call, first));
  sl_u32 late = 0;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_u32 header = sl_ptx_ld_relaxed_sys_if(sources & 1U << k, at + k, 0);
    payloads->of[k] = header >> 1;
    late |= header % 2 << k;
  }
  return (call / 2 % 2 == 0 ? late : ~late) & sources;
}

#endif
