/* A mixture-of-experts layer across ranks: gate, send, receive, expert and combine, with no barrier
 * between ranks. The five kernels are one CUDA graph, which replays while token counts change.
 *
 *   ./bazelw run //samples:moe -- --in DIR --out y.npy --experts 256
 *
 * One process drives every rank, or a launcher starts one for each: see docs/launching.md. */
#include <sluice/moe_host.h>
#include <sluice/sluice.h>
#include <stdio.h>

#include "samples/cli/lib/harness.h"
#include "samples/cli/lib/log_error.h"
#include "samples/cli/moe/check.h"
#include "samples/cli/moe/job.h"
#include "samples/cli/moe/report.h"

/* ---- The kernels ---- */

#define THREADS 128

/* One rank's arguments. */
typedef struct {
  sl_moe moe;
  sl_u32 *tokens; /* how many this step has */
  float *logits;  /* [token][expert] */
  int *ids;       /* [token][choice] */
  float *weights; /* [token][choice] */
  char *in, *out; /* [token][hidden] */
} layer;

SL_DEVICE size_t row_at(const layer *l, sl_u32 token, sl_type type) {
  return (size_t)token * l->moe.hidden * sl_type_bytes(type);
}

/* In send and combine, x picks the token and y a slice of its row, so that no thread has more than
 * a pack or so to wait for. */
SL_DEVICE sl_u32 first_pack(void) { return blockIdx.y * blockDim.x + threadIdx.x; }
SL_DEVICE sl_u32 pack_stride(void) { return gridDim.y * blockDim.x; }

/* A warp for each token. */
__global__ void gate(layer l) {
  sl_u32 token = blockIdx.x, k = threadIdx.x;
  if (token >= *l.tokens) return;
  sl_gate rule = sl_gate_defaults((int)l.moe.experts, (int)l.moe.top_k);
  rule.renormalize = true;
  sl_pick pick = sl_top_k(rule, l.logits + (size_t)token * l.moe.experts, SL_F32);
  if (k >= l.moe.top_k) return;
  l.ids[token * l.moe.top_k + k] = pick.id;
  l.weights[token * l.moe.top_k + k] = pick.weight;
}

/* Quantises on the way out. The threads that hold 128 values agree on a scale, so all of them stay
 * in the loop to the end of their group. */
SL_DEVICE void send_as_fp8(sl_moe_call *call, const sl_moe_route *route, const char *row,
                           const sl_moe *moe, sl_type type) {
  sl_u32 group = SL_E4M3_GROUP / sl_elements(type);
  for (sl_u32 i = first_pack(); i - i % group < moe->packs; i += pack_stride()) {
    sl_acc x = sl_widen(sl_load(row, i, moe->hidden, type), type);
    float scale = sl_e4m3_scale(sl_warp_max(sl_peak(x, type), (int)group));
    if (i < moe->packs) sl_moe_send_fp8(call, route, i, sl_e4m3_quantize(x, scale), scale, type);
  }
}

/* It never waits, so other work can run between it and receive. */
SL_DEVICE void send(layer l, sl_type type) {
  sl_moe_call call = sl_moe_begin(l.moe, *l.tokens);
  for (sl_u32 token = blockIdx.x; token < call.tokens; token += gridDim.x) {
    sl_u32 choices = token * l.moe.top_k;
    sl_moe_route route = sl_moe_plan(&call, token, l.ids + choices, l.weights + choices);
    const char *row = l.in + row_at(&l, token, type);
    if (l.moe.fp8) {
      send_as_fp8(&call, &route, row, &l.moe, type);
      continue;
    }
    for (sl_u32 i = first_pack(); i < l.moe.packs; i += pack_stride()) {
      sl_moe_send(&call, &route, i, sl_load(row, i, l.moe.hidden, type));
    }
  }
}

/* Fills moe.received: the rows, and each local expert's list of them. */
__global__ void receive(layer l) {
  sl_moe_call call = sl_moe_resume(l.moe);
  sl_moe_receive(&call);
}

