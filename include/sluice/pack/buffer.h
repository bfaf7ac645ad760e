/* Packs from and to an ordinary global buffer of any length, aligned only to its element.
 *
 *   sl_pack x = sl_load(in, i, count, SL_F16);
 *   sl_store(out, i, count, SL_F16, x);
 *
 * A whole, aligned pack is one 16-byte access. The only branch is on address and length. */
#ifndef SL_PACK_BUFFER_H
#define SL_PACK_BUFFER_H

#include "../ptx/memory.h"
#include "mask.h"

SL_DEVICE sl_bool sl_impl_is_whole(const void *buffer, sl_u64 index, sl_u64 count, sl_type type) {
  return (sl_u64)buffer % SL_PACK_BYTES == 0 && index < count >> (4 - sl_impl_type_shift(type));
}

/* How many bytes of pack number index lie inside the buffer. */
SL_DEVICE int sl_impl_bytes_inside(sl_u64 index, sl_u64 count, sl_type type) {
  sl_u64 whole = count >> (4 - sl_impl_type_shift(type));
  int tail = ((int)(count % SL_PACK_BYTES) << sl_impl_type_shift(type)) % SL_PACK_BYTES;
  return index < whole ? SL_PACK_BYTES : index == whole ? tail : 0;
}

/* A word that is aligned only to its elements, of which only the first `bytes` bytes are read. */
SL_DEVICE sl_u32 sl_impl_read_word(const char *at, int bytes, sl_type type) {
  int step = sl_type_bytes(type) < 4 ? sl_type_bytes(type) : 4;
  sl_u32 word = 0;
  SL_UNROLL for (int b = 0; b < 4; b++) {
    if ((b & (step - 1)) == 0) word |= sl_ptx_read_if(b < bytes, at + b, step, 0) << 8 * b;
  }
  return word;
}

SL_DEVICE void sl_impl_write_word(char *at, int bytes, sl_type type, sl_u32 word) {
  int step = sl_type_bytes(type) < 4 ? sl_type_bytes(type) : 4;
  SL_UNROLL for (int b = 0; b < 4; b++) {
    if ((b & (step - 1)) == 0) sl_ptx_write_if(b < bytes, at + b, step, word >> 8 * b);
  }
}

/* Pack number index of a buffer of count elements. Elements past the end are +0 and are not read.
 * Constant: type. */
SL_DEVICE sl_pack sl_load(const void *buffer, sl_u64 index, sl_u64 count, sl_type type) {
  const char *at = (const char *)buffer + index * SL_PACK_BYTES;
  if (sl_impl_is_whole(buffer, index, count, type)) return sl_ptx_read_pack(at);

  int bytes = sl_impl_bytes_inside(index, count, type);
  sl_pack pack;
  SL_UNROLL for (int w = 0; w < 4; w++) pack.word[w] =
      sl_impl_read_word(at + 4 * w, bytes - 4 * w, type);
  return pack;
}

/* Writes pack number index of a buffer of count elements, and nothing past the end.
 * Constant: type. */
SL_DEVICE void sl_store(void *buffer, sl_u64 index, sl_u64 count, sl_type type, sl_pack pack) {
  char *at = (char *)buffer + index * SL_PACK_BYTES;
  if (sl_impl_is_whole(buffer, index, count, type)) {
    sl_ptx_write_pack(at, pack);
    return;
  }

  int bytes = sl_impl_bytes_inside(index, count, type);
  SL_UNROLL for (int w = 0; w < 4; w++)
      sl_impl_write_word(at + 4 * w, bytes - 4 * w, type, pack.word[w]);
}

#endif
