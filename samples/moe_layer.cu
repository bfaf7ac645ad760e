/* A mixture-of-experts layer across ranks: gate, send, receive, expert and combine, with no barrier
 * between ranks. The token count is in device memory, so a CUDA graph of the five kernels can be
 * replayed while it changes.
 *
 *   nvcc -arch=sm_90 -Iinclude samples/moe_layer.cu -lnccl -o moe_layer
 *
 * It runs on every GPU, or in loopback on one. REPLACE marks what you would change. */
#include <sluice/sluice.h>

#ifndef TYPE /* of a token's values: SL_F32, SL_F16 or SL_BF16 */
#define TYPE SL_BF16
#endif

/* ---- Kernels ---- */

enum { THREADS = 128 };

/* Where a token starts in a [token][hidden] array. */
SL_DEVICE size_t row_offset(sl_moe moe, sl_u32 token) {
  return (size_t)token * moe.hidden * sl_type_bytes(TYPE);
}

/* In send and combine, x picks the token and y a slice of its row, so that no thread has more than
 * a pack or so to wait for. */
SL_DEVICE sl_u32 first_pack(void) { return blockIdx.y * blockDim.x + threadIdx.x; }
SL_DEVICE sl_u32 pack_stride(void) { return gridDim.y * blockDim.x; }

/* A warp for each token. logits is [token][expert], and ids and weights are [token][choice]. */
__global__ void gate(sl_moe moe, const sl_u32 *tokens, const float *logits, int *ids,
                     float *weights) {
  sl_u32 token = blockIdx.x, k = threadIdx.x;
  if (token >= *tokens) return;
  sl_gate rule = sl_gate_defaults((int)moe.experts, (int)moe.top_k);
  rule.renormalize = true;
  sl_pick pick = sl_top_k(rule, logits + (size_t)token * moe.experts, SL_F32);
  if (k >= moe.top_k) return;
  ids[token * moe.top_k + k] = pick.id;
  weights[token * moe.top_k + k] = pick.weight;
}

/* Quantises on the way out. The threads that hold 128 values agree on a scale, so all of them stay
 * in the loop to the end of their group. */
SL_DEVICE void send_as_fp8(sl_moe moe, sl_moe_call *call, const sl_moe_route *route,
                           const char *row) {
  sl_u32 group = SL_E4M3_GROUP / sl_elements(TYPE);
  for (sl_u32 i = first_pack(); i - i % group < moe.packs; i += pack_stride()) {
    sl_acc x = sl_widen(sl_load(row, i, moe.hidden, TYPE), TYPE);
    float scale = sl_e4m3_scale(sl_warp_max(sl_peak(x, TYPE), (int)group));
    if (i < moe.packs) sl_moe_send_fp8(call, route, i, sl_e4m3_quantize(x, scale), scale, TYPE);
  }
}

/* It never waits, so other work can run between it and receive_tokens. */
__global__ void send_tokens(sl_moe moe, const sl_u32 *tokens, const void *in, const int *ids,
                            const float *weights) {
  sl_moe_call call = sl_moe_begin(moe, *tokens);
  for (sl_u32 token = blockIdx.x; token < call.tokens; token += gridDim.x) {
    sl_u32 choices = token * moe.top_k;
    sl_moe_route route = sl_moe_plan(&call, token, ids + choices, weights + choices);
    const char *row = (const char *)in + row_offset(moe, token);
    if (moe.fp8) {
      send_as_fp8(moe, &call, &route, row);
      continue;
    }
    for (sl_u32 i = first_pack(); i < moe.packs; i += pack_stride())
      sl_moe_send(&call, &route, i, sl_load(row, i, moe.hidden, TYPE));
  }
}

/* Fills moe.received: the rows, and each local expert's list of them. */
__global__ void receive_tokens(sl_moe moe) {
  sl_moe_call call = sl_moe_resume(moe);
  sl_moe_receive(&call);
}

