/* Decode attention under context parallelism, in bf16. Each rank attends over its shard of the KV
 * cache, and the partial outputs are merged by their log-sum-exp in one crossing: first inside the
 * attention kernel, to every rank, and then from buffers, to each head's owner.
 *
 *   nvcc -arch=sm_90 -Iinclude samples/attention_merge.cu -lnccl -o attention_merge
 *
 * It runs on every GPU, or in loopback on one. REPLACE marks what you would change. */
#include <cuda_bf16.h>
#include <math.h>
#include <sluice/nccl.h>
#include <sluice/sluice.h>

#include "common.h"

/* ---- Kernels ---- */

/* REPLACE with your sizes. A head is PACKS packs of 8 values, and its team has one thread more. */
enum { TOKENS = 3, HEADS_PER_RANK = 2, DIM = 128, MAX_KEYS = 4 };
enum { WARP = 32, PACKS = DIM / 8, TEAM = PACKS + 1 };

/* One rank's view. All heads share the keys and values. */
typedef struct {
  int heads;
  const sl_pack *queries;       /* [TOKENS][heads][PACKS] */
  const sl_pack *keys, *values; /* [TOKENS][MAX_KEYS][PACKS] */
  int length[TOKENS];           /* how many of them count */
} shard;

/* REPLACE with your attention. Here a block is one warp, with one head of one token. Thread i gets
 * pack i % PACKS of the output. An empty shard gives NaN, and a log-sum-exp of -Inf. */
SL_DEVICE sl_pack attend(const shard *s, float *lse) {
  unsigned token = blockIdx.x / s->heads, i = threadIdx.x % PACKS;
  sl_acc query = sl_widen(s->queries[blockIdx.x * PACKS + i], SL_BF16), sum = sl_acc_zero();
  float top = -INFINITY, total = 0;
  for (int j = 0; j < s->length[token]; j++) {
    unsigned at = (token * MAX_KEYS + j) * PACKS + i;
    sl_acc key = sl_widen(s->keys[at], SL_BF16);
    float score = 0;
    SL_UNROLL for (int e = 0; e < 8; e++) score += query.value[e] * key.value[e];
    score = sl_warp_sum(score, PACKS);
    float next = fmaxf(top, score), shrink = expf(top - next), weight = expf(score - next);
    SL_UNROLL for (int e = 0; e < 8; e++) sum.value[e] *= shrink;
    sum = sl_mask_fma(sum, s->values[at], SL_BF16, sl_mask_if(true), weight);
    total = total * shrink + weight;
    top = next;
  }
  SL_UNROLL for (int e = 0; e < 8; e++) sum.value[e] /= total;
  *lse = top + logf(total);
  return sl_narrow(sum, SL_BF16);
}

/* Attention and merge in one kernel. It also leaves the partial results, for the next one. */
__global__ void attend_and_merge(sl_channel channel, shard s, sl_pack *out, sl_pack *partial,
                                 float *partial_lse) {
  float lse = 0;
  sl_pack mine = attend(&s, &lse);
  if (threadIdx.x >= TEAM) return;
  unsigned at = blockIdx.x * PACKS + threadIdx.x;

  sl_round round = sl_begin(channel, blockIdx.x * TEAM + threadIdx.x, SL_SENTINEL);
  sl_agree(&round, sl_describe("attention", gridDim.x, SL_BF16, sl_keep_all()), gridDim.x * TEAM);
  sl_broadcast(&round, sl_merge_pack(mine, lse, PACKS));
  sl_merged merged = sl_receive_merge(&round, PACKS, SL_BF16, SL_BASE_E);
  if (round.status == SL_OK && threadIdx.x < PACKS) out[at] = sl_narrow(merged.output, SL_BF16);
  sl_end(&round); /* the host sees any fault with sl_check */

  if (threadIdx.x < PACKS) partial[at] = mine;
  if (threadIdx.x == 0) partial_lse[blockIdx.x] = lse;
}

/* The merge alone, as after a library's attention. Each rank gets its own heads. */
__global__ void merge_to_owners(sl_channel channel, sl_merge merge) {
  sl_merge_attention_scatter(channel, merge, SL_BF16, SL_SENTINEL);
}

typedef __nv_bfloat16 bf16;

enum { MAX_ROWS = TOKENS * HEADS_PER_RANK * SL_MAX_RANKS, CACHE = TOKENS * MAX_KEYS * DIM };
static bf16 queries[MAX_ROWS * DIM], keys[SL_MAX_RANKS][CACHE], values[SL_MAX_RANKS][CACHE];

/* REPLACE with your data: the check follows it. Token 0 has keys on every rank but the second,
 * token 1 on the last rank alone, and token 2 is padding. */
static int length_of(int token, int rank, int ranks) {
  if (token == 0) return rank == 1 ? 0 : 1 + (rank + 1) % MAX_KEYS;
  return token == 1 && rank == ranks - 1 ? 3 : 0;
}

static void fill(bf16 *array, int count, int seed, float size) {
  for (int i = 0; i < count; i++)
    array[i] = __float2bfloat16(size * (float)sin((double)i * (i + seed)));
}

/* How many values of a head differ from attention over the whole cache. The values are at most 1,
 * and are rounded to bf16 twice. */
