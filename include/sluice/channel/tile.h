/* Tiles: a block exchanges a run of a message, and its threads share the polling and the adding.
 *
 *   sl_tile tile = sl_tile_first(channel, count, SL_BF16, SL_FORM_TWO_SHOT, SL_SENTINEL);
 *   for (; tile.open; sl_tile_next(&tile)) {
 *     sl_tile_send(&tile, sl_tile_load(&tile, in));
 *     sl_acc sum = sl_acc_zero();
 *     if (sl_tile_wait(&tile)) {
 *       for (int first = 0; first < tile.ranks; first += SL_BATCH) {
 *         sl_batch got = sl_tile_receive(&tile, first);
 *         ...
 *       }
 *     }
 *     sl_tile_store(&tile, out, sl_tile_relay(&tile, sl_narrow(sum, SL_BF16)));
 *   }
 *
 * A thread sums one piece: a 32-bit word, or an element of 8 bytes, at the start of an sl_pack.
 *
 *   form       a thread sends                          and gets
 *   one-shot   a piece, to every rank                  the same piece
 *   two-shot   a pack, to the root of its shard        the same pack
 *   scatter    a pack of chunk tile.peer, to it        a piece of this rank's chunk
 *   gather     a piece, to every rank                  a pack from tile.peer
 *
 * Every thread of the grid takes part, in the blocks that sl_make_plan gives, and sl_next_call goes
 * between two loops over a channel's tiles in one launch. Tile i takes slot i % channel.tiles, and
 * a block takes its slots in rising order, so any number of blocks works that are all resident,
 * even a different one on each rank.
 *
 * Invariant: slots are double-buffered, and in each round of a slot a block receives from every
 * live rank, directly or through a root. A rank sends round n + 1 only after its whole block has
 * read round n and reset it to the sentinel, so round n + 2 may overwrite that buffer, in any form.
 *
 * In a block's first tile, thread r also polls rank r's header (call_types.h) beside its data, and
 * a barrier passes the outcome on. Block 0 sends the header. So that it does for an empty message
 * too, a first tile that starts where the message ends is opened, with no elements. It uses no
 * slot.
 *
 * This file has the loop, and tile_exchange.h the steps of a round. */
#ifndef SL_CHANNEL_TILE_H
#define SL_CHANNEL_TILE_H

#include "../pack/buffer.h"
#include "../ptx/math.h"
#include "header.h"
#include "piece.h"

typedef enum sl_impl_step {
  SL_IMPL_OPENED,
  SL_IMPL_SENT,
  SL_IMPL_WAITED,
  SL_IMPL_RELAYED
} sl_impl_step;

/* The words of a batch of pieces. */
typedef struct sl_impl_terms {
  sl_impl_words low, high;
} sl_impl_terms;

/* One thread's part of its block's tile. Keep it in a local variable. */
typedef struct sl_tile {
  sl_bool open;     /* the block has a tile; the same in all its threads */
  sl_status status; /* this thread's, so far */
  int rank;
  int ranks;
  int peer;         /* in scatter and gather, the rank whose chunk this thread's pack is of */
  sl_u64 index;     /* the first element of this thread's pack, or in one-shot of its piece */
  sl_u64 sum_index; /* the first element of its piece; in two-shot, from sl_tile_send on */
  sl_mask inside;   /* after sl_tile_relay, the elements that it returned; none after a fault */
  struct {
    sl_channel channel;
    sl_type type;
    sl_form form;
    sl_wire wire;
    sl_impl_step step; /* a compile-time constant, in a kernel that keeps to the order */

    sl_u64 count;
    sl_u32 size;          /* the elements of a whole tile */
    sl_u32 slots, blocks; /* that the loop uses */
    sl_u32 slot, number;
    sl_u32 skipped; /* the shards that earlier rounds have carried */
    sl_u32 part;    /* the whole tiles before this one in its buffer */
    sl_u32 left;    /* its elements */

    sl_impl_arguments arguments;
    sl_bool last_reader; /* the caller knows that no later block has a tile */
    sl_bool joins;       /* compile-time: the caller shares the status before it uses a result */

    /* From sl_tile_send on. */
    sl_u32 signature; /* that this thread must see in its rank's header; 0 if it need not */
    const char *header_at;
    sl_u32 epoch;
    sl_u32 stage;            /* in bytes from the first slot */
    sl_u32 dropped;          /* as in sl_impl_control */
    sl_u32 multicast_status; /* nonzero unless the round multicasts */
    int root;                /* where this thread's pack goes, and its result comes from */
    sl_u32 shard;            /* that this rank sums */
    sl_bool has_pack;        /* this round carries that pack */
    sl_bool has_piece;       /* and this thread's piece */
    sl_pack kept;            /* what it sent */
    sl_impl_terms terms;     /* if it polls directly */
  } impl;
} sl_tile;