/* Pack i of a row that was received. */
SL_DEVICE sl_acc received_values(sl_moe moe, size_t row, sl_u32 i) {
  const char *values = moe.received.rows + row * moe.received.row_bytes;
  if (!moe.fp8) return sl_widen(sl_load(values, i, moe.hidden, TYPE), TYPE);
  const float *scales = moe.received.scales + row * moe.received.row_scales;
  return sl_e4m3_dequantize(sl_e4m3_load(values, i, moe.hidden, TYPE),
                            scales[i * sl_elements(TYPE) / SL_E4M3_GROUP]);
}

/* REPLACE with your grouped GEMM, and keep sl_moe_return for its epilogue.
 * blockIdx.y is the local expert, which multiplies by its id + 1. */
__global__ void expert_gemm(sl_moe moe) {
  sl_moe_call call = sl_moe_resume(moe);
  sl_moe_received got = moe.received;
  float factor = (float)(moe.first_expert + blockIdx.y + 1);
  for (sl_u32 n = blockIdx.x; n < got.counts[blockIdx.y]; n += gridDim.x) {
    sl_u32 entry = got.starts[blockIdx.y] + n, row = got.row_of[entry];
    sl_ticket ticket = got.tickets[entry];
    for (sl_u32 i = threadIdx.x; i < moe.packs; i += blockDim.x) {
      sl_acc y = received_values(moe, row, i);
      SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) y.value[e] *= factor;
      sl_moe_return(&call, ticket, i, sl_narrow(y, TYPE));
    }
  }
}

/* The sum is in fp32 registers, ready for a shared expert's result, a residual or a norm.
 * A fault stays on the buffer, where the host finds it with sl_check. */
__global__ void combine(sl_moe moe, void *out) {
  sl_moe_call call = sl_moe_resume(moe);
  for (sl_u32 token = blockIdx.x; token < call.tokens; token += gridDim.x) {
    for (sl_u32 i = first_pack(); i < moe.packs; i += pack_stride()) {
      sl_acc sum = sl_moe_combine(&call, token, i, TYPE);
      sl_store((char *)out + row_offset(moe, token), i, moe.hidden, TYPE, sl_narrow(sum, TYPE));
    }
  }
  sl_moe_end(&call);
}

#ifndef SAMPLE_NO_MAIN /* cli/moe/main.cu brings its own */
#include <cuda_bf16.h>
#include <math.h>
#include <sluice/moe_nccl.h>

#include "common.h"

typedef __nv_bfloat16 element; /* as TYPE */

/* REPLACE with your sizes and data. With FP8, tokens cross as e4m3. */
enum { TOKENS = 6, HIDDEN = 256, EXPERTS = 16, TOP_K = 2, FP8 = 0 };

static element input(int rank, int token, int i) {
  return (element)sinf((float)((rank * TOKENS + token) * HIDDEN + i));
}

static float logit(int rank, int token, int expert) {
  return 2 * cosf((float)((rank * TOKENS + token) * EXPERTS + expert * expert));
}

/* REPLACE along with expert_gemm: value i of what an expert makes of a token. */
static double expert_on_host(int expert, int rank, int token, int i) {
  return (expert + 1) * (double)(float)input(rank, token, i);
}

/* The experts with the TOP_K largest logits, weighted by a softmax over those. */
static double expected(int rank, int token, int i) {
  double sum = 0, total = 0;
  for (int e = 0; e < EXPERTS; e++) {
    float mine = logit(rank, token, e);
    int ahead = 0;
    for (int other = 0; other < EXPERTS; other++)
      ahead += other < e ? logit(rank, token, other) >= mine : logit(rank, token, other) > mine;
    if (ahead >= TOP_K) continue;
    sum += exp((double)mine) * expert_on_host(e, rank, token, i);
    total += exp((double)mine);
  }
  return sum / total;
}

