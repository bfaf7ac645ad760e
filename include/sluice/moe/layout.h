/* Internal: where routed tokens lie in each rank's symmetric memory, and why it may be reused.
 *
 *   headers   [stage][source]         LL         | count, tag | top_k entries for each token |
 *   rows      [source][token]         sentinel   | values | any scales | any escapes |
 *   returns   [token][tile][slot]     sentinel   | 32 packs of a result |
 *
 * A result's slot is its choice, or in SL_PER_RANK its rank's place among the token's ranks.
 *
 * In an opaque payload and in NVFP4 the sentinel is a value like any other. There both it and
 * SL_IMPL_MOE_ESCAPE are sent as the latter, and the true low bit goes to the same word of the
 * row's escapes. The receiver polls those only for such words.
 *
 * The polls of a batch are a constant distance apart, so they share an address register.
 *
 * A kernel's stores have landed before the next kernel runs. So whoever receives from a kernel
 * knows that the rank's earlier kernels have read and reset their slots. Nothing is sent after a
 * fault.
 *
 * - Headers are double-buffered: those of call n use stage n % 2. Call n + 1 overwrites those of
 *   call n - 1, and the sender has received every header of call n.
 * - A row's slot is free once a result of that row has come back, since results are returned in a
 *   later kernel than the receive. The combine of the same call waits for that.
 * - A result's slot is free once its ticket exists, since that comes from the token's header, which
 *   is sent in a later kernel than the last call's combine.
 * - An LL flag is the low bits of the call's number halved, and is never all ones. The count is
 *   rewritten in every call on its stage. A sender with fewer tokens than last time sets the
 *   entries beyond them to all ones, so no flag outlives two calls. */
#ifndef SL_MOE_LAYOUT_H
#define SL_MOE_LAYOUT_H

#include "../channel/wire.h"
#include "types.h"

/* An entry is one 64-bit scalar. Its low word has the expert, whether any choice of the token is
 * the receiver's, the result's slot and the flag. Its high word is the weight. */
#define SL_IMPL_MOE_ENTRY_BYTES 8
#define SL_IMPL_MOE_NO_EXPERT 0x7FFFU /* also the mask of that field */
#define SL_IMPL_MOE_ROW_FOLLOWS 0x8000U
#define SL_IMPL_MOE_SLOT_SHIFT 16
#define SL_IMPL_MOE_FLAG_SHIFT 24

#define SL_IMPL_MOE_ESCAPE 0xFFFFFFFEU
#define SL_IMPL_MOE_NOWHERE 0xFFFFFFFFU /* in place of a row's number */

/* A ticket's first word is its call's number, salted. Its second is this bit, so that zeros are no
 * ticket, the token's sl_impl_moe_home and the result's slot. */
#define SL_IMPL_TICKET_MARK 0x80000000U
#define SL_IMPL_TICKET_RANK_SHIFT 24
#define SL_IMPL_TICKET_TOKEN_SHIFT 8

SL_DEVICE sl_u64 sl_impl_moe_count_at(const sl_moe *moe, sl_u32 epoch, int source) {
  sl_u32 header = epoch % 2 * (sl_u32)moe->ranks + (sl_u32)source;
  return moe->impl.headers_at + (sl_u64)header * moe->impl.header_bytes;
}

/* slot is token * top_k + choice. */
SL_DEVICE sl_u64 sl_impl_moe_entry_at(const sl_moe *moe, sl_u32 epoch, int source, sl_u32 slot) {
  return sl_impl_moe_count_at(moe, epoch, source) +
         (SL_PACK_BYTES + slot * SL_IMPL_MOE_ENTRY_BYTES);
}

SL_DEVICE sl_u32 sl_impl_moe_entry_flag(sl_u32 epoch) { return epoch / 2 % 128; }

SL_DEVICE sl_u64 sl_impl_moe_row_at(const sl_moe *moe, int source, sl_u32 token) {
  sl_u32 row = (sl_u32)source * moe->max_tokens + token;
  return moe->impl.rows_at + (sl_u64)row * moe->impl.row_pitch;
}

SL_DEVICE sl_u64 sl_impl_moe_return_at(const sl_moe *moe, sl_u32 token, sl_u32 choice,
                                       sl_u32 index) {
  sl_u64 tile = (sl_u64)token * moe->impl.return_tiles + index / SL_IMPL_GROUP_LANES;
  return moe->impl.returns_at + (tile * moe->top_k + choice) * SL_IMPL_ROW_BYTES +
         (sl_u64)(index % SL_IMPL_GROUP_LANES * SL_PACK_BYTES);
}

/* A count and its tag as they travel. */
SL_DEVICE sl_pack sl_impl_moe_with_flags(sl_u32 first, sl_u32 second, sl_u32 epoch) {
  sl_pack pack = {{first, epoch / 2, second, epoch / 2}};
  return pack;
}

/* Zero if both words have arrived. */
SL_DEVICE sl_u32 sl_impl_moe_lateness(sl_pack tagged, sl_u32 epoch) {
  return (tagged.word[1] ^ epoch / 2) | (tagged.word[3] ^ epoch / 2);
}

SL_DEVICE sl_u32 sl_impl_moe_node_of(const sl_moe *moe, sl_u32 rank) {
  return rank * moe->impl.node_inverse >> 16;
}

/* Where results for a source's token go: to the source, or from another node to the rank of this
 * node on its rail, which keeps slots for each node's tokens behind its own. */
typedef struct sl_impl_moe_home {
  sl_u32 peer, token;
} sl_impl_moe_home;

SL_DEVICE sl_impl_moe_home sl_impl_moe_home_of(const sl_moe *moe, sl_u32 source, sl_u32 token) {
  sl_u32 node = sl_impl_moe_node_of(moe, source);
  sl_u32 distance = node - moe->impl.node + (node < moe->impl.node ? (sl_u32)moe->nodes : 0);
  sl_impl_moe_home home = {source - node * (sl_u32)moe->impl.peers.slots.ranks,
                           distance * moe->max_tokens + token};
  return home;
}

SL_DEVICE sl_ticket sl_impl_moe_ticket(const sl_moe *moe, sl_u32 epoch, sl_impl_moe_home home,
                                       sl_u32 slot) {
  sl_ticket ticket = {
      {epoch + moe->impl.salt, SL_IMPL_TICKET_MARK | home.peer << SL_IMPL_TICKET_RANK_SHIFT |
                                   home.token << SL_IMPL_TICKET_TOKEN_SHIFT | slot}};
  return ticket;
}

/* The rank of an expert, with no division. Branch-free. */
SL_DEVICE sl_u32 sl_impl_moe_rank_of(const sl_moe *moe, sl_u32 expert) {
  sl_bool early = expert < moe->impl.boundary;
  sl_u32 past = sl_ptx_select(early, expert, expert - moe->impl.boundary);
  sl_u32 inverse = sl_ptx_select(early, moe->impl.inverse[0], moe->impl.inverse[1]);
  return sl_ptx_select(early, 0, moe->impl.larger) + (sl_u32)((sl_u64)past * inverse >> 31);
}

#endif
