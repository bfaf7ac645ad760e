/* The steps of a tile's round. tile.h describes the whole exchange. */
#ifndef SL_CHANNEL_TILE_EXCHANGE_H
#define SL_CHANNEL_TILE_EXCHANGE_H

#include "../pack/filter.h"
#include "tile_peers.h"

/* Whether this tile takes a further round. */
SL_DEVICE sl_bool sl_impl_tile_repeats(const sl_tile *tile) {
  if (tile->impl.form != SL_FORM_TWO_SHOT || tile->impl.dropped == 0) return 0;
  sl_u32 shards = tile->impl.skipped + (sl_u32)sl_impl_tile_members(tile);
  return sl_impl_tile_has(tile, shards * SL_PACK_BYTES << tile->impl.channel.impl.tiling.shift);
}

/* The elements that a round of two-shot carries. */
SL_DEVICE sl_u32 sl_impl_round_elements(const sl_tile *tile) {
  sl_u32 shard = sl_impl_elements_in(tile, SL_PACK_BYTES << tile->impl.channel.impl.tiling.shift);
  sl_u32 left = tile->impl.left - tile->impl.skipped * shard,
         most = (sl_u32)sl_impl_tile_members(tile) * shard;
  return left < most ? left : most;
}

/* ---- Sending ---- */

/* Sends this thread's piece into this rank's row on every live rank, `run` bytes into it. */
SL_DEVICE void sl_impl_send_piece_if(const sl_tile *tile, sl_bool on, sl_u32 run, sl_pack piece) {
  const sl_channel *channel = &tile->impl.channel;
  sl_type type = tile->impl.type;
  sl_wire wire = tile->impl.wire;
  sl_pack slot = sl_impl_encode_piece(piece, wire);
  sl_u32 offset = tile->impl.stage + sl_impl_piece_at(run, sl_impl_tile_thread(), type, wire);
  if (SL_PTX_SM90 & on & (((sl_u32)tile->status | tile->impl.multicast_status) == 0)) {
    sl_impl_put_piece_everywhere(channel->impl.tile_multicast + offset, slot, type, wire);
    return;
  }
  if (!on || tile->status != SL_OK) return;
  SL_IMPL_NO_UNROLL for (int first = sl_impl_first_send_batch(&channel->impl.peers); first >= 0;
                         first =
                             sl_impl_next_send_batch(&channel->impl.peers, channel->ranks, first)) {
    sl_u32 live = sl_impl_in_send_order(&channel->impl.peers, sl_impl_tile_live(tile, first));
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      char *at = sl_impl_nth_send_address(&channel->impl.peers, channel->impl.tile_outbox + offset,
                                          first, k);
      sl_impl_put_piece_if(live & 1U << k, at, slot, type, wire);
    }
  }
}

/* A slot has room for one shard on each root. So while a rank is dropped, a round carries only as
 * many shards as there are live ranks, and the tile takes further rounds for the rest. */
SL_DEVICE void sl_impl_assign_shards(sl_tile *tile) {
  sl_ranks live = *tile->impl.channel.impl.live;
  int rank = (int)sl_ptx_pin_u32((sl_u32)tile->rank),
      ranks = (int)sl_ptx_pin_u32((sl_u32)tile->ranks);
  sl_u32 nth = (sl_u32)tile->peer - tile->impl.skipped;
  tile->impl.has_pack &= nth < (sl_u32)sl_ranks_count(live);
  tile->impl.root = sl_impl_nth_rank(live, ranks, (int)nth);
  tile->impl.shard =
      tile->impl.skipped + (sl_u32)sl_ranks_count(sl_ranks_and(live, sl_ranks_first(rank)));
}

