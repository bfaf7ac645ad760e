/* What the MoE sample prints. */
#include <stdio.h>

#include "samples/cli/moe/job.h"

#define MIB 1048576.0

static const char *const types[] = {[SL_F32] = "f32", [SL_F16] = "f16", [SL_BF16] = "bf16"};

static sl_u64 invalid_ids(const moe_job *job) {
  sl_u64 total = 0;
  for (int rank = 0; rank < job->ranks; rank++) total += job->share[rank].skipped.invalid_ids;
  return total;
}

static void print_words(FILE *to, const moe_options *options, const moe_job *job,
                        sl_moe_memory bytes) {
  const sl_moe_config *config = &job->config;
  sl_u32 busiest = 0, rows = 0;
  for (sl_u32 e = 0; e < config->experts; e++) {
    rows += job->rows_per_expert[e];
    if (job->rows_per_expert[e] > job->rows_per_expert[busiest]) busiest = e;
  }
  (void)fprintf(to, "input        [%d, %zu, %u] of %s%s, from %s\n", job->ranks, job->tokens,
                config->hidden, types[config->type], config->fp8 ? " sent as e4m3" : "",
                options->in != NULL ? options->in : "the sample's own data");
  (void)fprintf(to, "buffer       %s; %.2f MiB symmetric and %.2f MiB local on each rank\n",
                job->loopback ? "loopback on one GPU" : "NCCL with a GPU per rank",
                (double)bytes.symmetric / MIB, (double)bytes.local / MIB);
  if (job->nodes > 1)
    (void)fprintf(to, "nodes        %d of %d ranks, joined by GIN\n", job->nodes,
                  job->ranks / job->nodes);
  (void)fprintf(to, "experts      top-%u of %u; rows: %u in all, and %u for the busiest, %u\n",
                config->top_k, config->experts, rows, job->rows_per_expert[busiest], busiest);
  (void)fprintf(to, "invalid ids  %llu\n", invalid_ids(job));
  (void)fprintf(to, "check        the output matches the host's reference bit for bit in %zu %s\n",
                job->steps, job->steps == 1 ? "step" : "steps");
}

static void print_json(const moe_job *job, sl_moe_memory bytes) {
  const sl_moe_config *config = &job->config;
  printf("{\"ranks\": %d, \"tokens\": %zu, \"hidden\": %u, \"top_k\": %u, \"experts\": %u, ",
         job->ranks, job->tokens, config->hidden, config->top_k, config->experts);
  printf("\"dtype\": \"%s\", \"fp8\": %s, \"symmetric_bytes\": %zu, \"invalid_ids\": %llu, ",
         types[config->type], config->fp8 ? "true" : "false", bytes.symmetric, invalid_ids(job));
  printf("\"rows_per_expert\": [");
  for (sl_u32 e = 0; e < config->experts; e++) {
    printf("%s%u", e == 0 ? "" : ", ", job->rows_per_expert[e]);
  }
  printf("]}\n");
}

bool moe_report(const moe_options *options, const moe_job *job) {
  sl_moe_memory bytes = {0, 0};
  if (sl_net_moe_bytes(&job->config, job->nodes, job->ranks / job->nodes, &bytes) != SL_OK) {
    return log_error("%s", sl_last_error());
  }
  print_words(options->json ? stderr : stdout, options, job, bytes);
  if (options->json) print_json(job, bytes);
  return true;
}
