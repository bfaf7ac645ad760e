/* Internal: the header of a call, one 64-bit word from each live rank to each. layout.h has the
 * picture.
 *
 * Its low half is the signature: a hash of the call's arguments, and its number modulo 4. The high
 * half is a payload that only one-way calls and the router's scan use.
 *
 * A rank sends its header before it waits for anything. So receiving it proves that the peer's
 * earlier calls have finished, which acknowledges every slot that they read, on every lane. Every
 * call that has a header receives everyone's, so double buffering is enough, and so are two
 * bits of the number.
 *
 * A wait takes a signature that differs for one that has not come, so its fast path has one test.
 * The slow path calls it a mismatch, but only once every rank's has come. By then all ranks have
 * sent theirs, so a fault here cannot keep another rank from seeing the mismatch too. */
#ifndef SL_CHANNEL_HEADER_H
#define SL_CHANNEL_HEADER_H

#include "call_types.h"
#include "fault.h"
#include "peers.h"

/* One thread's view of its call's header. */
typedef struct sl_impl_header {
  sl_bool awaited; /* this thread waits for the peers' */
  sl_u32 signature;
} sl_impl_header;

/* dropped and counter are control->dropped and control->headers, as this call found them. */
SL_DEVICE sl_impl_header sl_impl_make_header(sl_bool awaited, sl_u32 dropped, sl_u32 counter,
                                             sl_impl_arguments arguments) {
  sl_impl_header header = {awaited,
                           sl_impl_signature(arguments, dropped) | counter / SL_IMPL_MOST_READERS};
  return header;
}

/* The same for a caller that has read neither. */
SL_DEVICE sl_impl_header sl_impl_next_header(const sl_channel *channel, sl_bool awaited,
                                             sl_impl_arguments arguments) {
  sl_u64 both = sl_ptx_ld_relaxed_sys_pair_if(awaited, &channel->impl.faults.control->dropped);
  return sl_impl_make_header(awaited, (sl_u32)both, (sl_u32)(both >> 32), arguments);
}

/* Readers 0 to n - 1 of control->headers each call this once they have read it. Their shares add up
 * to SL_IMPL_MOST_READERS, so the call's number changes only when all have. */
SL_DEVICE void sl_impl_count_reader(const sl_channel *channel, sl_u32 reader, sl_bool last) {
  sl_ptx_red_add_relaxed_gpu_32(&channel->impl.faults.control->headers,
                                last ? SL_IMPL_MOST_READERS - reader : 1);
}

SL_DEVICE sl_impl_call_record *sl_impl_own_record(const sl_channel *channel) {
  return (sl_impl_call_record *)channel->impl.call_record;
}

SL_DEVICE void sl_impl_st_relaxed_words(sl_pack *at, const sl_u32 *word) {
  sl_pack pack = {{word[0], word[1], word[2], word[3]}};
  sl_ptx_st_relaxed_sys_4x32_if(1, at, pack);
}

SL_DEVICE void sl_impl_st_relaxed_arguments(void *at, sl_impl_arguments arguments) {
  sl_impl_st_relaxed_words((sl_pack *)at, arguments.word);
  sl_impl_st_relaxed_words((sl_pack *)at + 1, arguments.word + 4);
  sl_impl_st_relaxed_words((sl_pack *)at + 2, arguments.word + 8);
  sl_impl_st_relaxed_words((sl_pack *)at + 3, arguments.word + 12);
}

/* One thread of a call that sends its header does this, for sl_check. */
SL_DEVICE void sl_impl_record_call(const sl_channel *channel, sl_impl_arguments arguments) {
  sl_impl_st_relaxed_arguments(&sl_impl_own_record(channel)->arguments, arguments);
  sl_ptx_red_add_relaxed_gpu_if(1, &channel->impl.faults.control->calls, 1);
}

/* Where a source's header arrives. */
SL_DEVICE const char *sl_impl_header_from(const sl_channel *channel, sl_impl_header header,
                                          int source) {
  return channel->impl.header_inbox + sl_impl_header_offset(header.signature, source);
}

SL_DEVICE sl_u64 sl_impl_ld_relaxed_header(const sl_channel *channel, sl_impl_header header,
                                           int source) {
  return sl_ptx_ld_relaxed_sys_64_if(1, sl_impl_header_from(channel, header, source), 0);
}