/* Where only pieces cross, those past the end of a ragged pack need not. */
SL_DEVICE void sl_impl_find_piece(sl_tile *tile) {
  sl_u32 at = sl_impl_piece_in_tile(tile);
  sl_bool packs = tile->impl.form != SL_FORM_ONE_SHOT || !sl_impl_polls_directly(tile->ranks);
  tile->impl.has_piece = packs ? sl_impl_tile_has(tile, at) : sl_impl_bytes_from(tile, 1, at) > 0;
  if (tile->impl.form != SL_FORM_TWO_SHOT) return;
  sl_u32 shard_bytes = SL_PACK_BYTES << tile->impl.channel.impl.tiling.shift;
  tile->impl.has_piece &=
      sl_impl_tile_thread() * sl_impl_piece_bytes(tile->impl.type) < shard_bytes;
  tile->sum_index = (sl_u64)tile->impl.part * tile->impl.size + sl_impl_elements_in(tile, at);
}

/* Opens the slot's next round. No load here needs another's result, so they share one round trip
 * with the caller's input. Returns control->headers. */
SL_DEVICE sl_u32 sl_impl_begin_tile(sl_tile *tile) {
  const sl_channel *channel = &tile->impl.channel;
  sl_u64 next = sl_ptx_ld_weak_pair_if(1, channel->impl.tile_states + tile->impl.slot);
  sl_pack state = sl_ptx_ld_relaxed_sys_4x32_if(1, channel->impl.faults.control, sl_pack_zero());
  tile->status = (sl_status)state.word[0];
  tile->impl.multicast_status = state.word[1] | channel->impl.unicasts;
  tile->impl.dropped = state.word[2];
  tile->impl.stage = (sl_u32)next;
  tile->impl.epoch = (sl_u32)(next >> 32);

  sl_form form = tile->impl.form;
  tile->impl.has_pack = sl_impl_tile_has(tile, sl_impl_pack_in_tile(tile));
  if (form != SL_FORM_TWO_SHOT) tile->impl.has_pack &= tile->peer < tile->ranks;
  if (form == SL_FORM_TWO_SHOT && tile->impl.dropped != 0) sl_impl_assign_shards(tile);
  if (!sl_impl_sends_packs(tile)) sl_impl_find_piece(tile);
  return state.word[3];
}

/* With SL_DEBUG, claims the slot for this launch or gives it back. */
SL_DEVICE void sl_impl_mark_slot(sl_tile *tile, sl_impl_use use) {
  if (sl_impl_tile_thread() != 0 || tile->status != SL_OK) return;
  const sl_channel *channel = &tile->impl.channel;
  sl_status misuse = sl_impl_mark_use(channel, (sl_u64)channel->lanes + tile->impl.slot, use);
  if (use == SL_IMPL_OPENS && misuse != SL_OK)
    sl_impl_tile_fault(tile, misuse == SL_LANE_BUSY ? SL_IMPL_TILE_BUSY : SL_IMPL_TILE_REUSED);
}

/* Sends this thread's pack or piece. On a channel that has a fault the tile sends nothing, waits
 * for nothing and ends with that fault. A block-wide barrier follows the send. */
SL_DEVICE void sl_tile_send(sl_tile *tile, sl_pack pack) {
  const sl_channel *channel = &tile->impl.channel;
  sl_wire wire = tile->impl.wire;
  sl_impl_tile_step(tile, SL_IMPL_SENT);
  sl_u32 counter = sl_impl_begin_tile(tile);
  if (tile->impl.number == tile->impl.slot && tile->impl.skipped == 0)
    sl_impl_mark_slot(tile, SL_IMPL_OPENS);
  tile->impl.kept = pack;

  if (sl_impl_sends_packs(tile)) {
    sl_bool on = tile->impl.has_pack;
    on &= tile->status == SL_OK;
    if (tile->impl.form == SL_FORM_SCATTER) on &= sl_impl_tile_is_live(tile, tile->peer);
    char *at = channel->impl.tile_outbox +
               (tile->impl.stage + sl_impl_on_wire(sl_impl_column(tile) * SL_PACK_BYTES, wire));
    at = sl_impl_send_address(&channel->impl.peers, at, tile->impl.root);
    sl_impl_put_if(on, at, sl_impl_encode_terms(pack, wire), wire);
  } else {
    sl_impl_send_piece_if(tile, tile->impl.has_piece, 0, pack);
  }

  sl_ptx_block_sync(); /* every thread has read the epoch */
  sl_impl_open_tile_header(tile, counter);
  if (sl_impl_tile_thread() == 0 && tile->impl.left != 0) {
    sl_u32 step = sl_impl_on_wire(channel->impl.tiling.stage_bytes, wire);
    sl_ptx_st_weak_pair(channel->impl.tile_states + tile->impl.slot,
                        tile->impl.stage + (tile->impl.epoch % 2 == 0 ? step : 0 - step),
                        tile->impl.epoch + 1);
  }
  if (sl_impl_sends_packs(tile)) sl_impl_find_piece(tile);
  if (tile->impl.form == SL_FORM_ONE_SHOT && sl_impl_polls_directly(tile->ranks)) {
    /* The same in other terms, so that ptxas need not save the predicate before the send. */
    tile->impl.has_piece = sl_impl_elements_in(tile, sl_impl_piece_in_tile(tile)) < tile->impl.left;
  }
}

