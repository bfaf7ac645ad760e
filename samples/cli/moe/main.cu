/* The layer of samples/moe_layer.cu for any type, on .npy files or its own data. The five kernels
 * are one CUDA graph, which replays while token counts change. With --layout or --combine the last
 * two are a GEMM that knows nothing of tickets, and sl_moe_finish.
 *
 *   ./bazelw run //samples:moe -- --in DIR --out y.npy --experts 256
 *
 * With --nodes, the kernels of nodes.cu take the place of two here.
 *
 * One process drives every rank, or a launcher starts one for each. */
#include <sluice/moe_host.h>
#include <stdio.h>

#include "samples/cli/lib/harness.h"
#include "samples/cli/lib/log_error.h"
#include "samples/cli/moe/job.h"
#include "samples/cli/moe/nodes.h"

/* Here the type is a run-time value, which costs the kernels a branch. */
#define TYPE (moe.type == SL_F32 ? SL_F32 : moe.type == SL_F16 ? SL_F16 : SL_BF16)
#define SAMPLE_NO_MAIN
#include "samples/moe_layer.cu"

SL_DEVICE sl_pack expert_result(sl_moe moe, sl_u32 expert, size_t row, sl_u32 i) {
  sl_acc y = received_values(moe, row, i);
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) y.value[e] *= (float)(expert + 1);
  return sl_narrow(y, TYPE);
}

/* Stands for a masked grouped GEMM. blockIdx.y is the local expert. */
__global__ void masked_gemm(sl_moe moe, char *results) {
  for (sl_u32 n = blockIdx.x; n < moe.received.counts[blockIdx.y]; n += gridDim.x) {
    sl_u32 row = blockIdx.y * moe.ranks * moe.max_tokens + n;
    for (sl_u32 i = threadIdx.x; i < moe.packs; i += blockDim.x)
      sl_store(results + row_offset(moe, row), i, moe.hidden, TYPE,
               expert_result(moe, moe.first_expert + blockIdx.y, row, i));
  }
}

/* Stands for fused experts, which weight and add a row's results themselves. */
__global__ void fused_experts(sl_moe moe, char *results) {
  sl_u32 row = blockIdx.x;
  for (sl_u32 i = threadIdx.x; i < moe.packs; i += blockDim.x) {
    sl_acc sum = sl_acc_zero();
    for (sl_u32 at = row * moe.top_k; at < (row + 1) * moe.top_k; at++) {
      int id = moe.received.topk_ids[at];
      if (id < 0) continue;
      sum = sl_mask_fma(sum, expert_result(moe, (sl_u32)id, row, i), TYPE, sl_mask_if(true),
                        moe.received.topk_weights[at]);
    }
    sl_store(results + row_offset(moe, row), i, moe.hidden, TYPE, sl_narrow(sum, TYPE));
  }
}

__global__ void finish(sl_moe moe, const char *results, char *out) {
  sl_moe_call call = sl_moe_resume(moe);
  sl_moe_finish(&call, results, out, TYPE);
}

/* One rank's arguments. */
typedef struct {
  sl_moe moe;
  sl_u32 *tokens; /* how many this step has */
  float *logits;  /* [token][expert] */
  int *ids;       /* [token][choice] */
  float *weights; /* [token][choice] */
  char *in, *out; /* [token][hidden] */
  char *results;  /* a row for each that can be received; null if the experts return their own */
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
  size_t matrices =
      moe.layout == SL_EXPERT_MAJOR ? moe.local_experts + (moe.local_experts == 0) : 1;
  if (moe.layout == SL_EXPERT_MAJOR || moe.returns == SL_PER_RANK)
    l.results = (char *)harness_upload(h, rank, NULL, matrices * moe.ranks * bytes);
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
  bool across = l.moe.nodes > 1;
  void (*receiver)(sl_moe) = across ? receive_across_nodes : receive_tokens;
  void (*finisher)(sl_moe, const char *, char *) = across ? finish_across_nodes : finish;
  unsigned receivers = fit(h, (const void *)receiver, (sl_u64)l.moe.ranks * tokens);
  unsigned relays = across ? fit(h, (const void *)relay_results, (sl_u64)l.moe.nodes * tokens) : 0;
  unsigned combiners = fit(h, l.results != NULL ? (const void *)finisher : (const void *)combine,
                           (sl_u64)tokens * slices * l.moe.nodes);

  cudaStream_t stream = h->team.stream[rank];
  if (!harness_begin_capture(h, rank)) return;
  if (gates) gate<<<tokens, 32, 0, stream>>>(l.moe, l.tokens, l.logits, l.ids, l.weights);
  send_tokens<<<dim3(tokens, slices), THREADS, 0, stream>>>(l.moe, l.tokens, l.in, l.ids,
                                                            l.weights);
  receiver<<<receivers, THREADS, 0, stream>>>(l.moe);
  dim3 by_expert(min_u32(tokens, BLOCKS_PER_EXPERT), experts);
  if (experts > 0 && l.results == NULL) {
    expert_gemm<<<by_expert, THREADS, 0, stream>>>(l.moe);
  } else if (experts > 0 && l.moe.layout == SL_EXPERT_MAJOR) {
    masked_gemm<<<by_expert, THREADS, 0, stream>>>(l.moe, l.results);
  } else if (experts > 0) {
    fused_experts<<<l.moe.ranks * tokens, THREADS, 0, stream>>>(l.moe, l.results);
  }
  while (slices > 1 && tokens * slices > combiners) slices--;
  if (l.results != NULL) {
    finisher<<<combiners, THREADS, 0, stream>>>(l.moe, l.results, l.out);
  } else {
    if (across) relay_results<<<relays, THREADS, 0, stream>>>(l.moe);
    combine<<<dim3(min_u32(tokens, combiners), slices), THREADS, 0, stream>>>(l.moe, l.out);
  }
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
  if (!harness_start(h, job->ranks, process_rendezvous()) ||
      !harness_moe(h, job->nodes, job->nodes > 1 ? team_moe_on_nodes : team_moe, &job->config,
                   moes))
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