SL_DEVICE sl_u32 sl_impl_tile_thread(void) { return sl_ptx_get_position_x().thread; }

SL_DEVICE sl_bool sl_impl_sends_packs(const sl_tile *tile) {
  return tile->impl.form == SL_FORM_TWO_SHOT || tile->impl.form == SL_FORM_SCATTER;
}

SL_DEVICE sl_bool sl_impl_gets_packs(const sl_tile *tile) {
  return tile->impl.form == SL_FORM_TWO_SHOT || tile->impl.form == SL_FORM_GATHER;
}

/* This thread's pack within its shard. */
SL_DEVICE sl_u32 sl_impl_column(const sl_tile *tile) {
  return sl_impl_tile_thread() & ((1U << tile->impl.channel.impl.tiling.shift) - 1);
}

/* The element of the tile at which a run of bytes ends. */
SL_DEVICE sl_u32 sl_impl_elements_in(const sl_tile *tile, sl_u32 bytes) {
  return bytes >> sl_impl_type_shift(tile->impl.type);
}

/* Where in the tile this thread's pack starts, and its piece, in bytes. */
SL_DEVICE sl_u32 sl_impl_pack_in_tile(const sl_tile *tile) {
  sl_bool own = tile->impl.form == SL_FORM_TWO_SHOT;
  return (own ? sl_impl_tile_thread() : sl_impl_column(tile)) * SL_PACK_BYTES;
}

SL_DEVICE sl_u32 sl_impl_piece_in_tile(const sl_tile *tile) {
  sl_u32 shard = tile->impl.form == SL_FORM_TWO_SHOT ? tile->impl.shard : 0;
  return (shard * SL_PACK_BYTES << tile->impl.channel.impl.tiling.shift) +
         sl_impl_tile_thread() * sl_impl_piece_bytes(tile->impl.type);
}

/* How many of the tile's bytes lie from byte `at` on, if `on` holds. It may be negative. */
SL_DEVICE int sl_impl_bytes_from(const sl_tile *tile, sl_bool on, sl_u32 at) {
  return on ? (int)((tile->impl.left << sl_impl_type_shift(tile->impl.type)) - at) : 0;
}

/* Whether the pack that holds that byte has any of the tile's elements. Packs cross whole. */
SL_DEVICE sl_bool sl_impl_tile_has(const sl_tile *tile, sl_u32 at) {
  return sl_impl_bytes_from(tile, 1, at & ~15U) > 0;
}

/* The tile's elements among the `bytes` from byte `at` on, if `on` holds. */
SL_DEVICE sl_mask sl_impl_tile_mask(const sl_tile *tile, sl_bool on, sl_u32 at, sl_u32 bytes) {
  sl_u32 part = (sl_u32)sl_impl_part_bytes(tile->impl.type);
  sl_mask mask;
  SL_UNROLL for (sl_u32 e = 0; e < SL_MAX_ELEMENTS; e++) {
    mask.keep[e] = on && e * part < bytes;
    mask.keep[e] &= sl_impl_elements_in(tile, at + e * part) < tile->impl.left;
  }
  return mask;
}

SL_DEVICE void sl_impl_tile_fault(sl_tile *tile, sl_impl_reason reason) {
  sl_impl_record_fault(&tile->impl.channel.impl.faults, reason, SL_IMPL_ON_TILE, tile->impl.slot,
                       tile->impl.epoch);
  tile->status = sl_impl_status_of(reason);
}

/* Faults the tile unless `step` is its next. */
SL_DEVICE void sl_impl_tile_step(sl_tile *tile, sl_impl_step step) {
  if ((int)step != (int)tile->impl.step + 1) sl_impl_tile_fault(tile, SL_IMPL_TILE_ORDER);
  tile->impl.step = step;
}