/* ---- Receiving ---- */

/* Where this thread's pack from a source arrives, `run` bytes into that source's row. */
SL_DEVICE char *sl_impl_pack_inbox(const sl_tile *tile, int source, sl_u32 run) {
  const sl_channel *channel = &tile->impl.channel;
  sl_u32 offset =
      (sl_u32)source * channel->impl.tiling.row_bytes + run + sl_impl_column(tile) * SL_PACK_BYTES;
  return channel->impl.tile_inbox + (tile->impl.stage + sl_impl_on_wire(offset, tile->impl.wire));
}

/* Where its piece from source 0 arrives, if it polls directly, and how much further the next
 * one's. */
SL_DEVICE char *sl_impl_piece_inbox(const sl_tile *tile) {
  sl_u32 offset = tile->impl.stage +
                  sl_impl_piece_at(0, sl_impl_tile_thread(), tile->impl.type, tile->impl.wire);
  return (char *)sl_ptx_pin_pointer(tile->impl.channel.impl.tile_inbox + offset);
}

SL_DEVICE sl_u64 sl_impl_piece_step(const sl_tile *tile) {
  return sl_impl_on_wire(SL_IMPL_DIRECT_ROW_BYTES, tile->impl.wire);
}

/* Waits for one pack if `on` holds, and if it `compares` for this thread's header. After a fault
 * the pack may hold anything. */
SL_DEVICE sl_pack sl_impl_await_pack_if(sl_bool on, sl_tile *tile, const char *at, int source,
                                        sl_bool compares) {
  sl_wire wire = tile->impl.wire;
  sl_u32 seen = compares ? 0 : tile->impl.signature;
  if ((!on && seen == tile->impl.signature) || tile->status != SL_OK) return sl_pack_zero();
  for (sl_impl_wait wait = sl_impl_no_wait();;) {
    sl_impl_slot slot = sl_impl_poll_if(on, at, sl_impl_encode(sl_pack_zero(), 0, wire), wire);
    if (compares) seen = sl_impl_poll_tile_header(tile, &wait, seen);
    sl_bool come = sl_impl_arrived(sl_impl_inspect(0, slot, 0, wire), wire),
            lacks_header = seen != tile->impl.signature;
    if ((come & !lacks_header) || sl_impl_tile_gives_up(tile, &wait, source, !come, lacks_header))
      return sl_impl_decode(slot, wire);
  }
}

SL_DEVICE void sl_impl_reset_pack_if(const sl_tile *tile, sl_bool on, char *at) {
  sl_impl_slot empty = {{tile->impl.channel.impl.peers.empty, tile->impl.channel.impl.peers.empty}};
  sl_impl_put_if(on, at, empty, tile->impl.wire);
}

/* Polls every source's piece together, and this thread's header. The empty slots of dropped ranks
 * give zeros. A thread that has only a header to wait for ignores the pieces. */
