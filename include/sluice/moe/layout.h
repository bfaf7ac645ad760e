/* Internal: where routed tokens lie in each rank's symmetric memory, and why it may be reused.
 *
 *   headers   [stage][source]         LL         | count | top_k entries for each token |
 *   rows      [source][token]         sentinel   | values | with fp8, scales |
 *   returns   [token][tile][choice]   sentinel   | 32 packs of a result |
 *
 * The polls of a batch are a constant distance apart, so they share an address register.
 *
 * A kernel's stores have landed before the next kernel runs. So whoever receives from a kernel
 * knows that the rank's earlier kernels have read and reset their slots. Nothing is sent after a
 * fault.
 *
 * - Headers are double-buffered: those of call n use stage n % 2. Call n + 1 overwrites those of
 * call n - 1, and the sender has received every header of call n.
 * - A row's slot is free once a result of that row has come back, since results are returned in a
 *   later kernel than the receive. The combine of the same call waits for that.
 * - A result's slot is free once its ticket exists, since that comes from the token's header, which
 *   is sent in a later kernel than the last call's combine.
 * - An LL flag is the call's number halved, so it recurs after 2^32 calls and is never all ones.
 * The count is rewritten in every call on its stage. A sender with fewer tokens than last time sets
 *   the entries beyond them to all ones, so no flag outlives two calls. */
#ifndef SL_MOE_LAYOUT_H
#define SL_MOE_LAYOUT_H

#include "../channel/wire.h"
#include "types.h"

/* An entry's first word: the expert, whether any choice of the token is the receiver's, the token.
 * Its second is the weight. */
#define SL_IMPL_MOE_NO_EXPERT 0x7FFFU /* also the mask of that field */
#define SL_IMPL_MOE_ROW_FOLLOWS 0x8000U
#define SL_IMPL_MOE_TOKEN_SHIFT 16

/* A ticket's first word is its call's number, salted. Its second is this bit, so that zeros are no
 * ticket, the token's rank, the token and the choice. */
#define SL_IMPL_TICKET_MARK 0x80000000U
#define SL_IMPL_TICKET_RANK_SHIFT 24
#define SL_IMPL_TICKET_TOKEN_SHIFT 8

SL_DEVICE sl_u64 sl_impl_moe_count_at(const sl_moe *moe, sl_u32 epoch, int source) {
  sl_u32 header = epoch % 2 * (sl_u32)moe->ranks + (sl_u32)source;
  return moe->impl.headers_at + (sl_u64)header * moe->impl.header_bytes;
}

/* slot is token * top_k + choice. */
SL_DEVICE sl_u64 sl_impl_moe_entry_at(const sl_moe *moe, sl_u32 epoch, int source, sl_u32 slot) {
  return sl_impl_moe_count_at(moe, epoch, source) + (sl_u64)(slot + 1) * SL_PACK_BYTES;
}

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

/* Two words of a header as they travel. */
SL_DEVICE sl_pack sl_impl_moe_with_flags(sl_u32 first, sl_u32 second, sl_u32 epoch) {
  sl_pack pack = {{first, epoch / 2, second, epoch / 2}};
  return pack;
}

/* Zero if both words have arrived. */
SL_DEVICE sl_u32 sl_impl_moe_lateness(sl_pack tagged, sl_u32 epoch) {
  return (tagged.word[1] ^ epoch / 2) | (tagged.word[3] ^ epoch / 2);
}

/* The rank of an expert, with no division. Branch-free. */
SL_DEVICE sl_u32 sl_impl_moe_rank_of(const sl_moe *moe, sl_u32 expert) {
  sl_bool early = expert < moe->impl.boundary;
  sl_u32 past = sl_ptx_select(early, expert, expert - moe->impl.boundary);
  sl_u32 inverse = sl_ptx_select(early, moe->impl.inverse[0], moe->impl.inverse[1]);
  return sl_ptx_select(early, 0, moe->impl.larger) + (sl_u32)((sl_u64)past * inverse >> 31);
}

#endif
