#include "samples/cli/all_reduce/reference.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "samples/cli/lib/convert.h"

static bool kept(const reduction *how, int rank, const void *input) {
  return sl_ranks_has(how->filter.sources, rank) &&
         (!how->filter.guarded ||
          fabs(element_get_double(input, 0, how->type)) <= how->filter.limit);
}

static float weight_of(const reduction *how, int rank) {
  return how->filter.weights == NULL ? 1 : how->filter.weights[rank];
}

/* A double holds a product or a quotient of two floats well enough that rounding it once more is
 * exact. */
static double rounded(double value, sl_type type) { return type == SL_F64 ? value : (float)value; }

static double extreme(sl_op op, double a, double b) {
  if (isnan(a) || isnan(b)) return NAN;
  bool below = a == b ? signbit(a) != 0 : a < b;
  return below == (op == SL_MIN) ? a : b;
}

static double reduce_floats(const reduction *how, const void *const *inputs) {
  static const double identity[] = {
      [SL_SUM] = 0, [SL_PROD] = 1, [SL_MIN] = INFINITY, [SL_MAX] = -INFINITY, [SL_AVG] = 0};
  sl_type type = how->type;
  double result = identity[how->op], total = 0;
  for (int rank = 0; rank < how->ranks; rank++) {
    if (!kept(how, rank, inputs[rank])) continue;
    float weight = weight_of(how, rank);
    double value = element_get_double(inputs[rank], 0, type), term = rounded(weight * value, type);
    total = rounded(total + weight, type);
    if (how->op == SL_PROD) {
      result = rounded(result * term, type);
    } else if (how->op == SL_MIN || how->op == SL_MAX) {
      result = extreme(how->op, result, term);
    } else {
      result =
          type == SL_F64 ? fma(weight, value, result) : fmaf(weight, (float)value, (float)result);
    }
  }
  if (how->op != SL_AVG) return result;
  return total == 0 ? 0 : rounded(result / total, type);
}

static uint64_t reduce_integers(const reduction *how, const void *const *inputs) {
  bool is_signed = how->type == SL_I32 || how->type == SL_I64;
  size_t bytes = (size_t)sl_type_bytes(how->type);
  uint64_t greatest = UINT64_MAX >> (64 - 8 * bytes + is_signed), result = how->op == SL_PROD,
           count = 0;
  if (how->op == SL_MIN) result = greatest;
  if (how->op == SL_MAX && is_signed) result = ~greatest;
  for (int rank = 0; rank < how->ranks; rank++) {
    if (!kept(how, rank, inputs[rank])) continue;
    uint64_t value = 0;
    memcpy(&value, inputs[rank], bytes);
    if (how->type == SL_I32) value = (uint64_t)(int32_t)value;
    bool below = is_signed ? (int64_t)value < (int64_t)result : value < result;
    count++;
    if (how->op == SL_SUM || how->op == SL_AVG) result += value;
    if (how->op == SL_PROD) result *= value;
    if (how->op == (below ? SL_MIN : SL_MAX)) result = value;
  }
  if (how->op != SL_AVG || count == 0) return result;
  return is_signed ? (uint64_t)((int64_t)result / (int64_t)count) : result / count;
}

/* The manual's error bounds. They say nothing where a partial sum may overflow. */
static bool within_bound(const reduction *how, const void *const *inputs, double got) {
  static const struct {
    double unit, tiny, largest;
  } of[] = {[SL_F32] = {0x1p-24, 0x1p-126, FLT_MAX},
            [SL_F16] = {0x1p-11, 0x1p-24, 65504},
            [SL_BF16] = {0x1p-8, 0x1p-126, 0x1.FEp127}};
  double sum = 0, size = 0, n = how->ranks, unit = of[how->type].unit;
  for (int rank = 0; rank < how->ranks; rank++) {
    if (!kept(how, rank, inputs[rank])) continue;
    double term = weight_of(how, rank) * element_get_double(inputs[rank], 0, how->type);
    sum += term;
    size += fabs(term);
  }
  double growth =
      how->algorithm == SL_ATOMIC ? pow(1 + unit, n + 1) : pow(1 + unit, 2) * pow(1 + 0x1p-24, n);
  if (isnan(sum)) return isnan(got);
  if (isinf(sum)) return !isfinite(got);
  if (!isfinite(got)) return size * growth > of[how->type].largest;
  return fabs(got - sum) <= (growth - 1) * size + 2 * n * of[how->type].tiny;
}

bool reduction_accepts(const reduction *how, const void *const *inputs, const void *result) {
  double got = element_get_double(result, 0, how->type);
  if (how->algorithm == SL_ATOMIC || how->algorithm == SL_IN_SWITCH)
    return within_bound(how, inputs, got);

  uint64_t want = 0;
  if (how->type <= SL_F64) {
    double value = reduce_floats(how, inputs);
    if (isnan(value)) return isnan(got);
    element_set_double(&want, 0, how->type, value);
  } else {
    want = reduce_integers(how, inputs);
  }
  return memcmp(&want, result, (size_t)sl_type_bytes(how->type)) == 0;
}
