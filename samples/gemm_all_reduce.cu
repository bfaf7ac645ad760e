/* A row-parallel linear layer in bf16: a tensor-core GEMM whose epilogue does the all-reduce.
 *
 *   out[TOKENS][HIDDEN] = sum over the ranks of x[TOKENS][DEPTH] * weights[HIDDEN][DEPTH]'
 *
 * Each thread sends its accumulators from its registers, so a rank's partial product is never
 * stored. The bits are those of a GEMM that rounds to bf16, followed by sl_all_reduce.
 *
 *   nvcc -arch=sm_90 -Iinclude samples/gemm_all_reduce.cu -lnccl -o gemm_all_reduce
 *
 * It runs on every GPU, or in loopback on one. REPLACE marks what you would change. */
#include <cuda_bf16.h>
#include <sluice/nccl.h>
#include <sluice/sluice.h>

#include "common.h"

/* ---- Kernel ---- */

/* REPLACE with your sizes. HIDDEN is a multiple of TILE, and DEPTH of 32. */
enum { TOKENS = 20, HIDDEN = 64, DEPTH = 64 };

/* A warp computes a tile of 16 x 16 values, which is one pack for each thread. */
enum { WARP = 32, TILE = 16, ACROSS = HIDDEN / TILE, TILES = (TOKENS + TILE - 1) / TILE * ACROSS };

/* sum[16][8] += a[16][16] * b[16][8], in the fragments of PTX's mma.m16n8k16. */
SL_DEVICE void mma(float *sum, uint4 a, uint2 b) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
      : "=f"(sum[0]), "=f"(sum[1]), "=f"(sum[2]), "=f"(sum[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "f"(sum[0]), "f"(sum[1]),
        "f"(sum[2]), "f"(sum[3]));
}

/* REPLACE with your main loop. The warp multiplies the tile that starts at that row and column.
 * Thread 4 g + t gets rows g and g + 8, each at columns 4 t to 4 t + 3:
 *
 *   value[0] value[1] value[4] value[5]      row g
 *   value[2] value[3] value[6] value[7]      row g + 8
 *
 * Both operands take the depth in the same permuted order, so that every load is 16 bytes. */
SL_DEVICE sl_acc multiply(const uint4 *x, const uint4 *weights, unsigned row, unsigned column) {
  unsigned g = threadIdx.x % WARP / 4, t = threadIdx.x % 4, pitch = DEPTH / 8;
  sl_acc product = sl_acc_zero();
  __syncwarp(); /* mma needs the whole warp, whose threads leave a wait one by one */
  for (unsigned step = 0; step < DEPTH / 32; step++) {
    unsigned k = 4 * step + t;
    uint4 upper = x[min(row + g, TOKENS - 1U) * pitch + k];
    uint4 lower = x[min(row + g + 8, TOKENS - 1U) * pitch + k];
    SL_UNROLL for (unsigned half = 0; half < 2; half++) {
      uint4 b = weights[(column + g / 2 * 4 + half * 2 + g % 2) * pitch + k];
      float *sum = &product.value[4 * half];
      mma(sum, make_uint4(upper.x, lower.x, upper.y, lower.y), make_uint2(b.x, b.y));
      mma(sum, make_uint4(upper.z, lower.z, upper.w, lower.w), make_uint2(b.z, b.w));
    }
  }
  return product;
}

/* Every rank lays its fragments out alike, so they cross as they are, with no transpose. Blocks and
 * the channel's lanes are multiples of 32, so a warp stays on one tile. Any resident grid works. */
__global__ void gemm_all_reduce(sl_channel channel, const uint4 *x, const uint4 *weights,
                                uint2 *out, sl_algorithm algorithm) {
  sl_sweep sweep = sl_sweep_over(channel, (sl_u64)TILES * WARP, SL_SENTINEL);
  sl_call call = sl_describe("gemm", HIDDEN, SL_BF16, sl_keep_all());
  call.rows = TOKENS;
  call.algorithm = algorithm;
  sl_sweep_agree(&sweep, call);
  while (sweep.index < sweep.packs) {
    unsigned tile = sweep.index / WARP, row = tile / ACROSS * TILE, column = tile % ACROSS * TILE;
    sl_acc product = multiply(x, weights, row, column);

    sl_round round = sl_sweep_begin(&sweep);
    sl_sweep_send(&sweep, &round, sl_narrow(product, SL_BF16), algorithm);
    sl_acc sum = sl_receive_sum(&round, sl_live(&round), SL_BF16, NULL);
    sl_pack result = sl_relay(&round, sl_narrow(sum, SL_BF16));

    /* REPLACE with your epilogue: a bias, a residual or an activation goes here. */
    SL_UNROLL for (unsigned i = 0; i < 2; i++) {
      unsigned token = row + threadIdx.x % WARP / 4 + 8 * i;
      if (round.status == SL_OK && token < TOKENS) {
        out[(token * HIDDEN + column) / 4 + threadIdx.x % 4] =
            make_uint2(result.word[i], result.word[i + 2]);
      }
    }
    sl_sweep_end(&sweep, &round); /* the host sees any fault with sl_check */
  }
}

