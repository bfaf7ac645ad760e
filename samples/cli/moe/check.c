/* Holds a step of the MoE sample to references on the host. */
#include <math.h>
#include <stdlib.h>

#include "samples/cli/lib/convert.h"
#include "samples/cli/moe/job.h"
#include "samples/cli/moe/reference.h"

#define WEIGHT_TOLERANCE 1e-5

/* The best expert that ranks below `after`, or the best of all if that is -1. */
static int next_best(const float *logits, int experts, int after) {
  int best = -1;
  for (int e = 0; e < experts; e++) {
    bool left = after < 0 || logits[e] < logits[after] || (logits[e] == logits[after] && e > after);
    if (left && (best < 0 || logits[e] > logits[best])) best = e;
  }
  return best;
}

/* The top-k logits, weighted by a softmax over just them. */
static bool check_gate(const moe_job *job, int rank, size_t token) {
  const moe_share *share = &job->share[rank];
  size_t top_k = job->config.top_k;
  const float *logits = share->logits + token * job->config.experts;
  const int *ids = share->ids + token * top_k;
  double total = 0;
  for (size_t k = 0; k < top_k; k++) {
    int want = next_best(logits, (int)job->config.experts, k == 0 ? -1 : ids[k - 1]);
    if (ids[k] != want) {
      return log_error("choice %zu of rank %d's token %zu is expert %d, and the reference's is %d",
                       k, rank, token, ids[k], want);
    }
    total += exp((double)logits[want]);
  }
  for (size_t k = 0; k < top_k; k++) {
    double got = share->weights[token * top_k + k], want = exp((double)logits[ids[k]]) / total;
    if (fabs(got - want) <= WEIGHT_TOLERANCE * want) continue;
    return log_error("weight %zu of rank %d's token %zu is %.9g, and the reference's is %.9g", k,
                     rank, token, got, want);
  }
  return true;
}

/* seen and expected are scratch rows. */
static bool check_output(const moe_job *job, int rank, size_t token, float *seen, void *expected) {
  const sl_moe_config *config = &job->config;
  const moe_share *share = &job->share[rank];
  size_t first = token * config->hidden, slot = token * config->top_k;
  for (size_t i = 0; i < config->hidden; i++) {
    seen[i] = element_get(share->in, first + i, config->type);
  }
  if (config->fp8) moe_reference_fp8(seen, config->hidden);
  moe_reference(config, job->ranks, job->nodes, rank, seen, share->ids + slot,
                share->weights + slot, expected);
  for (size_t i = 0; i < config->hidden; i++) {
    float got = element_get(share->out, first + i, config->type);
    float want = element_get(expected, i, config->type);
    if (isnan(want) ? isnan(got) : got == want && !signbit(got) == !signbit(want)) continue;
    return log_error("value %zu of rank %d's token %zu is %.9g, and the reference's is %.9g", i,
                     rank, token, got, want);
  }
  return true;
}

/* counts starts as zeros. */
static bool check_counts(const moe_job *job, sl_u32 *counts) {
  for (const moe_share *share = job->share; share < job->share + job->ranks; share++) {
    for (size_t i = 0; i < (size_t)share->tokens * job->config.top_k; i++) {
      if ((sl_u32)share->ids[i] < job->config.experts) counts[share->ids[i]]++;
    }
  }
  for (sl_u32 e = 0; e < job->config.experts; e++) {
    if (counts[e] == job->rows_per_expert[e]) continue;
    return log_error("expert %u got %u rows, and was chosen %u times", e, job->rows_per_expert[e],
                     counts[e]);
  }
  return true;
}

bool moe_check(const moe_job *job) {
  float *seen = malloc(job->config.hidden * sizeof *seen);
  void *expected = malloc(job->row_bytes);
  sl_u32 *counts = calloc(job->config.experts, sizeof *counts);
  bool ok = seen != NULL && expected != NULL && counts != NULL;
  if (!ok) log_error("the host has too little memory for the reference");
  for (int rank = 0; rank < job->ranks && ok; rank++) {
    for (size_t token = 0; token < job->share[rank].tokens && ok; token++) {
      ok = (!job->gates || check_gate(job, rank, token)) &&
           check_output(job, rank, token, seen, expected);
    }
  }
  ok = ok && check_counts(job, counts);
  free(seen);
  free(expected);
  free(counts);
  return ok;
}
