/* What a collective lets through, and with what weight. For host code and kernels.
 *
 *   sl_filter filter = sl_keep_all();
 *   filter.sources = sl_ranks_without(filter.sources, 3);
 *   filter.weights = device_weights; */
#ifndef SL_PACK_FILTER_TYPES_H
#define SL_PACK_FILTER_TYPES_H

#include "../base/ranks.h"

/* The sources, weights and limit of a collective. Every rank passes the same filter. A value that
 * it leaves out takes no part in a reduction, and is delivered as 0 by a collective that only moves
 * data. */
typedef struct sl_filter {
  sl_ranks sources;     /* the ranks whose values count */
  const float *weights; /* in device memory, a factor for each rank's values; or null */
  sl_bool guarded;      /* leave out a value unless |x| <= limit, which NaN fails */
  float limit;
} sl_filter;

/* The filter that changes nothing. Made in the kernel, it folds away. */
SL_IMPL_ANYWHERE sl_filter sl_keep_all(void) {
  sl_filter filter = {sl_ranks_first(SL_MAX_RANKS), 0, 0, 0.0f};
  return filter;
}

#endif
