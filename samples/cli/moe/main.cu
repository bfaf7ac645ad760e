/* The layer of samples/moe_layer.cu for any type, on .npy files or its own data. The five kernels
 * are one CUDA graph, which replays while token counts change.
 *
 *   ./bazelw run //samples:moe -- --in DIR --out y.npy --experts 256
 *
 * One process drives every rank, or a launcher starts one for each. */
#include <sluice/moe_host.h>
#include <stdio.h>

#include "samples/cli/lib/harness.h"
#include "samples/cli/lib/log_error.h"
#include "samples/cli/moe/job.h"

/* Here the type is a run-time value, which costs the kernels a branch. */
#define TYPE (moe.type == SL_F32 ? SL_F32 : moe.type == SL_F16 ? SL_F16 : SL_BF16)
#define SAMPLE_NO_MAIN
#include "samples/moe_layer.cu"

/* One rank's arguments. */
typedef struct {
  sl_moe moe;
  sl_u32 *tokens; /* how many this step has */
  float *logits;  /* [token][expert] */
  int *ids;       /* [token][choice] */
  float *weights; /* [token][choice] */
  char *in, *out; /* [token][hidden] */
} layer;

#define BLOCKS_PER_EXPERT 8
#define MOST_SLICES 16

static layer make_layer(harness *h, int rank, sl_moe moe, const moe_job *job) {
  size_t tokens = moe.max_tokens, choices = tokens * moe.top_k;
  size_t bytes = tokens * job->row_bytes;
  layer l = {};
  l.moe = moe;
  l.tokens = (sl_u32 *)harness_upload(h, rank, NULL, sizeof *l.tokens);
  if (job->gates)
    l.logits = (float *)harness_upload(h, rank, NULL, tokens * moe.experts * sizeof(float));
  l.ids = (int *)harness_upload(h, rank, NULL, choices * sizeof(int));
  l.weights = (float *)harness_upload(h, rank, NULL, choices * sizeof(float));
  l.in = (char *)harness_upload(h, rank, NULL, bytes);
  l.out = (char *)harness_upload(h, rank, NULL, bytes);
  return l;
}

static sl_u32 min_u32(sl_u32 a, sl_u32 b) { return a < b ? a : b; }

/* A grid of at most `wanted` blocks that leaves room for the other ranks on its GPU. */
static unsigned fit(harness *h, const void *kernel, sl_u64 wanted) {
  return harness_grid(h, kernel, THREADS, wanted * THREADS);
}

/* Grids are sized for the most tokens, and the kernels read the count from device memory. */
static void capture(harness *h, int rank, layer l, bool gates) {
  if (!harness_use(h, rank)) return;
  sl_u32 tokens = l.moe.max_tokens, experts = l.moe.local_experts;
  sl_u32 slices = min_u32((l.moe.packs - 1) / THREADS + 1, MOST_SLICES);
  unsigned receivers = fit(h, (const void *)receive_tokens, (sl_u64)l.moe.ranks * tokens + experts);
  unsigned combiners = fit(h, (const void *)combine, (sl_u64)tokens * slices);

  cudaStream_t stream = h->team.stream[rank];
  if (!harness_begin_capture(h, rank)) return;
  if (gates) gate<<<tokens, 32, 0, stream>>>(l.moe, l.tokens, l.logits, l.ids, l.weights);
  send_tokens<<<dim3(tokens, slices), THREADS, 0, stream>>>(l.moe, l.tokens, l.in, l.ids,
                                                            l.weights);
  receive_tokens<<<receivers, THREADS, 0, stream>>>(l.moe);
  if (experts > 0) {
    dim3 blocks(min_u32(tokens, BLOCKS_PER_EXPERT), experts);
    expert_gemm<<<blocks, THREADS, 0, stream>>>(l.moe);
  }
  while (slices > 1 && tokens * slices > combiners) slices--;
  combine<<<dim3(min_u32(tokens, combiners), slices), THREADS, 0, stream>>>(l.moe, l.out);
  harness_end_capture(h, rank);
}

static void upload(harness *h, int rank, const layer *l, const moe_job *job) {
  const moe_share *mine = &job->share[rank];
  size_t tokens = job->tokens, choices = tokens * l->moe.top_k;
  harness_write(h, rank, l->tokens, &mine->tokens, sizeof mine->tokens);
  harness_write(h, rank, l->in, mine->in, tokens * job->row_bytes);
  if (job->gates) {
    harness_write(h, rank, l->logits, mine->logits, tokens * l->moe.experts * sizeof(float));
  } else {
    harness_write(h, rank, l->ids, mine->ids, choices * sizeof(int));
    harness_write(h, rank, l->weights, mine->weights, choices * sizeof(float));
  }
}

static void download(harness *h, int rank, const layer *l, moe_job *job) {
  moe_share *mine = &job->share[rank];
  size_t choices = (size_t)mine->tokens * l->moe.top_k;
  harness_download(h, rank, mine->out, l->out, mine->tokens * job->row_bytes);
  harness_download(h, rank, mine->ids, l->ids, choices * sizeof(int));
  harness_download(h, rank, mine->weights, l->weights, choices * sizeof(float));
  harness_download(h, rank, &mine->skipped, l->moe.skipped, sizeof mine->skipped);
  harness_download(h, rank, job->rows_per_expert + l->moe.first_expert, l->moe.received.counts,
                   l->moe.local_experts * sizeof(sl_u32));
}

/* Runs and checks each step, and leaves the last one's results in the job. */
static bool run(harness *h, moe_job *job) {
  static sl_moe moes[SL_MAX_RANKS];
  static layer each[SL_MAX_RANKS];
  if (!harness_start(h, job->ranks, process_rendezvous()) || !harness_moe(h, &job->config, moes))
    return false;
  job->loopback = h->team.kind == TEAM_LOOPBACK;
  for (int rank = 0; rank < job->ranks; rank++) {
    each[rank] = make_layer(h, rank, moes[rank], job);
    capture(h, rank, each[rank], job->gates);
  }

  for (size_t step = 0; step < job->steps; step++) {
    moe_job_start_step(job, step);
    for (int rank = 0; rank < job->ranks; rank++) upload(h, rank, &each[rank], job);
    harness_replay(h);
    harness_finish(h);
    for (int rank = 0; rank < job->ranks; rank++) download(h, rank, &each[rank], job);
    if (!h->ok || !moe_check(job)) return false;
  }
  return true;
}

static bool deliver(const moe_options *options, moe_job *job) {
  return (options->out == NULL || moe_job_write(job, options->out)) && moe_report(options, job);
}

int main(int argc, char **argv) {
  process_start(argc, argv);
  moe_options options;
  if (!moe_options_parse(argc, argv, &options)) return STATUS_BAD_INPUT;
  if (options.help) return fputs(moe_usage, stdout) < 0 ? STATUS_FAILED : STATUS_DONE;

  moe_job job;
  exit_status status = moe_job_load(&options, &job);
  if (status == STATUS_DONE) {
    harness h;
    bool ok = run(&h, &job);
    harness_close(&h);
    if (!ok || (process_leads() && !deliver(&options, &job))) status = STATUS_FAILED;
  }
  moe_job_free(&job);
  return status;
}
