/* What a collective lets through, and with what weight. For host code and kernels.
 *
 *   sl_filter filter = sl_keep_all();
 *   filter.sources = sl_ranks_without(filter.sources, 3);
 *   filter.weights = device_weights;
 *
 * A tile's threads read the weights for each other, so in local memory all have the same. Weights
 * in shared memory need a barrier between their writing and the call. */
#ifndef SL_PACK_FILTER_TYPES_H
#define SL_PACK_FILTER_TYPES_H

#include "../base/ranks.h"

#define SL_IMPL_LARGEST_FLOAT 3.402823466e+38f

/* The sources, weights and limit of a collective. Every rank passes the same filter. A value that
 * it leaves out takes no part in a reduction, and is delivered as 0 by a collective that only moves
 * data. */
typedef struct sl_filter {
  sl_ranks sources;     /* the ranks whose values count */
  const float *weights; /* a factor for each rank, in global, shared or local memory; or null */
  sl_bool guarded;      /* leave out a value unless |x| <= limit, which NaN fails */
  float limit;          /* 0 or more; the largest float keeps every finite value, in f64 too */
} sl_filter;

/* The filter that changes nothing. Made in the kernel, it folds away. Set `guarded` in it to leave
 * out NaN and the infinities alone. */
SL_IMPL_ANYWHERE sl_filter sl_keep_all(void) {
  sl_filter filter = {sl_ranks_first(SL_MAX_RANKS), 0, 0, SL_IMPL_LARGEST_FLOAT};
  return filter;
}

#endif