SL_DEVICE char *sl_impl_header_stage(char *outbox, sl_impl_header header) {
  return outbox + header.signature % 2 * SL_IMPL_HEADER_STAGE_BYTES;
}

SL_DEVICE sl_u64 sl_impl_with_payload(sl_impl_header header, sl_u32 payload) {
  return (sl_u64)payload << 32 | header.signature;
}

/* Sends the header to the ranks of the batch at first that have a bit in `peers`. */
SL_DEVICE void sl_impl_send_header_batch(const sl_channel *channel, sl_impl_header header,
                                         sl_u32 payload, int first, sl_u32 peers) {
  char *at = sl_impl_header_stage(channel->impl.header_outbox, header);
  peers = sl_impl_in_send_order(&channel->impl.peers, peers);
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) sl_ptx_st_relaxed_sys_if(
      peers & 1U << k, sl_impl_nth_send_address(&channel->impl.peers, at, first, k),
      SL_IMPL_HEADER_BYTES, sl_impl_with_payload(header, payload));
}

/* Polls, once, the sources of the batch at first that have a bit in `sources`. Returns those whose
 * signature is not this call's. */
SL_DEVICE sl_u32 sl_impl_poll_headers(const sl_channel *channel, sl_impl_header header, int first,
                                      sl_u32 sources, sl_impl_words *payloads) {
  const sl_pack *at = (const sl_pack *)sl_impl_header_from(channel, header, first);
  sl_pack pair[SL_BATCH / 2];
  sl_u32 late = 0;
  SL_UNROLL for (int i = 0; i < SL_BATCH / 2; i++) pair[i] =
      sl_ptx_ld_relaxed_sys_2x64_if(sources, at + i, sl_pack_zero());
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    late = sl_ptx_or_if(pair[k / 2].word[k % 2 * 2] != header.signature, late, 1U << k);
    payloads->of[k] = pair[k / 2].word[k % 2 * 2 + 1];
  }
  return late & sources;
}

/* The same for a call that has no payload. ptxas narrows scalar loads to the signature, so they
 * take half the registers. */
SL_DEVICE sl_u32 sl_impl_poll_signatures(const sl_channel *channel, sl_impl_header header,
                                         int first, sl_u32 sources) {
  const sl_u64 *at = (const sl_u64 *)sl_impl_header_from(channel, header, first);
  sl_u32 got[SL_BATCH], late = 0;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) got[k] =
      (sl_u32)sl_ptx_ld_relaxed_sys_64_if(sources, at + k, 0);
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) late =
      sl_ptx_or_if(got[k] != header.signature, late, 1U << k);
  return late & sources;
}

/* Whether every live rank's signature has come, and not all are this call's. */
SL_DEVICE sl_bool sl_impl_signatures_differ(const sl_channel *channel, sl_impl_header header) {
  sl_u32 differences = 0;
  SL_IMPL_NO_UNROLL for (int rank = 0; rank < channel->ranks; rank++) {
    if (sl_impl_is_live(channel, rank))
      differences |= (sl_u32)sl_impl_ld_relaxed_header(channel, header, rank) ^ header.signature;
  }
  return differences != 0 && (differences & SL_IMPL_NUMBER_BITS) == 0;
}

SL_DEVICE sl_bool sl_impl_has_notice(const sl_channel *channel) {
  return sl_ptx_ld_relaxed_sys(&((const sl_impl_notice *)channel->impl.header_inbox)->rank) != ~0U;
}

/* sl_impl_check_wait for a wait that may be for headers. */
SL_DEVICE sl_impl_reason sl_impl_check_header_wait(const sl_channel *channel, sl_impl_header header,
                                                   sl_impl_wait *wait, sl_bool due,
                                                   sl_status so_far) {
  if (header.awaited && due && so_far == SL_OK && sl_impl_signatures_differ(channel, header))
    return SL_IMPL_CALLS_DIFFER;
  return (sl_impl_reason)sl_impl_check_wait(&channel->impl.faults, wait, due, so_far);
}

/* The same after each failed poll, which it counts. */
SL_DEVICE sl_impl_reason sl_impl_keep_awaiting_headers(const sl_channel *channel,
                                                       sl_impl_header header, sl_impl_wait *wait,
                                                       sl_status so_far) {
  return sl_impl_check_is_due(wait) ? sl_impl_check_header_wait(channel, header, wait, 1, so_far)
                                    : SL_IMPL_NO_FAULT;
}

#endif
