/* Internal: how a pack crosses, and how its receiver knows that it has.
 *
 *   SL_SENTINEL  | w0 w1 w2 w3 |                 arrived when no word is 0xFFFFFFFF
 *   SL_LL        | w0 e  w1 e  | w2 e  w3 e |    arrived when all four e are the round's epoch
 *   SL_LL8       | w0 e  w1 e  |
 *
 * Each word shows its own arrival, so the pieces of a pack may land in any order. Each format is
 * written, cleared and polled at one width. The results of an SL_COUNTED channel cross as
 * SL_SENTINEL. */
#ifndef SL_CHANNEL_WIRE_H
#define SL_CHANNEL_WIRE_H

#include "../pack/pack.h"
#include "../ptx/memory.h"
#include "layout.h"

#define SL_IMPL_SENTINEL 0xFFFFFFFFU
#define SL_IMPL_ESCAPED 0x7FFFFFFFU /* like the sentinel, all NaN in f32, f16, bf16 and fp8 */

/* A slot's content. The sentinel format uses row 0 only. */
typedef struct sl_impl_slot {
  sl_pack row[2];
} sl_impl_slot;

SL_DEVICE sl_impl_slot sl_impl_encode(sl_pack pack, sl_u32 epoch, sl_wire wire) {
  sl_impl_slot slot = {
      {{{pack.word[0], epoch, pack.word[1], epoch}}, {{pack.word[2], epoch, pack.word[3], epoch}}}};
  if (!sl_impl_is_ll(wire)) {
    SL_UNROLL for (int w = 0; w < 4; w++) {
      sl_u32 word = pack.word[w];
      slot.row[0].word[w] = sl_ptx_select(word == SL_IMPL_SENTINEL, SL_IMPL_ESCAPED, word);
    }
  }
  return slot;
}

SL_DEVICE sl_pack sl_impl_decode(sl_impl_slot slot, sl_wire wire) {
  if (!sl_impl_is_ll(wire)) return slot.row[0];
  sl_pack pack = {{slot.row[0].word[0], slot.row[0].word[2],
                   wire == SL_LL ? slot.row[1].word[0] : 0,
                   wire == SL_LL ? slot.row[1].word[2] : 0}};
  return pack;
}

/* Joins two summaries of slots. That of no slot is 0. */
SL_DEVICE sl_u32 sl_impl_join(sl_u32 a, sl_u32 b, sl_wire wire) {
  return sl_impl_is_ll(wire) ? a | b : sl_ptx_max_u32(a, b);
}

/* Folds a slot into a summary, so that a whole batch takes one comparison. */
SL_DEVICE sl_u32 sl_impl_inspect(sl_u32 summary, sl_impl_slot slot, sl_u32 epoch, sl_wire wire) {
  const sl_u32 *low = slot.row[0].word, *high = slot.row[1].word;
  if (!sl_impl_is_ll(wire))
    return sl_ptx_max_u32(
        sl_ptx_max_u32(sl_ptx_max_u32(sl_ptx_max_u32(summary, low[0]), low[1]), low[2]), low[3]);
  summary |= sl_ptx_either_differs(low[1], low[3], epoch);
  return wire == SL_LL ? summary | sl_ptx_either_differs(high[1], high[3], epoch) : summary;
}

/* Whether every slot in the summary has arrived. */
SL_DEVICE sl_bool sl_impl_arrived(sl_u32 summary, sl_wire wire) {
  return !sl_impl_is_ll(wire) ? summary != SL_IMPL_SENTINEL : summary == 0;
}

SL_DEVICE void sl_impl_put_if(sl_u32 on, char *at, sl_impl_slot slot, sl_wire wire) {
  if (!sl_impl_is_ll(wire)) {
    sl_ptx_st_relaxed_sys_4x32_if(on, at, slot.row[0]);
  } else {
    sl_ptx_st_relaxed_sys_2x64_if(on, at, slot.row[0]);
    if (wire == SL_LL) sl_ptx_st_relaxed_sys_2x64_if(on, at + SL_IMPL_ROW_BYTES, slot.row[1]);
  }
}

/* multimem has no 64-bit vector, so LL relies here on 16 bytes tearing only into halves. */
SL_DEVICE void sl_impl_put_everywhere(char *at, sl_impl_slot slot, sl_wire wire) {
  sl_ptx_multimem_st_relaxed_sys(at, slot.row[0]);
  if (wire == SL_LL) sl_ptx_multimem_st_relaxed_sys(at + SL_IMPL_ROW_BYTES, slot.row[1]);
}

SL_DEVICE sl_impl_slot sl_impl_poll_if(sl_u32 on, const char *at, sl_impl_slot otherwise,
                                       sl_wire wire) {
  if (!sl_impl_is_ll(wire)) {
    otherwise.row[0] = sl_ptx_ld_relaxed_sys_4x32_if(on, at, otherwise.row[0]);
  } else {
    otherwise.row[0] = sl_ptx_ld_relaxed_sys_2x64_if(on, at, otherwise.row[0]);
    if (wire == SL_LL)
      otherwise.row[1] =
          sl_ptx_ld_relaxed_sys_2x64_if(on, at + SL_IMPL_ROW_BYTES, otherwise.row[1]);
  }
  return otherwise;
}

/* Makes a slot that was read look empty again. An LL slot goes stale unaided. */
SL_DEVICE void sl_impl_reset_slot_if(sl_u32 on, char *at, sl_pack empty, sl_wire wire) {
  if (!sl_impl_is_ll(wire)) sl_ptx_st_relaxed_sys_4x32_if(on, at, empty);
}

#endif