SL_DEVICE void sl_impl_await_pieces(sl_tile *tile, sl_bool compares) {
  sl_u32 seen = compares ? 0 : tile->impl.signature;
  sl_type type = tile->impl.type;
  sl_wire wire = tile->impl.wire;
  const char *at = sl_impl_piece_inbox(tile);
  for (sl_impl_wait wait = sl_impl_no_wait();;) {
    sl_pack slot[SL_BATCH];
    sl_impl_terms terms;
    sl_u32 summary = 0, late = 0;
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      slot[k] = sl_impl_poll_piece_if(k < tile->ranks, at + (sl_u64)k * sl_impl_piece_step(tile),
                                      type, wire);
    }
    if (compares) seen = sl_impl_poll_tile_header(tile, &wait, seen);
    sl_bool lacks_header = seen != tile->impl.signature;
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      summary = sl_impl_join(summary, sl_impl_inspect_piece(slot[k], wire), wire);
      sl_pack piece = sl_impl_decode_piece(slot[k], type, wire);
      terms.low.of[k] = piece.word[0];
      terms.high.of[k] = piece.word[1];
    }
    tile->impl.terms = terms;
    if (sl_impl_arrived(summary, wire) & !lacks_header) return;

    /* Which slots are empty matters only if a rank is dropped, or the wait may have to give up. */
    sl_bool has_piece = tile->impl.has_piece || !compares;
    if (tile->impl.dropped == 0 && has_piece && (wait.polls + 1) % SL_IMPL_POLLS_PER_CHECK != 0) {
      wait.polls++;
      continue;
    }
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_bool come = sl_impl_arrived(sl_impl_inspect_piece(slot[k], wire), wire);
      late = sl_ptx_or_if(!come, late, 1U << k);
      terms.low.of[k] = sl_ptx_select(come, terms.low.of[k], 0);
      terms.high.of[k] = sl_ptx_select(come, terms.high.of[k], 0);
    }
    tile->impl.terms = terms;
    late &= has_piece ? sl_impl_tile_live(tile, 0) : 0;
    if (late == 0 && !lacks_header) return;
    sl_impl_terms none = {{{0}}, {{0}}};
    tile->impl.terms = none; /* which frees their registers */
    if (sl_impl_tile_gives_up(tile, &wait, 0, late, lacks_header)) return;
  }
}

SL_DEVICE void sl_impl_reset_pieces(const sl_tile *tile) {
  if (!sl_impl_polls_directly(tile->ranks) || !tile->impl.has_piece) return;
  char *at = sl_impl_piece_inbox(tile);
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_impl_put_piece_if(k < tile->ranks, at + (sl_u64)k * sl_impl_piece_step(tile),
                         tile->impl.channel.impl.peers.empty, tile->impl.type, tile->impl.wire);
  }
}

/* A block has one of these for all its tiles. A kernel for at most 8 ranks does without it. */
typedef struct sl_impl_shared_terms {
  sl_pack terms[SL_IMPL_MOST_TILE_PACKS]; /* each source's shard, one after another */
  const sl_impl_control *owner;           /* the channel that they are of */
} sl_impl_shared_terms;

SL_DEVICE sl_impl_shared_terms *sl_impl_get_shared_terms(void) {
  SL_PTX_SHARED sl_impl_shared_terms shared;
  return (sl_impl_shared_terms *)&shared;
}

/* Each thread polls one pack of one source, and leaves it for those that sum. */
SL_DEVICE void sl_impl_share_terms(sl_tile *tile) {
  sl_u32 shard = tile->impl.form == SL_FORM_TWO_SHOT ? tile->impl.shard : 0;
  sl_u32 column = (shard << tile->impl.channel.impl.tiling.shift) + sl_impl_column(tile);
  sl_bool on =
      sl_impl_tile_has(tile, column * SL_PACK_BYTES) && sl_impl_tile_is_live(tile, tile->peer);
  char *at = sl_impl_pack_inbox(tile, tile->peer, 0);
  sl_impl_shared_terms *shared = sl_impl_get_shared_terms();
  sl_ptx_block_sync(); /* the terms before, which may be another channel's, have been read */
  if (sl_impl_tile_thread() == 0) shared->owner = tile->impl.channel.impl.faults.control;
  shared->terms[sl_impl_tile_thread()] = sl_impl_await_pack_if(on, tile, at, tile->peer, 1);
  sl_impl_reset_pack_if(tile, on, at);
  sl_impl_share_status(tile);
}

