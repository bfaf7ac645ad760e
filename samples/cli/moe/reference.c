#include "samples/cli/moe/reference.h"

#include <math.h>

#include "samples/cli/lib/convert.h"

#define GROUP 128
#define E4M3_MAX 448.0f
#define E4M3_LEAST_NORMAL 0x1p-6f
#define E4M3_FRACTION_BITS 3
#define LEAST_SCALE 0x1p-90f

static float nearest_e4m3(float value) {
  if (!isfinite(value)) return NAN;
  float size = fminf(fabsf(value), E4M3_MAX);
  float step = ldexpf(1, ilogbf(fmaxf(size, E4M3_LEAST_NORMAL)) - E4M3_FRACTION_BITS);
  return copysignf(rintf(size / step) * step, value);
}

void moe_reference_fp8(float *row, size_t hidden) {
  for (size_t first = 0; first < hidden; first += GROUP) {
    size_t end = first + GROUP < hidden ? first + GROUP : hidden;
    float peak = 0;
    for (size_t i = first; i < end; i++) {
      if (isfinite(row[i])) peak = fmaxf(peak, fabsf(row[i]));
    }
    float scale = fmaxf(peak / E4M3_MAX, LEAST_SCALE);
    for (size_t i = first; i < end; i++) row[i] = nearest_e4m3(row[i] / scale) * scale;
  }
}

static float rounded(float value, sl_type type) {
  float stored = 0;
  element_set(&stored, 0, type, value);
  return element_get(&stored, 0, type);
}

/* The weighted sum of a value's results from experts first to end - 1. */
static float sum_of(const sl_moe_config *config, float value, const int *ids, const float *weights,
                    sl_u32 first, sl_u32 end) {
  float sum = 0;
  for (size_t k = 0; k < config->top_k; k++) {
    if ((sl_u32)ids[k] < first || (sl_u32)ids[k] >= end) continue;
    sum = fmaf(weights[k], rounded(value * (float)(ids[k] + 1), config->type), sum);
  }
  return sum;
}

/* The sum of a node's ranks' rounded sums. */
static float sum_on_node(const sl_moe_config *config, int ranks, int nodes, int node, float value,
                         const int *ids, const float *weights) {
  float sum = 0;
  for (int rank = node * (ranks / nodes); rank < (node + 1) * (ranks / nodes); rank++) {
    sum += rounded(
        sum_of(config, value, ids, weights, sl_moe_first_expert(config->experts, ranks, rank),
               sl_moe_first_expert(config->experts, ranks, rank + 1)),
        config->type);
  }
  return sum;
}

void moe_reference(const sl_moe_config *config, int ranks, int nodes, int home, const float *row,
                   const int *ids, const float *weights, void *out) {
  int own = home / (ranks / nodes) % nodes;
  for (size_t i = 0; i < config->hidden; i++) {
    float sum = config->returns == SL_PER_CHOICE
                    ? sum_of(config, row[i], ids, weights, 0, config->experts)
                    : sum_on_node(config, ranks, nodes, own, row[i], ids, weights);
    for (int node = 0; node < nodes && config->returns == SL_PER_RANK; node++) {
      if (node != own)
        sum += rounded(sum_on_node(config, ranks, nodes, node, row[i], ids, weights), config->type);
    }
    element_set(out, i, config->type, sum);
  }
}
