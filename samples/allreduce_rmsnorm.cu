/* The end of a tensor-parallel layer in bf16, with all-reduce, residual and RMSNorm in one kernel:
 *
 *   residual += sum over the ranks of x * weights;    out = rmsnorm(residual) * gain
 *
 * Each rank holds some rows of the weights, and so a part of the product. With programmatic
 * dependent launch (PDL), the fused kernel is launched while the product still runs.
 *
 *   nvcc -arch=sm_90 -Iinclude samples/allreduce_rmsnorm.cu -lnccl -o allreduce_rmsnorm
 *
 * It runs on every GPU, or in loopback on one. REPLACE marks what you would change. */
#include <sluice/sluice.h>

/* ---- Kernels ---- */

enum { PACK = 8 /* bf16 values */, PRODUCT_THREADS = 128 };

/* REPLACE with your GEMM, and keep sl_launch_trigger. The check starts from whatever it writes.
 * product[token][hidden] = x[token][rows] * weights[rows][hidden], with the token in blockIdx.y. */
extern "C" __global__ void multiply(const unsigned short *x, const sl_pack *weights,
                                    sl_pack *product, unsigned rows, unsigned hidden) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x, token = blockIdx.y, packs = hidden / PACK;
  sl_launch_trigger();
  if (i >= packs) return;

  sl_acc sum = sl_acc_zero();
  for (unsigned row = 0; row < rows; row++) {
    float factor = __uint_as_float((unsigned)x[(size_t)token * rows + row] << 16);
    sum = sl_mask_fma(sum, weights[(size_t)row * packs + i], SL_BF16, sl_mask_if(true), factor);
  }
  product[(size_t)token * packs + i] = sl_narrow(sum, SL_BF16);
}

/* The plan picks one of these two by size. A fault stays on the channel, for sl_check. If you know
 * the number of ranks, sl_with_ranks(channel, 8) makes them smaller. */
extern "C" __global__ void one_shot(sl_channel channel, const sl_pack *product, sl_norm norm) {
  sl_launch_wait(); /* all that follows may depend on earlier kernels */
  sl_all_reduce_norm(channel, sl_keep_all(), product, norm, SL_BF16, SL_FORM_ONE_SHOT, SL_SENTINEL);
}

/* Its blocks grow with the ranks, to 1024 threads. */
extern "C" __global__ void __launch_bounds__(1024)
    two_shot(sl_channel channel, const sl_pack *product, sl_norm norm) {
  sl_launch_wait();
  sl_all_reduce_norm(channel, sl_keep_all(), product, norm, SL_BF16, SL_FORM_TWO_SHOT, SL_SENTINEL);
}

#ifndef SAMPLE_NO_MAIN /* cli/allreduce_rmsnorm.cu brings its own */
#include <cuda_bf16.h>
#include <math.h>
#include <sluice/nccl.h>

#include "common.h"

typedef __nv_bfloat16 bf16;

/* REPLACE with your sizes and data. HIDDEN is a multiple of PACK. */
enum { TOKENS = 2, HIDDEN = 1024, ROWS = 4, COUNT = TOKENS * HIDDEN };
static const float EPSILON = 1e-6f;

static void fill(bf16 *values, int count, int seed) {
  for (int i = 0; i < count; i++) values[i] = __float2bfloat16(sinf((float)(seed * 977 + i)));
}

static float rounded(float value) { return __bfloat162float(__float2bfloat16(value)); }

/* One token's wrong results. The kit adds in rank order, so the residual must be exact. The norm
 * may be off by bf16's rounding, 2^-8, and a little more. */
static int count_wrong(const float *sum, const bf16 *residual, const bf16 *gain,
                       const bf16 *got_residual, const bf16 *got_out) {
  static float x[HIDDEN];
  double squares = 0;
  for (int i = 0; i < HIDDEN; i++) {
    x[i] = rounded(rounded(sum[i]) + __bfloat162float(residual[i]));
    squares += (double)x[i] * x[i];
  }
  int wrong = 0;
  for (int i = 0; i < HIDDEN; i++) {
    double out = x[i] / sqrt(squares / HIDDEN + EPSILON) * __bfloat162float(gain[i]);
    wrong += __bfloat162float(got_residual[i]) != x[i] ||
             !(fabs(__bfloat162float(got_out[i]) - out) <= 0.004 * fabs(out));
  }
  return wrong;
}