typedef __nv_bfloat16 bf16;

/* REPLACE with your data. These are small whole numbers, so that a tensor core's sum is exact in
 * any order, and the check can ask for equal bits. */
static void fill(bf16 *values, int count, unsigned seed) {
  for (int i = 0; i < count; i++) {
    seed = seed * 1664525U + 1013904223U;
    values[i] = __float2bfloat16((float)(seed >> 27) - 16);
  }
}

static float rounded(float value) { return __bfloat162float(__float2bfloat16(value)); }

/* Adds one rank's product, as the kit does: rounded to bf16, and in rank order. */
static void add_product(float *sum, const bf16 *x, const bf16 *weights) {
  for (int i = 0; i < TOKENS * HIDDEN; i++) {
    float dot = 0;
    for (int k = 0; k < DEPTH; k++) {
      dot += __bfloat162float(x[i / HIDDEN * DEPTH + k]) *
             __bfloat162float(weights[i % HIDDEN * DEPTH + k]);
    }
    sum[i] += rounded(dot);
  }
}

int main(int argc, char **argv) {
  /* ---- Set-up ---- */
  world w = world_open(parse_ranks(argc, argv, "gemm_all_reduce"));
  sl_workload work = {};
  work.ranks = w.ranks;
  work.sharers = w.sharers;
  work.max_bytes = (sl_u64)TILES * WARP * sizeof(sl_pack);
  work.form = SL_FORM_ROUNDS;
  work.kernel = (const void *)gemm_all_reduce;

  /* The kernels wait for each other, so allocate, copy and plan before the first launch. */
  static bf16 host_x[TOKENS * DEPTH], host_weights[HIDDEN * DEPTH], got[TOKENS * HIDDEN];
  static float expected[TOKENS * HIDDEN];
  static uint4 *x[SL_MAX_RANKS], *weights[SL_MAX_RANKS];
  static uint2 *out[SL_MAX_RANKS][2];
  static sl_plan plan[SL_MAX_RANKS];
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    fill(host_x, TOKENS * DEPTH, 2 * r);
    fill(host_weights, HIDDEN * DEPTH, 2 * r + 1);
    add_product(expected, host_x, host_weights);
    x[r] = (uint4 *)device_array(&w, r, host_x, sizeof host_x);
    weights[r] = (uint4 *)device_array(&w, r, host_weights, sizeof host_weights);
    for (int a = 0; a < 2; a++) out[r][a] = (uint2 *)device_array(&w, r, NULL, sizeof got);
    CHECK_SLUICE(sl_make_plan(&work, work.max_bytes, &plan[r]));
  }

  /* With a process for each GPU, each calls sl_nccl_create instead. */
  static sl_owner owner[SL_MAX_RANKS];
  CHECK_SLUICE(w.loopback ? sl_loopback_create(w.ranks, &plan[0].config, owner)
                          : sl_nccl_create_all(w.comm, w.ranks, &plan[0].config, owner));

  /* ---- Launch: by both algorithms, of which sl_choose would pick one ---- */
  for (int a = 0; a < 2; a++) {
    for (int r = 0; r < w.ranks; r++) {
      use_rank(&w, r);
      gemm_all_reduce<<<plan[r].blocks, plan[r].threads, 0, w.stream[r]>>>(
          owner[r].channel, x[r], weights[r], out[r][a], a == 0 ? SL_ONE_SHOT : SL_TWO_SHOT);
      CHECK_CUDA(cudaGetLastError());
    }
  }
  world_wait(&w);

  /* ---- Check ---- */
  int wrong = 0;
  for (int r = 0; r < w.ranks; r++) {
    CHECK_SLUICE(sl_check(&owner[r], NULL));
    for (int a = 0; a < 2; a++) {
      copy(&w, r, got, out[r][a], sizeof got);
      for (int i = 0; i < TOKENS * HIDDEN; i++)
        wrong += __bfloat162float(got[i]) != rounded(expected[i]);
    }
  }
  printf("%d ranks, %s: one-shot and two-shot; %d of %d values are wrong\n", w.ranks,
         link_name(&w, owner), wrong, 2 * w.ranks * TOKENS * HIDDEN);

  /* ---- Teardown ---- */
  for (int r = 0; r < w.ranks; r++) CHECK_SLUICE(sl_destroy(&owner[r]));
  world_close(&w);
  return wrong != 0;
}