int main(int argc, char **argv) {
  /* ---- Set-up ---- */
  world w = world_open(parse_ranks(argc, argv, "moe_layer"));
  sl_moe_config config = {};
  config.max_tokens = TOKENS;
  config.hidden = HIDDEN;
  config.experts = EXPERTS;
  config.top_k = TOP_K;
  config.type = TYPE;
  config.fp8 = FP8;

  /* With a process for each GPU, each calls sl_moe_nccl_create instead. */
  static sl_owner owner[SL_MAX_RANKS];
  static sl_moe moe[SL_MAX_RANKS];
  CHECK_SLUICE(w.loopback ? sl_moe_loopback_create(w.ranks, &config, owner, moe)
                          : sl_moe_nccl_create_all(w.comm, w.ranks, &config, owner, moe));

  /* The kernels wait for each other, so allocate, copy and load before the first launch. */
  static element host[TOKENS][HIDDEN], *in[SL_MAX_RANKS], *out[SL_MAX_RANKS];
  static float host_logits[TOKENS][EXPERTS], *logits[SL_MAX_RANKS], *weights[SL_MAX_RANKS];
  static int *ids[SL_MAX_RANKS];
  static sl_u32 *tokens[SL_MAX_RANKS];
  static unsigned receivers[SL_MAX_RANKS], combiners[SL_MAX_RANKS];
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    sl_u32 count = TOKENS; /* any number up to max_tokens */
    for (int t = 0; t < TOKENS; t++) {
      for (int i = 0; i < HIDDEN; i++) host[t][i] = input(r, t, i);
      for (int e = 0; e < EXPERTS; e++) host_logits[t][e] = logit(r, t, e);
    }
    tokens[r] = (sl_u32 *)device_array(&w, r, &count, sizeof count);
    in[r] = (element *)device_array(&w, r, host, sizeof host);
    out[r] = (element *)device_array(&w, r, NULL, sizeof host);
    logits[r] = (float *)device_array(&w, r, host_logits, sizeof host_logits);
    ids[r] = (int *)device_array(&w, r, NULL, sizeof(int) * TOKENS * TOP_K);
    weights[r] = (float *)device_array(&w, r, NULL, sizeof(float) * TOKENS * TOP_K);

    load_kernel((const void *)gate);
    load_kernel((const void *)send_tokens);
    load_kernel((const void *)expert_gemm);
    /* The two that wait get resident grids, of up to a block for each token. */
    sl_u64 threads = (sl_u64)TOKENS * THREADS;
    CHECK_SLUICE(sl_grid((const void *)receive_tokens, THREADS, 0, w.ranks * threads, w.sharers,
                         &receivers[r]));
    CHECK_SLUICE(sl_grid((const void *)combine, THREADS, 0, threads, w.sharers, &combiners[r]));
  }

  /* ---- Launch ---- */
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    cudaStream_t stream = w.stream[r];
    gate<<<TOKENS, 32, 0, stream>>>(moe[r], tokens[r], logits[r], ids[r], weights[r]);
    send_tokens<<<TOKENS, THREADS, 0, stream>>>(moe[r], tokens[r], in[r], ids[r], weights[r]);
    receive_tokens<<<receivers[r], THREADS, 0, stream>>>(moe[r]);
    if (moe[r].local_experts > 0)
      expert_gemm<<<dim3(TOKENS, moe[r].local_experts), THREADS, 0, stream>>>(moe[r]);
    combine<<<combiners[r], THREADS, 0, stream>>>(moe[r], out[r]);
    CHECK_CUDA(cudaGetLastError());
  }
  world_wait(&w);

  /* ---- Check: to two roundings to bf16, and one to e4m3 if there is one ---- */
  int wrong = 0;
  for (int r = 0; r < w.ranks; r++) {
    CHECK_SLUICE(sl_check(&owner[r], NULL));
    copy(&w, r, host, out[r], sizeof host);
    for (int t = 0; t < TOKENS; t++) {
      for (int i = 0; i < HIDDEN; i++) {
        double want = expected(r, t, i), error = fabs((float)host[t][i] - want);
        wrong += !(error <= (FP8 ? 0.08 : 0.01) * fabs(want) + 1e-4);
      }
    }
  }
  printf("%d ranks, %s: %d tokens each, top %d of %d experts; %d of %d values are wrong\n", w.ranks,
         link_name(&w, owner), TOKENS, TOP_K, EXPERTS, wrong, w.ranks * TOKENS * HIDDEN);

  /* ---- Teardown ---- */
  for (int r = 0; r < w.ranks; r++) CHECK_SLUICE(sl_destroy(&owner[r]));
  world_close(&w);
  return wrong != 0;
}
#endif
