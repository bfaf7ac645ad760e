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

void moe_reference(const sl_moe_config *config, const float *row, const int *ids,
                   const float *weights, void *out) {
  for (size_t i = 0; i < config->hidden; i++) {
    float sum = 0, result = 0;
    for (size_t k = 0; k < config->top_k; k++) {
      if (ids[k] < 0 || ids[k] >= (int)config->experts) continue;
      element_set(&result, 0, config->type, row[i] * (float)(ids[k] + 1));
      sum = fmaf(weights[k], element_get(&result, 0, config->type), sum);
    }
    element_set(out, i, config->type, sum);
  }
}
