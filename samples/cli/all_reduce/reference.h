/* What a reduction must give, computed on the host. */
#ifndef SAMPLES_CLI_ALL_REDUCE_REFERENCE_H
#define SAMPLES_CLI_ALL_REDUCE_REFERENCE_H

#include <sluice/filter.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  int ranks;
  sl_type type;
  sl_op op;
  sl_algorithm algorithm;
  sl_filter filter; /* its weights are in host memory */
} reduction;

/* Whether the element at `result` is right for the elements at inputs[0] to inputs[ranks - 1]: bit
 * for bit, though any NaN stands for another, or for SL_ATOMIC and SL_IN_SWITCH within the error
 * bound. */
bool reduction_accepts(const reduction *how, const void *const *inputs, const void *result);

#ifdef __cplusplus
}
#endif

#endif
