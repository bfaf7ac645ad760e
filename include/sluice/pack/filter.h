/* Internal: an sl_filter at work in a kernel. */
#ifndef SL_PACK_FILTER_H
#define SL_PACK_FILTER_H

#include "../base/support.h"
#include "accum.h"
#include "filter_types.h"

SL_DEVICE sl_u32 sl_impl_filter_flags(sl_filter filter) {
  return (filter.weights != 0 ? SL_IMPL_WEIGHTED : 0) | (filter.guarded ? SL_IMPL_GUARDED : 0);
}

/* The elements of a pack that the filter's limit lets through. */
SL_DEVICE sl_mask sl_impl_guard(sl_filter filter, sl_pack pack, sl_type type) {
  return sl_or(sl_within(pack, type, filter.limit), sl_mask_if(!filter.guarded));
}

SL_DEVICE float sl_impl_own_weight(sl_filter filter, int rank) {
  return sl_impl_read_weights(filter.weights, rank, 1).of[0];
}

/* A rank's pack as the filter lets it leave. Without weights, what is kept keeps its bits. */
SL_DEVICE sl_pack sl_impl_filtered(sl_pack pack, sl_filter filter, int rank, float weight,
                                   sl_type type) {
  sl_mask keep = sl_mask_if(sl_ranks_has(filter.sources, rank));
  if (type != SL_BYTES) keep = sl_and(keep, sl_impl_guard(filter, pack, type));
  if (sl_impl_takes_weights(type) && filter.weights != 0)
    return sl_narrow(sl_mask_mul(pack, type, keep, weight), type);
  return sl_select(pack, sl_pack_zero(), type, keep);
}

#endif