static int count_wrong(const bf16 *got, int row, int ranks) {
  int token = row / (ranks * HEADS_PER_RANK), wrong = 0;
  double sum[DIM] = {0}, total = 0;
  for (int r = 0; r < ranks; r++) {
    for (int j = 0; j < length_of(token, r, ranks); j++) {
      int at = (token * MAX_KEYS + j) * DIM;
      double score = 0;
      for (int d = 0; d < DIM; d++)
        score += __bfloat162float(queries[row * DIM + d]) * __bfloat162float(keys[r][at + d]);
      for (int d = 0; d < DIM; d++) sum[d] += exp(score) * __bfloat162float(values[r][at + d]);
      total += exp(score);
    }
  }
  for (int d = 0; d < DIM; d++)
    wrong += !(fabs(__bfloat162float(got[d]) - (total == 0 ? 0 : sum[d] / total)) <= 0.004);
  return wrong;
}

int main(int argc, char **argv) {
  /* ---- Set-up ---- */
  world w = world_open(parse_ranks(argc, argv, "attention_merge"));
  int heads = w.ranks * HEADS_PER_RANK, rows = TOKENS * heads;
  size_t bytes = (size_t)rows * DIM * sizeof(bf16);
  sl_workload work = {};
  work.ranks = w.ranks;
  work.sharers = w.sharers;
  work.max_bytes = sl_merge_bytes(TOKENS, HEADS_PER_RANK, DIM, SL_BF16);
  work.form = SL_FORM_ROUNDS;
  work.kernel = (const void *)merge_to_owners;
  work.config.lanes = rows * TEAM; /* for attend_and_merge */

  /* The kernels wait for each other, so allocate, copy and plan before the first launch. */
  static shard s[SL_MAX_RANKS];
  static sl_pack *out[SL_MAX_RANKS];
  static sl_merge merge[SL_MAX_RANKS];
  static sl_plan plan[SL_MAX_RANKS];
  fill(queries, rows * DIM, 0, 0.5f);
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    fill(keys[r], CACHE, 1 + 2 * r, 0.5f);
    fill(values[r], CACHE, 2 + 2 * r, 1.0f);
    s[r].heads = heads;
    s[r].queries = (sl_pack *)device_array(&w, r, queries, bytes);
    s[r].keys = (sl_pack *)device_array(&w, r, keys[r], sizeof keys[r]);
    s[r].values = (sl_pack *)device_array(&w, r, values[r], sizeof values[r]);
    for (int token = 0; token < TOKENS; token++) s[r].length[token] = length_of(token, r, w.ranks);
    out[r] = (sl_pack *)device_array(&w, r, NULL, bytes);
    merge[r].tokens = TOKENS;
    merge[r].heads = heads;
    merge[r].dim = DIM;
    merge[r].base = SL_BASE_E;
    merge[r].partial = device_array(&w, r, NULL, bytes);
    merge[r].partial_lse = (float *)device_array(&w, r, NULL, rows * sizeof(float));
    merge[r].out = device_array(&w, r, NULL, bytes / w.ranks);
    CHECK_SLUICE(sl_make_plan(&work, work.max_bytes, &plan[r]));
    unsigned resident = 0;
    CHECK_SLUICE(sl_grid((const void *)attend_and_merge, WARP, 0, (sl_u64)rows * WARP, w.sharers,
                         &resident));
    if (resident < (unsigned)rows) FAIL(1, "only %u of %d heads are resident", resident, rows);
  }

  /* With a process for each GPU, each calls sl_nccl_create instead. */
  static sl_owner owner[SL_MAX_RANKS];
  CHECK_SLUICE(w.loopback ? sl_loopback_create(w.ranks, &plan[0].config, owner)
                          : sl_nccl_create_all(w.comm, w.ranks, &plan[0].config, owner));

  /* ---- Launch ---- */
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    attend_and_merge<<<rows, WARP, 0, w.stream[r]>>>(
        owner[r].channel, s[r], out[r], (sl_pack *)merge[r].partial, (float *)merge[r].partial_lse);
    merge_to_owners<<<plan[r].blocks, plan[r].threads, 0, w.stream[r]>>>(owner[r].channel,
                                                                         merge[r]);
    CHECK_CUDA(cudaGetLastError());
  }
  world_wait(&w);

  /* ---- Check: every rank has the same bits, by either kernel ---- */
  static bf16 first[MAX_ROWS][DIM], all[MAX_ROWS][DIM], own[TOKENS * HEADS_PER_RANK][DIM];
  int wrong = 0;
  copy(&w, 0, first, out[0], bytes);
  for (int r = 0; r < w.ranks; r++) {
    CHECK_SLUICE(sl_check(&owner[r], NULL));
    copy(&w, r, all, out[r], bytes);
    copy(&w, r, own, merge[r].out, sizeof own);
    for (int i = 0; i < TOKENS * HEADS_PER_RANK; i++) {
      int row = i / HEADS_PER_RANK * heads + r * HEADS_PER_RANK + i % HEADS_PER_RANK;
      wrong +=
          count_wrong(own[i], row, w.ranks) != 0 || memcmp(own[i], first[row], sizeof own[i]) != 0;
    }
    for (int row = 0; row < rows; row++)
      wrong += memcmp(all[row], first[row], sizeof all[row]) != 0;
  }
  printf("%d ranks, %s: %d tokens of %d heads; %d of %d heads are wrong\n", w.ranks,
         link_name(&w, owner), TOKENS, heads, wrong, (w.ranks + 1) * rows);

  /* ---- Teardown ---- */
  for (int r = 0; r < w.ranks; r++) CHECK_SLUICE(sl_destroy(&owner[r]));
  world_close(&w);
  return wrong != 0;
}
