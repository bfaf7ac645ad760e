/* Masked loads, stores and adds on the copies of a symmetric buffer.
 *
 *   base              base + stride      base + 2 stride           multicast
 *   | rank 0's copy   | rank 1's copy    | rank 2's copy  ...      | all of them at once
 *
 * Nothing here waits or orders: every access is relaxed at system scope, and the caller brings the
 * synchronisation. index counts packs. A peer outside the window, such as -1, is masked out like an
 * element, and a call that selects nothing touches no memory, so its index may be anything.
 *
 *   sl_pack x = sl_peer_load(window, peer, i, SL_F32, sl_mask_if(1));
 *   sl_peer_add(window, owner, i, x, SL_F32, sl_finite(x, SL_F32)); */
#ifndef SL_WINDOW_H
#define SL_WINDOW_H

#include "pack/accum.h"

SL_DEVICE char *sl_impl_peer_address(sl_window window, int peer, sl_u64 offset) {
  return window.base + offset + (sl_u64)(sl_u32)peer * window.stride;
}

/* The n-th rank to store to. Each starts at the next one, so that not all store to one at once. */
SL_DEVICE int sl_impl_nth_peer(sl_window window, int n) {
  int peer = window.rank + 1 + n;
  return peer < window.ranks ? peer : peer - window.ranks;
}

SL_DEVICE sl_mask sl_impl_on_peer(sl_window window, int peer, sl_mask keep) {
  return sl_and(keep, sl_mask_if((sl_u32)peer < (sl_u32)window.ranks));
}

/* Whether this kernel can use the window's multicast address. */
SL_DEVICE sl_bool sl_impl_multicasts(sl_window window) {
  return SL_PTX_SM90 ? window.multicast != 0 : 0;
}

/* The elements of a peer's pack that keep selects, and +0 for the others.
 * The whole pack is read if any element is selected. Branch-free.
 * Constant: type. */
SL_DEVICE sl_pack sl_peer_load(sl_window window, int peer, sl_u64 index, sl_type type,
                               sl_mask keep) {
  sl_ptx_trap_unless(sl_impl_is_type(type));
  const char *at = sl_impl_peer_address(window, peer, index * SL_PACK_BYTES);
  sl_bool any = sl_any(sl_impl_on_peer(window, peer, keep), type);
  return sl_select(sl_ptx_ld_relaxed_sys_4x32_if(any, at, sl_pack_zero()), sl_pack_zero(), type,
                   keep);
}

/* Writes the elements that keep selects to a peer's pack, and leaves the others untouched.
 * A full mask makes one 16-byte store. Branch-free.
 * Constant: type. */
SL_DEVICE void sl_peer_store(sl_window window, int peer, sl_u64 index, sl_pack pack, sl_type type,
                             sl_mask keep) {
  sl_ptx_trap_unless(sl_impl_is_type(type));
  char *at = sl_impl_peer_address(window, peer, index * SL_PACK_BYTES);
  keep = sl_impl_on_peer(window, peer, keep);
  sl_bool whole = sl_all(keep, type);
  sl_mask singly = sl_and(keep, sl_mask_if(!whole));
  int bytes = sl_impl_part_bytes(type);

  sl_ptx_st_relaxed_sys_4x32_if(whole, at, pack);
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) {
    if (e < sl_impl_parts(type)) {
      sl_ptx_st_relaxed_sys_if(singly.keep[e], at + e * bytes, bytes,
                               sl_impl_element(pack, type, e));
    }
  }
}

/* Adds the elements that keep selects to a peer's pack, each atomically.
 * Not reproducible: adds land in any order, each rounded to type, and f32 flushes subnormals. A
 * 16-bit element that is masked out may have -0 added, which changes no number.
 * The only branches skip an atomic, except that sm_80 adds bf16 in a compare-and-swap loop.
 * Constant: type. */