/* Gives the tile `left` elements, or as many as it holds, after `part` whole tiles. */
SL_DEVICE void sl_impl_place_tile(sl_tile *tile, sl_u32 part, sl_u32 left) {
  sl_u64 start = (sl_u64)part * tile->impl.size;
  tile->impl.part = part;
  tile->impl.left = left < tile->impl.size ? left : tile->impl.size;
  tile->sum_index = start + sl_impl_elements_in(tile, sl_impl_piece_in_tile(tile));
  tile->index = tile->impl.form == SL_FORM_ONE_SHOT
                    ? tile->sum_index
                    : start + sl_impl_elements_in(tile, sl_impl_pack_in_tile(tile));
}

SL_DEVICE sl_u32 sl_impl_saturate(sl_u64 value) { return value >> 32 != 0 ? ~0U : (sl_u32)value; }

SL_DEVICE void sl_impl_open_tile(sl_tile *tile, sl_u32 slot, sl_u32 number) {
  tile->inside = sl_mask_if(0);
  tile->impl.step = SL_IMPL_OPENED;
  tile->impl.slot = slot;
  tile->impl.number = number;
  tile->impl.epoch = tile->impl.stage = tile->impl.multicast_status = tile->impl.dropped = 0;
  tile->impl.has_pack = tile->impl.has_piece = 0;
  tile->impl.root = tile->peer;
  tile->impl.shard = (sl_u32)tile->rank;
  tile->impl.kept = sl_pack_zero();
  tile->impl.signature = 0;
  tile->impl.header_at = 0;
  sl_impl_terms none = {{{0}}, {{0}}};
  tile->impl.terms = none;
}

/* For the calls that take these two forms: a run-time form then brings in no code for the
 * others. */
SL_DEVICE sl_form sl_impl_either_shot(sl_form form) {
  return form == SL_FORM_TWO_SHOT ? SL_FORM_TWO_SHOT : SL_FORM_ONE_SHOT;
}

SL_DEVICE sl_impl_reason sl_impl_check_shot(sl_form form) {
  return form == sl_impl_either_shot(form) ? SL_IMPL_NO_FAULT : SL_IMPL_WRONG_FORM;
}

SL_DEVICE sl_u32 sl_impl_tile_request(sl_type type, sl_op op, sl_form form, sl_wire wire) {
  return sl_impl_request(type, op, form == SL_FORM_TWO_SHOT ? SL_TWO_SHOT : SL_ONE_SHOT, wire);
}

/* Before the first sl_tile_send: makes the ranks compare this call and the form, in place of
 * sl_tile_first's arguments. */
SL_DEVICE void sl_tile_agree(sl_tile *tile, sl_call call) {
  call.algorithm = SL_ONE_SHOT;
  call.impl.settings |= ((sl_u32)SL_IMPL_ON_TILES + (sl_u32)tile->impl.form)
                        << SL_IMPL_ALGORITHM_SHIFT;
  tile->impl.arguments = sl_impl_arguments_of(call, tile->impl.channel.impl.tag, tile->ranks);
}

/* sl_tile_first for a call that has a request of its own, and a reason to refuse it or none. */
SL_DEVICE sl_tile sl_impl_start_tiles(sl_channel channel, sl_call call, sl_form form, sl_wire wire,
                                      sl_u32 request, sl_impl_reason reason) {
  sl_u64 count = call.count;
  sl_type type = call.type;
  sl_ptx_position_x here = sl_ptx_get_position_x();
  sl_tile tile;
  tile.status = SL_OK;
  tile.rank = channel.rank;
  tile.ranks = channel.ranks;
  __builtin_assume(tile.ranks > 0); /* so a loop over the batches is known to run */
  tile.peer = (int)(here.thread >> channel.impl.tiling.shift);
  tile.impl.channel = channel;
  tile.impl.type = type;
  tile.impl.form = form;
  tile.impl.wire = wire;
  tile.impl.count = count;
  tile.impl.size =
      sl_impl_tile_packs(channel.impl.tiling, channel.ranks, form) * (sl_u32)sl_elements(type);
  tile.impl.slots = channel.tiles;
  tile.impl.blocks = here.blocks;
  tile.impl.skipped = 0;
  tile.impl.last_reader = tile.impl.joins = 0;
  sl_impl_open_tile(&tile, here.block, here.block);
  sl_tile_agree(&tile, call);

  /* The slots hold under 2^30 elements, so a block's first tile needs no 64-bit arithmetic. */
  sl_u32 start = here.block * tile.impl.size, end = sl_impl_saturate(count);
  sl_impl_place_tile(&tile, here.block, end - start);
  if (reason == SL_IMPL_NO_FAULT) reason = sl_impl_check_request(request, 0);
  sl_bool valid = here.flat & (here.threads == channel.impl.tiling.threads) &
                  sl_impl_is_shape(channel.impl.tile_shape, channel.ranks, wire) &
                  (reason == SL_IMPL_NO_FAULT);
  tile.open = valid & (here.block < channel.tiles) & (start <= end);
  if (!tile.open && sl_ptx_pin_u32(valid) == 0) {
    if (reason == SL_IMPL_NO_FAULT && sl_impl_has_shape(&channel, wire))
      reason = channel.tiles == 0 ? SL_IMPL_NEEDS_TILES : SL_IMPL_TILE_BLOCK;
    tile.status = reason == SL_IMPL_NO_FAULT ? sl_fail(channel, SL_BAD_WIRE)
                                             : sl_impl_fail_unsupported(&channel, reason, request);
  }
  return tile;
}

