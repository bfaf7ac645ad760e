/* What the MoE layer must give for one token, bit for bit, when expert e multiplies by e + 1. */
#ifndef SAMPLES_CLI_MOE_REFERENCE_H
#define SAMPLES_CLI_MOE_REFERENCE_H

#include <sluice/moe_host.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Replaces a row's values with what is left of them in e4m3 with a scale for each 128. */
void moe_reference_fp8(float *row, size_t hidden);

/* Fills out, a row of config->type, from the values that the experts see and the token's choices.
 * Each expert's result is rounded to the type, and so are the sum and in SL_PER_RANK each rank's,
 * and each node's but that of the token's own rank, `home`. */
void moe_reference(const sl_moe_config *config, int ranks, int nodes, int home, const float *row,
                   const int *ids, const float *weights, void *out);

#ifdef __cplusplus
}
#endif

#endif
