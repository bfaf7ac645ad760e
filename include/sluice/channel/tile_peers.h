/* Internal: what a tile knows of its peers: who is live, whether their headers match, and when to
 * give up on them. */
#ifndef SL_CHANNEL_TILE_PEERS_H
#define SL_CHANNEL_TILE_PEERS_H

#include "tile.h"

/* A bit for each live rank of the batch at first. Only a dropped rank costs a load. */
SL_DEVICE sl_u32 sl_impl_tile_live(const sl_tile *tile, int first) {
  sl_u32 all = sl_impl_batch_of(tile->ranks, first);
  if (first == 0) return all & ~tile->impl.dropped;
  const char *live = (const char *)tile->impl.channel.impl.live;
  return sl_ptx_ld_weak_if(tile->impl.dropped, live + first / SL_BATCH, 1, all);
}

SL_DEVICE sl_bool sl_impl_tile_is_live(const sl_tile *tile, int rank) {
  if (rank >= tile->ranks) return 0;
  return tile->impl.dropped == 0 ||
         sl_ranks_has(*tile->impl.channel.impl.live, (int)sl_ptx_pin_u32((sl_u32)rank));
}

SL_DEVICE int sl_impl_tile_members(const sl_tile *tile) {
  return tile->impl.dropped == 0 ? tile->ranks : sl_ranks_count(*tile->impl.channel.impl.live);
}

/* A barrier, after which every thread has a fault if any had. */
SL_DEVICE void sl_impl_share_status(sl_tile *tile) {
  tile->status = sl_impl_block_status(&tile->impl.channel.impl.faults, tile->status);
}

/* ---- The call's header ---- */

/* After the barrier that follows the send, when the whole block has read its status and `counter`.
 * Thread r exchanges headers with rank r. */
SL_DEVICE void sl_impl_open_tile_header(sl_tile *tile, sl_u32 counter) {
  const sl_channel *channel = &tile->impl.channel;
  sl_u32 block = sl_ptx_get_position_x().block;
  if (((tile->impl.number ^ block) | tile->impl.skipped | channel->impl.unchecked) != 0 ||
      sl_impl_tile_thread() >= (sl_u32)tile->ranks)
    return;
  int peer = (int)sl_ptx_pin_u32(sl_impl_tile_thread());
  block = sl_ptx_pin_u32(tile->impl.slot); /* the same number, but as a variable of the loop */
  sl_bool sends = block == 0 && tile->status == SL_OK;

  /* The status is 0 wherever these are used. Without it ptxas hashes them before the first send. */
  sl_impl_arguments arguments = tile->impl.arguments;
  arguments.word[SL_IMPL_COUNT_WORD] ^= (sl_u32)tile->status;
  arguments.word[SL_IMPL_COUNT_WORD + 1] ^= (sl_u32)tile->status;
  arguments.word[SL_IMPL_TAG_WORD] ^= (sl_u32)tile->status;
  sl_impl_header header =
      sl_impl_make_header(tile->status == SL_OK && sl_impl_tile_is_live(tile, peer),
                          tile->impl.dropped, counter, arguments);
  if (peer == 0 && sends) sl_impl_record_call(channel, arguments);
  char *outbox = sl_impl_send_address(
      &channel->impl.peers, sl_impl_header_stage(channel->impl.header_outbox, header), peer);
  sl_ptx_st_relaxed_sys_if(sends && header.awaited, outbox, SL_IMPL_HEADER_BYTES, header.signature);
  sl_bool last = tile->impl.last_reader || block + 1 == tile->impl.blocks ||
                 block + 1 == tile->impl.slots ||
                 (block + 1ULL) * tile->impl.size > tile->impl.count;
  if (peer == 0) sl_impl_count_reader(channel, block, last);
  tile->impl.signature = header.awaited ? header.signature : 0;
  tile->impl.header_at = sl_impl_header_from(channel, header, peer);
}

/* Whether the headers are polled beside the result, and not the terms. A thread has more registers
 * to spare there, but SL_PROFILE must time the first wait. */
SL_DEVICE sl_bool sl_impl_compares_last(const sl_tile *tile) {
  return tile->impl.form == SL_FORM_GATHER ||
         (tile->impl.form == SL_FORM_TWO_SHOT && sl_impl_polls_directly(tile->ranks) &&
          !SL_IMPL_PROFILES);
}

/* Unless `seen` is this thread's signature already, polls for it. Two-shot has no registers to
 * keep the address in. */
SL_DEVICE sl_u32 sl_impl_poll_tile_header(const sl_tile *tile, sl_impl_wait *wait, sl_u32 seen) {
  sl_impl_header header = {1, tile->impl.signature};
  const char *at =
      tile->impl.form == SL_FORM_TWO_SHOT
          ? sl_impl_header_from(&tile->impl.channel, header, (int)sl_impl_tile_thread())
          : tile->impl.header_at;
  seen = (sl_u32)sl_ptx_ld_relaxed_sys_64_if(seen != header.signature, at, seen);
  sl_impl_time_wait(
      sl_impl_wait_times_of(&tile->impl.channel.impl.faults)->rank + sl_impl_tile_thread(), wait,
      seen != header.signature && tile->impl.slot == 0);
  return seen;
}

/* Counts a failed poll of the batch at first, in which `late` have not arrived, and of this
 * thread's header. Returns whether the wait gives up. */
SL_DEVICE sl_bool sl_impl_tile_gives_up(sl_tile *tile, sl_impl_wait *wait, int first, sl_u32 late,
                                        sl_bool lacks_header) {
  const sl_channel *channel = &tile->impl.channel;
  if (!sl_impl_check_is_due(wait)) return 0;
  sl_u32 signature = sl_ptx_pin_u32(tile->impl.signature);
  sl_impl_header header = {tile->impl.signature != 0, signature};
  sl_impl_reason reason = sl_impl_check_header_wait(channel, header, wait, 1, SL_OK);
  if (reason == SL_IMPL_NO_FAULT) return 0;
  sl_impl_record_missing(&channel->impl.faults, first, late);
  if (lacks_header)
    sl_impl_record_missing(&channel->impl.faults, (int)sl_ptx_pin_u32(sl_impl_tile_thread()), 1);
  sl_impl_tile_fault(tile, reason);
  return 1;
}

#endif