SL_DEVICE sl_bool sl_impl_sums(const sl_tile *tile) {
  return tile->impl.has_piece & (tile->status == SL_OK) & (tile->impl.form != SL_FORM_GATHER);
}

/* Waits for the terms, and returns whether this thread has a piece to sum: never after a fault, or
 * in gather. It has block-wide barriers. Load what the sum needs, such as
 * weights, before this: after it, a load is a further round trip. */
SL_DEVICE sl_bool sl_tile_wait(sl_tile *tile) {
  sl_impl_tile_step(tile, SL_IMPL_WAITED);
  if (tile->impl.form == SL_FORM_GATHER) return 0;
  if (!sl_impl_polls_directly(tile->ranks)) {
    sl_impl_share_terms(tile);
  } else {
    sl_bool compares = !sl_impl_compares_last(tile);
    if ((tile->impl.has_piece || (compares && tile->impl.signature != 0)) && tile->status == SL_OK)
      sl_impl_await_pieces(tile, compares);
    if (compares && !tile->impl.joins) sl_impl_share_status(tile);
  }
  return sl_impl_sums(tile);
}

/* The elements of this thread's piece. */
SL_DEVICE sl_mask sl_impl_piece_mask(const sl_tile *tile) {
  return sl_impl_tile_mask(tile, tile->impl.has_piece, sl_impl_piece_in_tile(tile),
                           sl_impl_piece_bytes(tile->impl.type));
}

SL_DEVICE sl_pack sl_impl_shared_piece(const sl_tile *tile, int source) {
  sl_u32 words = sl_impl_piece_bytes(tile->impl.type) / 4;
  const sl_u32 *at = (const sl_u32 *)(sl_impl_get_shared_terms()->terms +
                                      (source << tile->impl.channel.impl.tiling.shift)) +
                     sl_impl_tile_thread() * words;
  sl_pack piece = {{at[0], words == 2 ? at[1] : 0, 0, 0}};
  return piece;
}

/* This thread's piece from sources first to first + SL_BATCH - 1, where first is a multiple of
 * SL_BATCH. It never waits, so batches may be taken in any order, and more than once. Only the
 * piece's elements are present, and none unless sl_tile_wait has returned true. Above 8 ranks it
 * must come before the block waits for another channel's tile. */
SL_DEVICE sl_batch sl_tile_receive(sl_tile *tile, int first) {
  sl_bool known = (sl_u32)first < (sl_u32)tile->ranks && first % SL_BATCH == 0;
  if (!sl_impl_polls_directly(tile->ranks) && tile->impl.form != SL_FORM_GATHER)
    known = known && sl_impl_get_shared_terms()->owner == tile->impl.channel.impl.faults.control;
  if (tile->impl.step != SL_IMPL_WAITED || !known) sl_impl_tile_fault(tile, SL_IMPL_TILE_ORDER);
  sl_bool sums = sl_impl_sums(tile);
  sl_u32 live = sums ? sl_impl_tile_live(tile, first) : 0;
  sl_impl_terms terms = tile->impl.terms;
  sl_batch got;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_pack piece = {{terms.low.of[k], terms.high.of[k], 0, 0}};
    got.pack[k] = piece;
    got.present[k] = sl_and(sl_impl_piece_mask(tile), sl_mask_if(sl_ptx_bit(live, k)));
  }
  if (sums && !sl_impl_polls_directly(tile->ranks)) {
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) got.pack[k] =
        sl_impl_shared_piece(tile, first + k);
  }
  return got;
}

/* ---- The result ---- */

/* sl_tile_relay's send. */
SL_DEVICE void sl_impl_pass_piece_on(sl_tile *tile, sl_pack piece) {
  sl_impl_tile_step(tile, SL_IMPL_RELAYED);
  if (tile->impl.form != SL_FORM_TWO_SHOT) return;
  sl_impl_send_piece_if(tile, tile->impl.has_piece, tile->impl.channel.impl.tiling.results_at,
                        piece);
  sl_impl_reset_pieces(tile); /* while the result crosses */
}