/* Starts this block's loop over count elements, which in scatter and gather are one chunk's. Every
 * rank passes the same arguments, or all get SL_MISMATCH. A launch that does not fit the channel's
 * tiles is a fault that names the cause, and opens no tile.
 * Constant: type, form, wire. */
SL_DEVICE sl_tile sl_tile_first(sl_channel channel, sl_u64 count, sl_type type, sl_form form,
                                sl_wire wire) {
  sl_bool known = form >= SL_FORM_ONE_SHOT && form <= SL_FORM_GATHER;
  return sl_impl_start_tiles(channel, sl_describe("tile loop", count, type, sl_keep_all()), form,
                             wire, sl_impl_tile_request(type, SL_SUM, form, wire) | SL_IMPL_MOVES,
                             known ? SL_IMPL_NO_FAULT : SL_IMPL_WRONG_FORM);
}

/* Byte `at` of the tile, in a buffer's chunk. */
SL_DEVICE char *sl_impl_tile_address(const sl_tile *tile, const void *buffer, int chunk,
                                     sl_u32 at) {
  int shift = sl_impl_type_shift(tile->impl.type);
  char *start = (char *)buffer + ((sl_u64)(sl_u32)chunk * tile->impl.count << shift);
  return sl_ptx_offset(start, tile->impl.part, tile->impl.size << shift) + at;
}

/* What this thread sends of a global buffer that is aligned only to its element. In scatter the
 * buffer has a chunk for each rank. Elements past the end are +0 and are not read. */
SL_DEVICE sl_pack sl_tile_load(const sl_tile *tile, const void *buffer) {
  sl_type type = tile->impl.type;
  sl_bool packs = sl_impl_sends_packs(tile), chunked = tile->impl.form == SL_FORM_SCATTER;
  sl_u32 at = packs ? sl_impl_pack_in_tile(tile) : sl_impl_piece_in_tile(tile);
  return sl_impl_read_run(sl_impl_tile_address(tile, buffer, chunked ? tile->peer : 0, at),
                          packs ? SL_PACK_BYTES : (int)sl_impl_piece_bytes(type),
                          sl_impl_bytes_from(tile, !chunked || tile->peer < tile->ranks, at), type);
}

/* sl_tile_store, with or without a fault. */
SL_DEVICE void sl_impl_tile_write(const sl_tile *tile, sl_bool on, void *buffer, sl_pack result) {
  sl_type type = tile->impl.type;
  sl_bool packs = sl_impl_gets_packs(tile), chunked = tile->impl.form == SL_FORM_GATHER;
  sl_u32 at = packs ? sl_impl_pack_in_tile(tile) : sl_impl_piece_in_tile(tile);
  if (packs) on &= tile->impl.has_pack;
  sl_impl_write_run(sl_impl_tile_address(tile, buffer, chunked ? tile->peer : 0, at),
                    packs ? SL_PACK_BYTES : (int)sl_impl_piece_bytes(type),
                    sl_impl_bytes_from(tile, on, at), type, result);
}

/* Writes the elements in tile->inside to such a buffer, which in gather has a chunk for each
 * rank. */
SL_DEVICE void sl_tile_store(const sl_tile *tile, void *buffer, sl_pack result) {
  sl_impl_tile_write(tile, tile->status == SL_OK, buffer, result);
}

#endif