SL_DEVICE sl_acc received_values(const sl_moe *moe, size_t row, sl_u32 i, sl_type type) {
  const char *values = moe->received.rows + row * moe->received.row_bytes;
  if (!moe->fp8) return sl_widen(sl_load(values, i, moe->hidden, type), type);
  const float *scales = moe->received.scales + row * moe->received.row_scales;
  return sl_e4m3_dequantize(sl_e4m3_load(values, i, moe->hidden, type),
                            scales[i * sl_elements(type) / SL_E4M3_GROUP]);
}

/* Replace this with your grouped GEMM, and keep sl_moe_return for its epilogue.
 * blockIdx.y is the local expert, which multiplies by its id + 1. */
SL_DEVICE void expert(layer l, sl_type type) {
  sl_moe_call call = sl_moe_resume(l.moe);
  sl_moe_received got = l.moe.received;
  float factor = (float)(l.moe.first_expert + blockIdx.y + 1);
  for (sl_u32 n = blockIdx.x; n < got.counts[blockIdx.y]; n += gridDim.x) {
    sl_u32 entry = got.starts[blockIdx.y] + n, row = got.row_of[entry];
    sl_ticket ticket = got.tickets[entry];
    for (sl_u32 i = threadIdx.x; i < l.moe.packs; i += blockDim.x) {
      sl_acc y = received_values(&l.moe, row, i, type);
      SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) y.value[e] *= factor;
      sl_moe_return(&call, ticket, i, sl_narrow(y, type));
    }
  }
}

/* The sum is in fp32 registers, ready for a shared expert's result, a residual or a norm.
 * A fault stays on the buffer, where the host finds it with sl_check. */
SL_DEVICE void combine(layer l, sl_type type) {
  sl_moe_call call = sl_moe_resume(l.moe);
  for (sl_u32 token = blockIdx.x; token < call.tokens; token += gridDim.x) {
    for (sl_u32 i = first_pack(); i < l.moe.packs; i += pack_stride()) {
      sl_acc sum = sl_moe_combine(&call, token, i, type);
      sl_store(l.out + row_at(&l, token, type), i, l.moe.hidden, type, sl_narrow(sum, type));
    }
  }
  sl_moe_end(&call);
}

/* The type is a literal, so that each kernel holds only the code for its own. */
__global__ void send_f32(layer l) { send(l, SL_F32); }
__global__ void send_f16(layer l) { send(l, SL_F16); }
__global__ void send_bf16(layer l) { send(l, SL_BF16); }
__global__ void expert_f32(layer l) { expert(l, SL_F32); }
__global__ void expert_f16(layer l) { expert(l, SL_F16); }
__global__ void expert_bf16(layer l) { expert(l, SL_BF16); }
__global__ void combine_f32(layer l) { combine(l, SL_F32); }
__global__ void combine_f16(layer l) { combine(l, SL_F16); }
__global__ void combine_bf16(layer l) { combine(l, SL_BF16); }

typedef void (*kernel)(layer);

/* By sl_type. */
static const kernel send_kernels[] = {send_f32, send_f16, send_bf16};
static const kernel expert_kernels[] = {expert_f32, expert_f16, expert_bf16};
static const kernel combine_kernels[] = {combine_f32, combine_f16, combine_bf16};

/* ---- Running them ---- */

#define BLOCKS_PER_EXPERT 8
#define MOST_SLICES 16

static layer make_layer(rig *r, int rank, sl_moe moe, const moe_job *job) {
  size_t tokens = moe.max_tokens, choices = tokens * moe.top_k;
  size_t bytes = tokens * job->row_bytes;
  layer l = {};
  l.moe = moe;
  l.tokens = (sl_u32 *)rig_upload(r, rank, NULL, sizeof *l.tokens);
  if (job->gates)
    l.logits = (float *)rig_upload(r, rank, NULL, tokens * moe.experts * sizeof(float));
  l.ids = (int *)rig_upload(r, rank, NULL, choices * sizeof(int));
  l.weights = (float *)rig_upload(r, rank, NULL, choices * sizeof(float));
  l.in = (char *)rig_upload(r, rank, NULL, bytes);
  l.out = (char *)rig_upload(r, rank, NULL, bytes);
  return l;
}

static sl_u32 least(sl_u32 a, sl_u32 b) { return a < b ? a : b; }