SL_DEVICE char *sl_impl_result_inbox(const sl_tile *tile) {
  sl_bool second = tile->impl.form == SL_FORM_TWO_SHOT;
  return sl_impl_pack_inbox(tile, tile->impl.root,
                            second ? tile->impl.channel.impl.tiling.results_at : 0);
}

/* The elements that this thread gets, if `on` holds. */
SL_DEVICE sl_mask sl_impl_result_mask(const sl_tile *tile, sl_bool on) {
  if (!sl_impl_gets_packs(tile)) return sl_and(sl_impl_piece_mask(tile), sl_mask_if(on));
  return sl_impl_tile_mask(tile, on && tile->impl.has_pack, sl_impl_pack_in_tile(tile),
                           SL_PACK_BYTES);
}

/* sl_tile_relay's wait. */
SL_DEVICE sl_pack sl_impl_await_result(sl_tile *tile, sl_pack piece) {
  piece = sl_impl_only_piece(piece, tile->impl.type);
  if (sl_impl_gets_packs(tile)) {
    sl_bool live = tile->impl.form != SL_FORM_GATHER || sl_impl_tile_is_live(tile, tile->peer);
    piece = sl_impl_await_pack_if(tile->impl.has_pack && live, tile, sl_impl_result_inbox(tile),
                                  tile->impl.root, sl_impl_compares_last(tile));
    if (sl_impl_compares_last(tile)) sl_impl_share_status(tile);
  }
  tile->inside = sl_impl_result_mask(tile, tile->status == SL_OK);
  return piece;
}

/* Takes the piece that this thread has summed, and returns what its form gives it, of which the
 * elements in tile->inside count. Every thread calls it, with or without a piece. A dropped rank's
 * chunk is gathered as zeros. */
SL_DEVICE sl_pack sl_tile_relay(sl_tile *tile, sl_pack piece) {
  sl_impl_pass_piece_on(tile, piece);
  return sl_impl_await_result(tile, piece);
}

/* Ends the round, and opens the block's next tile if it has one. While a rank is dropped a two-shot
 * tile comes up several times, each time with other threads inside. Using a slot again costs a
 * fence and a barrier. */
SL_DEVICE void sl_tile_next(sl_tile *tile) {
  if (tile->impl.step != SL_IMPL_RELAYED) sl_impl_tile_fault(tile, SL_IMPL_TILE_ORDER);
  if (sl_impl_gets_packs(tile)) {
    sl_impl_reset_pack_if(tile, tile->impl.has_pack, sl_impl_result_inbox(tile));
  } else {
    sl_impl_reset_pieces(tile);
  }

  sl_u32 slot = tile->impl.slot, number = tile->impl.number;
  sl_bool repeats = sl_impl_tile_repeats(tile);
  tile->impl.skipped = repeats ? tile->impl.skipped + (sl_u32)sl_impl_tile_members(tile) : 0;
  if (!repeats) number += tile->impl.slots;
  if ((sl_u64)number * tile->impl.size < tile->impl.count) {
    /* Pairs with the peers' polls of the next round: a peer that has received from any thread of
     * this block may overwrite what any of them has just reset. */
    sl_ptx_fence_acq_rel_gpu();
    sl_ptx_block_sync();
  } else {
    sl_impl_mark_slot(tile, SL_IMPL_CLOSES);
    number = slot += tile->impl.blocks;
  }
  sl_u64 start = (sl_u64)number * tile->impl.size;
  tile->open = slot < tile->impl.slots && start < tile->impl.count;
  sl_impl_open_tile(tile, slot, number);
  sl_impl_place_tile(tile, number, sl_impl_saturate(tile->impl.count - start));
}

/* ---- Reductions ---- */