SL_DEVICE void sl_peer_add(sl_window window, int peer, sl_u64 index, sl_pack pack, sl_type type,
                           sl_mask keep) {
  sl_ptx_trap_unless(sl_impl_is_type(type));
  char *at = sl_impl_peer_address(window, peer, index * SL_PACK_BYTES);
  keep = sl_impl_on_peer(window, peer, keep);
  if (!sl_impl_is_short_float(type)) {
    SL_UNROLL for (int e = 0; e < 4; e++) {
      if (e >= sl_impl_parts(type)) break;
      sl_ptx_red_relaxed_sys_exact_if(keep.keep[e], at + e * sl_impl_part_bytes(type), type,
                                      sl_impl_element(pack, type, e));
    }
    return;
  }
  if (type != SL_F32) {
    sl_pack minus_zero = {{0x80008000U, 0x80008000U, 0x80008000U, 0x80008000U}};
    pack = sl_select(pack, minus_zero, type, keep);
  }

  /* Adding -0 to an f32 would flush a subnormal, so f32 takes the vector only when it is full. */
  sl_bool vector = type == SL_F32 ? sl_all(keep, type) : sl_any(keep, type);
  sl_ptx_red_relaxed_sys_pack_if(vector, at, type, pack);
  if (SL_PTX_SM90 && type != SL_F32) return;

  sl_mask singly = sl_and(keep, sl_mask_if(SL_PTX_SM90 ? !vector : 1));
  SL_UNROLL for (int w = 0; w < 4; w++) {
    sl_bool pair = singly.keep[2 * w];
    pair |= singly.keep[2 * w + 1];
    sl_ptx_red_relaxed_sys_if(type == SL_F32 ? singly.keep[w] : pair, at + 4 * w, type,
                              pack.word[w]);
  }
}

/* The sum of weights[r] * (rank r's pack) over the ranks in sources, in rank order, for the
 * elements that keep selects; +0 for the others.
 * weights may be in global, shared or local memory, and null weights are all 1. SL_BATCH loads are
 * in flight together, and other ranks are not read.
 * Constant: type. */
SL_DEVICE sl_acc sl_peer_sum(sl_window window, sl_ranks sources, sl_u64 index, sl_type type,
                             sl_mask keep, const float *weights) {
  sl_ptx_trap_unless(sl_impl_is_type(type));
  sources = sl_ranks_and(sources, sl_ranks_first(window.ranks));
  sources = sl_impl_ranks_if(sources, sl_any(keep, type));
  sl_acc sum = sl_acc_zero();
  SL_IMPL_NO_UNROLL for (int first = 0; first < window.ranks; first += SL_BATCH) {
    sl_u32 chosen = sl_impl_ranks_batch(sources, first);
    sl_impl_weights weight = sl_impl_read_weights(weights, first, chosen);
    sl_pack pack[SL_BATCH];
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      const char *at = sl_impl_peer_address(window, first + k, index * SL_PACK_BYTES);
      pack[k] = sl_ptx_ld_relaxed_sys_4x32_if(chosen & 1U << k, at, sl_pack_zero());
    }
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_mask from_source = sl_and(keep, sl_mask_if(sl_ptx_bit(chosen, k)));
      sum = sl_mask_fma(sum, pack[k], type, from_source, weight.of[k]);
    }
  }
  return sum;
}

/* Writes a pack to every rank's copy if keep holds: one store with multicast, else one per rank.
 * keep covers the whole pack because the switch cannot store a lone 16-bit element. The PTX
 * branches on it, since ptxas 13.0 ignores a predicate on multimem.st. */
SL_DEVICE void sl_multicast_store(sl_window window, sl_u64 index, sl_pack pack, sl_bool keep) {
  sl_u64 offset = index * SL_PACK_BYTES;
  if (sl_impl_multicasts(window)) {
    if (keep) sl_ptx_multimem_st_relaxed_sys(window.multicast + offset, pack);
    return;
  }
  SL_IMPL_NO_UNROLL for (int n = 0; n < window.ranks; n++) {
    sl_ptx_st_relaxed_sys_4x32_if(
        keep, sl_impl_peer_address(window, sl_impl_nth_peer(window, n), offset), pack);
  }
}

/* The sum of every rank's pack for the elements that keep selects, and +0 for the others.
 * With multicast the switch adds (ld_reduce), in fp32 but in an order of its own, so the result is
 * not reproducible. Without, and for f64 and integers, this is sl_peer_sum.
 * Constant: type. */
SL_DEVICE sl_pack sl_multicast_sum(sl_window window, sl_u64 index, sl_type type, sl_mask keep) {
  if (!sl_impl_multicasts(window) || !sl_impl_is_short_float(type)) {
    return sl_narrow(sl_peer_sum(window, sl_ranks_first(SL_MAX_RANKS), index, type, keep, 0), type);
  }
  const char *at = window.multicast + index * SL_PACK_BYTES;
  sl_pack sum =
      sl_ptx_multimem_ld_reduce_relaxed_sys_if(sl_any(keep, type), at, type, sl_pack_zero());
  return sl_select(sum, sl_pack_zero(), type, keep);
}

#endif