int main(int argc, char **argv) {
  /* ---- Set-up ---- */
  world w = world_open(parse_ranks(argc, argv, "allreduce_rmsnorm"));
  sl_workload work = {};
  work.ranks = w.ranks;
  work.sharers = w.sharers;
  work.row_bytes = HIDDEN * sizeof(bf16);
  work.max_bytes = TOKENS * work.row_bytes;
  work.kernel = (const void *)one_shot;
  work.two_shot_kernel = (const void *)two_shot;

  /* The kernels wait for each other, so allocate, copy, load and plan before the first launch. */
  static bf16 host_x[TOKENS * ROWS], host_weights[ROWS * HIDDEN], gain[HIDDEN], residual[COUNT];
  static unsigned short *x[SL_MAX_RANKS];
  static sl_pack *weights[SL_MAX_RANKS], *product[SL_MAX_RANKS];
  static sl_norm norm[SL_MAX_RANKS];
  static sl_plan plan[SL_MAX_RANKS];
  fill(gain, HIDDEN, 0);
  fill(residual, COUNT, 1);
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    fill(host_x, TOKENS * ROWS, 2 + 2 * r);
    fill(host_weights, ROWS * HIDDEN, 3 + 2 * r);
    x[r] = (unsigned short *)device_array(&w, r, host_x, sizeof host_x);
    weights[r] = (sl_pack *)device_array(&w, r, host_weights, sizeof host_weights);
    product[r] = (sl_pack *)device_array(&w, r, NULL, work.max_bytes);
    norm[r].tokens = TOKENS;
    norm[r].hidden = HIDDEN;
    norm[r].epsilon = EPSILON;
    norm[r].gain = device_array(&w, r, gain, sizeof gain);
    norm[r].residual = norm[r].residual_out = device_array(&w, r, residual, sizeof residual);
    norm[r].out = device_array(&w, r, NULL, work.max_bytes);
    load_kernel((const void *)multiply);
    CHECK_SLUICE(sl_make_plan(&work, work.max_bytes, &plan[r]));
  }

  /* With a process for each GPU, each calls sl_nccl_create instead. */
  static sl_owner owner[SL_MAX_RANKS];
  CHECK_SLUICE(w.loopback ? sl_loopback_create(w.ranks, &plan[0].config, owner)
                          : sl_nccl_create_all(w.comm, w.ranks, &plan[0].config, owner));

  /* ---- Launch ---- */
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    dim3 blocks((HIDDEN / PACK + PRODUCT_THREADS - 1) / PRODUCT_THREADS, TOKENS);
    multiply<<<blocks, PRODUCT_THREADS, 0, w.stream[r]>>>(x[r], weights[r], product[r], ROWS,
                                                          HIDDEN);
    CHECK_CUDA(cudaGetLastError());

    int major = 0; /* PDL needs sm_90 */
    CHECK_CUDA(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, w.device[r]));
    cudaLaunchAttribute pdl = {};
    pdl.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    pdl.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t launch = {
        plan[r].blocks, plan[r].threads,     plan[r].shared_bytes, w.stream[r],
        &pdl,           major >= 9 ? 1U : 0U};
    void *arguments[] = {&owner[r].channel, (void *)&product[r], &norm[r]};
    CHECK_CUDA(cudaLaunchKernelExC(&launch, plan[r].kernel, arguments));
  }
  world_wait(&w);

  /* ---- Check ---- */
  static bf16 part[COUNT], got_residual[COUNT], got_out[COUNT];
  static float sum[COUNT];
  for (int r = 0; r < w.ranks; r++) {
    CHECK_SLUICE(sl_check(&owner[r], NULL));
    copy(&w, r, part, product[r], sizeof part);
    for (int i = 0; i < COUNT; i++) sum[i] += __bfloat162float(part[i]);
  }
  int wrong = 0;
  for (int r = 0; r < w.ranks; r++) {
    copy(&w, r, got_residual, norm[r].residual_out, sizeof got_residual);
    copy(&w, r, got_out, norm[r].out, sizeof got_out);
    for (int at = 0; at < COUNT; at += HIDDEN)
      wrong += count_wrong(sum + at, residual + at, gain, got_residual + at, got_out + at);
  }
  printf("%d ranks, %s: %s; %d of %d values are wrong\n", w.ranks, link_name(&w, owner),
         plan[0].form == SL_FORM_ONE_SHOT ? "one-shot" : "two-shot", wrong, w.ranks * COUNT);

  /* ---- Teardown ---- */
  for (int r = 0; r < w.ranks; r++) CHECK_SLUICE(sl_destroy(&owner[r]));
  world_close(&w);
  return wrong != 0;
}
#endif
