/* Internal: a piece of a pack on the wire, which is what one thread of a tile sums. It is a word,
 * or two for an element of 8 bytes, and is held at the start of an sl_pack. So the arithmetic on
 * packs serves, and what it does to the other elements folds away.
 *
 * A piece lies where wire.h puts that part of its pack, so either may be sent and the other polled.
 * Tiles of all forms share their slots, and so leave none written: their LL flag is always 0, and
 * they reset an LL slot as they do a sentinel one. */
#ifndef SL_CHANNEL_PIECE_H
#define SL_CHANNEL_PIECE_H

#include "../pack/pack.h"
#include "../ptx/math.h"
#include "tile_layout.h"
#include "wire.h"

SL_DEVICE sl_u32 sl_impl_piece_bytes(sl_type type) { return sl_type_bytes(type) == 8 ? 8 : 4; }

/* Zeros behind the piece, so that even with a run-time form nothing there is computed. */
SL_DEVICE sl_pack sl_impl_only_piece(sl_pack pack, sl_type type) {
  sl_pack piece = {{pack.word[0], sl_impl_piece_bytes(type) == 8 ? pack.word[1] : 0, 0, 0}};
  return piece;
}

/* The same for sums that a loop carries, which nvcc would otherwise leave for ptxas to prune. */
SL_DEVICE sl_acc sl_impl_only_piece_of(sl_acc wide, sl_type type) {
  sl_acc piece = sl_acc_zero();
  piece.value[0] = wide.value[0];
  piece.value[1] = sl_type_bytes(type) == 2 ? wide.value[1] : 0;
  piece.f64[0] = wide.f64[0];
  piece.integer[0] = wide.integer[0];
  return piece;
}

/* Where piece number n of a run of packs lies. */
SL_DEVICE sl_u32 sl_impl_piece_at(sl_u32 run, sl_u32 n, sl_type type, sl_wire wire) {
  sl_u32 offset = run + n * sl_impl_piece_bytes(type);
  if (wire != SL_LL) return offset;
  return sl_impl_on_wire(offset & ~15U, wire) + (offset & 8) / 8 * SL_IMPL_ROW_BYTES +
         (offset & 4) * 2;
}

/* A piece's slot is an sl_pack too: row 0 of what sl_impl_encode gives, cut to this length. */
SL_DEVICE int sl_impl_piece_slot_bytes(sl_type type, sl_wire wire) {
  return wire == SL_LL ? 2 * (int)sl_impl_piece_bytes(type) : 4;
}

SL_DEVICE sl_pack sl_impl_encode_piece(sl_pack piece, sl_wire wire) {
  return sl_impl_encode(piece, 0, wire).row[0];
}

SL_DEVICE sl_pack sl_impl_decode_piece(sl_pack slot, sl_type type, sl_wire wire) {
  sl_pack piece = {
      {slot.word[0], sl_impl_piece_slot_bytes(type, wire) == 16 ? slot.word[2] : 0, 0, 0}};
  return piece;
}

/* sl_impl_encode for a pack that goes into arithmetic, where one NaN is as good as another. This
 * escape takes half the instructions. */
SL_DEVICE sl_impl_slot sl_impl_encode_terms(sl_pack pack, sl_wire wire) {
  sl_impl_slot slot = sl_impl_encode(pack, 0, wire);
  if (wire == SL_LL) return slot;
  SL_UNROLL for (int w = 0; w < 4; w++) slot.row[0].word[w] =
      sl_ptx_min_u32(pack.word[w], SL_IMPL_SENTINEL - 1);
  return slot;
}

/* A summary for sl_impl_join and sl_impl_arrived. */
SL_DEVICE sl_u32 sl_impl_inspect_piece(sl_pack slot, sl_wire wire) {
  return wire == SL_LL ? slot.word[1] | slot.word[3] : slot.word[0];
}

SL_DEVICE void sl_impl_put_piece_if(sl_u32 on, char *at, sl_pack slot, sl_type type, sl_wire wire) {
  int bytes = sl_impl_piece_slot_bytes(type, wire);
  if (bytes == 16) {
    sl_ptx_st_relaxed_sys_2x64_if(on, at, slot);
  } else {
    sl_ptx_st_relaxed_sys_if(on, at, bytes, sl_impl_element(slot, SL_U64, 0));
  }
}

SL_DEVICE void sl_impl_put_piece_everywhere(char *at, sl_pack slot, sl_type type, sl_wire wire) {
  int bytes = sl_impl_piece_slot_bytes(type, wire);
  if (bytes == 16) {
    sl_ptx_multimem_st_relaxed_sys(at, slot);
  } else {
    sl_ptx_multimem_st_relaxed_sys_scalar(at, bytes, sl_impl_element(slot, SL_U64, 0));
  }
}

/* A slot that is not polled looks arrived. */
SL_DEVICE sl_pack sl_impl_poll_piece_if(sl_u32 on, const char *at, sl_type type, sl_wire wire) {
  sl_pack slot = sl_pack_zero();
  int bytes = sl_impl_piece_slot_bytes(type, wire);
  if (bytes == 16) return sl_ptx_ld_relaxed_sys_2x64_if(on, at, slot);
  sl_u64 bits = bytes == 8 ? sl_ptx_ld_relaxed_sys_64_if(on, at, 0)
                           : sl_ptx_ld_relaxed_sys_if(on, (const sl_u32 *)at, 0);
  slot.word[0] = (sl_u32)bits;
  slot.word[1] = (sl_u32)(bits >> 32);
  return slot;
}

#endif
