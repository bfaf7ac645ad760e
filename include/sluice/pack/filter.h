/* A batch of sources, and an sl_filter at work on it. Rounds and tiles share this arithmetic, and
 * so give the same bits. */
#ifndef SL_PACK_FILTER_H
#define SL_PACK_FILTER_H

#include "../base/support.h"
#include "accum.h"
#include "filter_types.h"

/* Sources first to first + SL_BATCH - 1. A source is absent if it is past the last rank, is dropped
 * or did not arrive; its pack may then hold anything. */
typedef struct sl_batch {
  sl_pack pack[SL_BATCH];
  sl_mask present[SL_BATCH];
} sl_batch;

SL_DEVICE sl_bool sl_impl_has_good_limit(sl_filter filter) {
  return !filter.guarded || filter.limit >= 0.0f;
}

SL_DEVICE sl_u32 sl_impl_filter_flags(sl_filter filter) {
  return (filter.weights != 0 ? SL_IMPL_WEIGHTED : 0) | (filter.guarded ? SL_IMPL_GUARDED : 0) |
         (sl_impl_has_good_limit(filter) ? 0 : SL_IMPL_HAS_BAD_LIMIT);
}

SL_DEVICE sl_u32 sl_impl_transfer(sl_filter filter, sl_type type, sl_algorithm algorithm,
                                  sl_wire wire) {
  return sl_impl_request(type, SL_SUM, algorithm, wire) | SL_IMPL_MOVES |
         sl_impl_filter_flags(filter);
}

/* The elements of a pack that the filter's limit lets through. */
SL_DEVICE sl_mask sl_impl_guard(sl_filter filter, sl_pack pack, sl_type type) {
  sl_mask keep = sl_or(sl_within(pack, type, filter.limit), sl_mask_if(!filter.guarded));
  sl_bool widest = type == SL_F64 && filter.limit == SL_IMPL_LARGEST_FLOAT;
  return sl_or(keep, sl_and(sl_finite(pack, type), sl_mask_if(widest)));
}

/* A reduction in progress. total is the weight that was kept, for SL_AVG. */
typedef struct sl_impl_reduction {
  sl_acc result, total;
} sl_impl_reduction;

SL_DEVICE sl_impl_reduction sl_impl_no_terms(sl_type type, sl_op op) {
  sl_impl_reduction reduction = {sl_impl_identity(type, op), sl_acc_zero()};
  return reduction;
}

/* Folds in, in rank order, the sources that have a bit in `chosen`. */
SL_DEVICE void sl_impl_reduce_batch(sl_impl_reduction *reduction, const sl_batch *got,
                                    sl_u32 chosen, sl_impl_weights weight, sl_filter filter,
                                    sl_type type, sl_op op) {
  SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
    sl_mask keep =
        sl_and(sl_mask_if(sl_ptx_bit(chosen, k)), sl_impl_guard(filter, got->pack[k], type));
    reduction->result =
        sl_impl_mask_reduce(reduction->result, got->pack[k], type, op, keep, weight.of[k]);
    if (op == SL_AVG) reduction->total = sl_mask_tally(reduction->total, type, keep, weight.of[k]);
  }
}

SL_DEVICE sl_acc sl_impl_reduced(sl_impl_reduction reduction, sl_type type, sl_op op) {
  return op == SL_AVG ? sl_mean(reduction.result, reduction.total, type) : reduction.result;
}

SL_DEVICE float sl_impl_own_weight(sl_filter filter, int rank) {
  return sl_impl_read_weights(filter.weights, rank, 1).of[0];
}

/* sl_filter_apply with the rank's weight already loaded. */
SL_DEVICE sl_pack sl_impl_filtered(sl_pack pack, sl_filter filter, int rank, float weight,
                                   sl_type type) {
  sl_mask keep = sl_mask_if(sl_ranks_has(filter.sources, rank));
  if (type != SL_BYTES) keep = sl_and(keep, sl_impl_guard(filter, pack, type));
  if (sl_impl_takes_weights(type) && filter.weights != 0)
    return sl_narrow(sl_mask_mul(pack, type, keep, weight), type);
  return sl_select(pack, sl_pack_zero(), type, keep);
}

/* A rank's pack as the filter lets it leave: weighted, and with +0 for what is left out. Without
 * weights, what is kept keeps its bits. Branch-free.
 * Constant: type. */
SL_DEVICE sl_pack sl_filter_apply(sl_filter filter, int rank, sl_pack pack, sl_type type) {
  return sl_impl_filtered(pack, filter, rank, sl_impl_own_weight(filter, rank), type);
}

#endif
