#include "samples/cli/ingress_router/reference.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "samples/cli/lib/convert.h"

static bool is_bad(float value, float limit) { return !(fabsf(value) <= limit); }

/* A sum over the nodes, and the sum of its terms' sizes, which bounds its rounding. */
typedef struct {
  float value, size;
} total;

static void add(total *to, float term) {
  to->value += term;
  to->size += fabsf(term);
}

static float slack_of(total sum, total weight, float result, int nodes, bool mean, sl_type type) {
  float error = (float)nodes * FLT_EPSILON * sum.size;
  if (mean && weight.value != 0)
    error =
        (error + (float)nodes * FLT_EPSILON * weight.size * fabsf(result)) / fabsf(weight.value);
  float step = type == SL_F32 ? FLT_EPSILON : type == SL_F16 ? 0x1p-10f : 0x1p-7f;
  return error + step * fmaxf(fabsf(result), type == SL_F16 ? 0x1p-14f : FLT_MIN);
}

void router_reference(const void *in, int ranks, size_t count, sl_type type, sl_router router,
                      void *out, sl_telemetry *telemetry) {
  router_reference_on_nodes(in, ranks, 1, count, type, router, out, telemetry, NULL);
}

void router_reference_on_nodes(const void *in, int ranks, int nodes, size_t count, sl_type type,
                               sl_router router, void *out, sl_telemetry *telemetry, float *slack) {
  memset(telemetry, 0, sizeof *telemetry);
  telemetry->values = (sl_u64)ranks * count;
  bool any_bad = false;
  for (int r = 0; r < ranks; r++) {
    for (size_t i = 0; i < count; i++) {
      telemetry->bad_per_rank[r] +=
          is_bad(element_get(in, (size_t)r * count + i, type), router.limit);
    }
    any_bad |= telemetry->bad_per_rank[r] != 0;
  }

  for (size_t i = 0; i < count; i++) {
    float values[SL_MAX_RANKS];
    bool element_bad = false;
    for (int r = 0; r < ranks; r++) {
      values[r] = element_get(in, (size_t)r * count + i, type);
      element_bad |= is_bad(values[r], router.limit);
    }

    float sums[SL_MAX_NODES] = {0}, weights_kept[SL_MAX_NODES] = {0};
    for (int r = 0; r < ranks; r++) {
      const bool dropped_by[] = {[SL_DROP_VALUE] = is_bad(values[r], router.limit),
                                 [SL_DROP_ELEMENT] = element_bad,
                                 [SL_DROP_RANK] = telemetry->bad_per_rank[r] != 0,
                                 [SL_DROP_ALL] = any_bad};
      if (dropped_by[router.policy]) {
        telemetry->dropped++;
        continue;
      }
      float weight = router.weights == NULL ? 1.0f : router.weights[r];
      int node = r * nodes / ranks;
      sums[node] = fmaf(weight, values[r], sums[node]);
      weights_kept[node] += weight;
    }

    total sum = {-0.0f, 0}, weight_kept = {0, 0};
    for (int node = 0; node < nodes; node++) {
      add(&sum, sums[node]);
      add(&weight_kept, weights_kept[node]);
    }
    float result = sum.value;
    if (router.mean) result = weight_kept.value != 0 ? sum.value / weight_kept.value : 0;
    if (slack != NULL) slack[i] = slack_of(sum, weight_kept, result, nodes, router.mean, type);

    element_set(out, i, type, result);
    if (!isfinite(element_get(out, i, type))) {
      element_set(out, i, type, 0);
      telemetry->overflowed++;
    }
  }
}