/* Every rank's weight, from before the wait. */
SL_DEVICE float *sl_impl_shared_weights(void) {
  SL_PTX_SHARED float weights[SL_MAX_RANKS];
  return (float *)weights;
}

/* Between the send and the wait: loads the weights, and returns the first batch's. */
SL_DEVICE sl_impl_weights sl_impl_fetch_weights(const sl_tile *tile, const float *weights) {
  sl_u32 thread = sl_impl_tile_thread();
  if (weights != 0 && !sl_impl_polls_directly(tile->ranks)) {
    float own = sl_impl_read_weights(weights, (int)thread, thread < (sl_u32)tile->ranks).of[0];
    sl_ptx_block_sync(); /* as for the terms */
    if (thread < SL_MAX_RANKS) sl_impl_shared_weights()[thread] = own;
  }
  return sl_impl_read_weights(weights, 0, sl_impl_batch_of(tile->ranks, 0));
}

/* Turns those of one batch into those of the batch at first. */
SL_DEVICE void sl_impl_advance_weights(sl_impl_weights *weight, const float *weights, int first) {
  if (weights == 0 || first == 0) return;
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) weight->of[k] = sl_impl_shared_weights()[first + k];
}

/* sl_tile_wait, but where the terms are in registers every thread sums, which saves a branch. */
SL_DEVICE sl_bool sl_impl_wait_to_sum(sl_tile *tile) {
  sl_bool sums = sl_tile_wait(tile);
  return sums | sl_impl_polls_directly(tile->ranks);
}

/* The sources of the batch at first to add. Absent ones that were polled directly are zeros, so a
 * plain sum, in which +0 changes no bit, need not leave them out. */
SL_DEVICE sl_u32 sl_impl_summed(const sl_tile *tile, int first, sl_bool plain) {
  return plain && sl_impl_polls_directly(tile->ranks) ? SL_IMPL_FULL_BATCH
                                                      : sl_impl_tile_live(tile, first);
}

/* Refuses, in the middle of a round, what the tile cannot do. */
SL_DEVICE void sl_impl_tile_check_supported(sl_tile *tile, sl_u32 request, sl_bool right_form) {
  sl_status refusal = sl_impl_fail_unsupported(
      &tile->impl.channel, right_form ? sl_impl_check_request(request, 0) : SL_IMPL_WRONG_FORM,
      request);
  if (refusal != SL_OK) tile->status = refusal;
}

/* After sl_tile_send: waits, reduces as sl_receive_reduce does, rounds once, and returns what
 * sl_tile_relay would. It takes any form but gather.
 * Constant: op. */
SL_DEVICE sl_pack sl_tile_reduce(sl_tile *tile, sl_filter filter, sl_op op) {
  sl_type type = tile->impl.type;
  sl_impl_tile_check_supported(tile,
                               sl_impl_tile_request(type, op, tile->impl.form, tile->impl.wire) |
                                   sl_impl_filter_flags(filter),
                               tile->impl.form != SL_FORM_GATHER);
  const float *weights = sl_impl_takes_weights(type) ? filter.weights : 0;
  sl_impl_weights weight = sl_impl_fetch_weights(tile, weights);
  sl_pack piece = sl_pack_zero();
  if (sl_impl_wait_to_sum(tile)) {
    sl_impl_reduction reduction = sl_impl_no_terms(type, op);
    SL_IMPL_NO_UNROLL for (int first = 0; first < tile->ranks; first += SL_BATCH) {
      sl_batch got = sl_tile_receive(tile, first);
      sl_u32 chosen = sl_impl_ranks_batch(filter.sources, first) &
                      sl_impl_summed(tile, first, op == SL_SUM && weights == 0);
      sl_impl_advance_weights(&weight, weights, first);
      sl_impl_reduce_batch(&reduction, &got, chosen, weight, filter, type, op);
      reduction.result = sl_impl_only_piece_of(reduction.result, type);
      reduction.total = sl_impl_only_piece_of(reduction.total, type);
    }
    piece = sl_narrow(sl_impl_reduced(reduction, type, op), type);
  }
  return sl_tile_relay(tile, piece);
}

#endif
