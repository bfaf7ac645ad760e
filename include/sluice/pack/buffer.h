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
    if ((b & (step - 1)) == 0) word |= sl_ptx_ld_weak_if(b < bytes, at + b, step, 0) << 8 * b;
  }
  return word;
}

SL_DEVICE void sl_impl_write_word(char *at, int bytes, sl_type type, sl_u32 word) {
  int step = sl_type_bytes(type) < 4 ? sl_type_bytes(type) : 4;
  SL_UNROLL for (int b = 0; b < 4; b++) {
    if ((b & (step - 1)) == 0) sl_ptx_st_weak_if(b < bytes, at + b, step, word >> 8 * b);
  }
}

/* table[index] if there is a table and `on` holds. It has no branch, so several share a round
 * trip. */
SL_DEVICE sl_u64 sl_impl_table_entry(const sl_u64 *table, int index, sl_bool on, sl_u64 otherwise) {
  if (table == 0) return otherwise;
  return sl_ptx_ld_weak_generic_pair_if(on, table + index) | (on ? 0 : otherwise);
}

SL_DEVICE sl_bool sl_impl_is_one_access(const char *at, int size, int bytes) {
  return (bytes >= size) & (((sl_u32)(sl_u64)at & (sl_u32)(size - 1)) == 0) & (size != 8);
}

/* These read and write `size` bytes, which is 4, 8 or 16, of which only the first `bytes` lie in
 * the buffer: an element at a time, or as a run, which is one access where that can be. */
SL_DEVICE sl_pack sl_impl_read_parts(const char *at, int size, int bytes, sl_type type) {
  sl_pack pack = sl_pack_zero();
  SL_UNROLL for (int w = 0; w < 4; w++) {
    if (4 * w < size) pack.word[w] = sl_impl_read_word(at + 4 * w, bytes - 4 * w, type);
  }
  return pack;
}

SL_DEVICE sl_pack sl_impl_read_run(const char *at, int size, int bytes, sl_type type) {
  if (!sl_impl_is_one_access(at, size, bytes)) return sl_impl_read_parts(at, size, bytes, type);
  if (size == SL_PACK_BYTES) return sl_ptx_ld_weak_pack(at);
  sl_pack pack = {{sl_ptx_ld_weak_if(1, at, 4, 0), 0, 0, 0}};
  return pack;
}

/* A pack of a table of floats in any memory, of which only the first `bytes` bytes are read. */
SL_DEVICE sl_pack sl_impl_read_table(const char *at, int bytes, sl_type type) {
  if (sl_impl_is_one_access(at, SL_PACK_BYTES, bytes)) return sl_ptx_ld_weak_generic_pack(at);
  int step = type == SL_F32 ? 4 : 2;
  sl_pack pack = sl_pack_zero();
  SL_UNROLL for (int b = 0; b < SL_PACK_BYTES; b += 2) {
    if (b % step != 0) continue;
    pack.word[b / 4] |= sl_ptx_ld_weak_generic_if(b < bytes, at + b, step, 0) << b % 4 * 8;
  }
  return pack;
}

SL_DEVICE void sl_impl_write_parts(char *at, int size, int bytes, sl_type type, sl_pack pack) {
  SL_UNROLL for (int w = 0; w < 4; w++) {
    if (4 * w < size) sl_impl_write_word(at + 4 * w, bytes - 4 * w, type, pack.word[w]);
  }
}

SL_DEVICE void sl_impl_write_run(char *at, int size, int bytes, sl_type type, sl_pack pack) {
  if (!sl_impl_is_one_access(at, size, bytes)) {
    sl_impl_write_parts(at, size, bytes, type, pack);
  } else if (size == SL_PACK_BYTES) {
    sl_ptx_st_weak_pack(at, pack);
  } else {
    sl_ptx_st_weak_if(1, at, 4, pack.word[0]);
  }
}

/* Pack number index of a buffer of count elements. Elements past the end are +0 and are not read.
 * Constant: type. */
SL_DEVICE sl_pack sl_load(const void *buffer, sl_u64 index, sl_u64 count, sl_type type) {
  if (!sl_impl_is_type(type)) return sl_impl_pack_of_nans();
  const char *at = (const char *)buffer + index * SL_PACK_BYTES;
  if (sl_impl_is_whole(buffer, index, count, type)) return sl_ptx_ld_weak_pack(at);
  return sl_impl_read_parts(at, SL_PACK_BYTES, sl_impl_bytes_inside(index, count, type), type);
}

/* Writes pack number index of a buffer of count elements, and nothing past the end.
 * Constant: type. */
SL_DEVICE void sl_store(void *buffer, sl_u64 index, sl_u64 count, sl_type type, sl_pack pack) {
  sl_ptx_trap_unless(sl_impl_is_type(type));
  char *at = (char *)buffer + index * SL_PACK_BYTES;
  if (sl_impl_is_whole(buffer, index, count, type)) {
    sl_ptx_st_weak_pack(at, pack);
  } else {
    sl_impl_write_parts(at, SL_PACK_BYTES, sl_impl_bytes_inside(index, count, type), type, pack);
  }
}

#endif