/* A grid of at most `wanted` blocks that leaves room for the other ranks on its GPU. */
static unsigned fit(rig *r, kernel code, sl_u64 wanted) {
  return rig_grid(r, (const void *)code, THREADS, wanted * THREADS);
}

/* Grids are sized for the most tokens, and the kernels read the count from device memory. */
static void capture(rig *r, int rank, layer l, bool gates) {
  if (!rig_use(r, rank)) return;
  sl_type type = l.moe.type;
  sl_u32 tokens = l.moe.max_tokens, experts = l.moe.local_experts;
  sl_u32 slices = least((l.moe.packs - 1) / THREADS + 1, MOST_SLICES);
  unsigned receivers = fit(r, receive, (sl_u64)l.moe.ranks * tokens + experts);
  unsigned combiners = fit(r, combine_kernels[type], (sl_u64)tokens * slices);

  cudaStream_t stream = r->team.stream[rank];
  if (!rig_begin_capture(r, rank)) return;
  if (gates) gate<<<tokens, 32, 0, stream>>>(l);
  send_kernels[type]<<<dim3(tokens, slices), THREADS, 0, stream>>>(l);
  receive<<<receivers, THREADS, 0, stream>>>(l);
  if (experts > 0) {
    dim3 blocks(least(tokens, BLOCKS_PER_EXPERT), experts);
    expert_kernels[type]<<<blocks, THREADS, 0, stream>>>(l);
  }
  while (slices > 1 && tokens * slices > combiners) slices--;
  combine_kernels[type]<<<dim3(least(tokens, combiners), slices), THREADS, 0, stream>>>(l);
  rig_end_capture(r, rank);
}

static void upload(rig *r, int rank, const layer *l, const moe_job *job) {
  const moe_share *mine = &job->share[rank];
  size_t tokens = job->tokens, choices = tokens * l->moe.top_k;
  rig_write(r, rank, l->tokens, &mine->tokens, sizeof mine->tokens);
  rig_write(r, rank, l->in, mine->in, tokens * job->row_bytes);
  if (job->gates) {
    rig_write(r, rank, l->logits, mine->logits, tokens * l->moe.experts * sizeof(float));
  } else {
    rig_write(r, rank, l->ids, mine->ids, choices * sizeof(int));
    rig_write(r, rank, l->weights, mine->weights, choices * sizeof(float));
  }
}

static void download(rig *r, int rank, const layer *l, moe_job *job) {
  moe_share *mine = &job->share[rank];
  size_t choices = (size_t)mine->tokens * l->moe.top_k;
  rig_download(r, rank, mine->out, l->out, mine->tokens * job->row_bytes);
  rig_download(r, rank, mine->ids, l->ids, choices * sizeof(int));
  rig_download(r, rank, mine->weights, l->weights, choices * sizeof(float));
  rig_download(r, rank, &mine->skipped, l->moe.skipped, sizeof mine->skipped);
  rig_download(r, rank, job->rows_per_expert + l->moe.first_expert, l->moe.received.counts,
               l->moe.local_experts * sizeof(sl_u32));
}

/* Runs and checks each step, and leaves the last one's results in the job. */
static bool run(rig *r, moe_job *job) {
  static sl_moe moes[SL_MAX_RANKS];
  static layer each[SL_MAX_RANKS];
  if (!rig_start(r, job->ranks, process_meeting()) || !rig_moe(r, &job->config, moes)) return false;
  job->loopback = r->team.kind == TEAM_LOOPBACK;
  for (int rank = 0; rank < job->ranks; rank++) {
    each[rank] = make_layer(r, rank, moes[rank], job);
    capture(r, rank, each[rank], job->gates);
  }

  for (size_t step = 0; step < job->steps; step++) {
    moe_job_start_step(job, step);
    for (int rank = 0; rank < job->ranks; rank++) upload(r, rank, &each[rank], job);
    rig_replay(r, sl_ranks_first(job->ranks));
    rig_finish(r);
    for (int rank = 0; rank < job->ranks; rank++) download(r, rank, &each[rank], job);
    if (!r->ok || !moe_check(job)) return false;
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
    rig r;
    bool ok = run(&r, &job);
    rig_close(&r);
    if (!ok || (process_leads() && !deliver(&options, &job))) status = STATUS_FAILED;
  }
  moe_job_free(&job);
  return status;
}
