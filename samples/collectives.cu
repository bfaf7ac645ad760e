/* Seven collectives, one after another on one channel. The first three run on tiles, and the
 * others in rounds.
 *
 *   nvcc -arch=sm_90 -Iinclude samples/collectives.cu -lnccl -o collectives
 *
 * It runs on every GPU, or in loopback on one. REPLACE marks what you would change. */
#include <sluice/host.h>
#include <sluice/sluice.h>

/* ---- Kernels ---- */

/* `count` is the elements in a chunk, and in and out have room for a chunk for each rank.
 * A fault stays on the channel, where the host finds it with sl_check. */

enum { ROOT = 0 };

/* A plan's blocks grow with the ranks, to 1024 threads. */
__global__ void __launch_bounds__(1024)
    all_reduce(sl_channel channel, const float *in, float *out, sl_u64 count) {
  sl_all_reduce_tiled(channel, sl_keep_all(), in, out, count, SL_F32, SL_SUM, SL_FORM_TWO_SHOT,
                      SL_SENTINEL);
}

__global__ void reduce_scatter(sl_channel channel, const float *in, float *out, sl_u64 count) {
  sl_reduce_scatter_tiled(channel, sl_keep_all(), in, out, count, SL_F32, SL_MAX, SL_SENTINEL);
}

__global__ void all_gather(sl_channel channel, const float *in, float *out, sl_u64 count) {
  sl_all_gather_tiled(channel, sl_keep_all(), in, out, count, SL_F32, SL_SENTINEL);
}

__global__ void reduce(sl_channel channel, const float *in, float *out, sl_u64 count) {
  sl_reduce(channel, sl_keep_all(), in, out, ROOT, count, SL_F32, SL_MIN, SL_ONE_SHOT, SL_SENTINEL);
}

__global__ void broadcast(sl_channel channel, const float *in, float *out, sl_u64 count) {
  sl_broadcast_from(channel, sl_keep_all(), in, out, ROOT, count, SL_F32, SL_TWO_SHOT, SL_SENTINEL);
}

/* Split-phase: sl_all_to_all would do both in one call. */
__global__ void all_to_all(sl_channel channel, const float *in, float *out, sl_u64 count) {
  sl_all_to_all_send(channel, sl_keep_all(), in, count, SL_F32, SL_SENTINEL);
  /* Work that does not need the result goes here. */
  sl_all_to_all_receive(channel, out, count, SL_F32, SL_SENTINEL);
}

/* A pipeline: each rank passes its first chunk to the next. */
__global__ void send_receive(sl_channel channel, const float *in, float *out, sl_u64 count) {
  int to = channel.rank + 1 < channel.ranks ? channel.rank + 1 : SL_NOBODY;
  int from = channel.rank > 0 ? channel.rank - 1 : SL_NOBODY;
  sl_send_receive(channel, sl_keep_all(), in, to, out, from, count, SL_F32, SL_SENTINEL);
}

typedef void (*collective)(sl_channel, const float *, float *, sl_u64);

typedef struct {
  const char *name;
  collective kernel;
  sl_form form;
} step;

/* REPLACE with the collectives and the size that you need: the channel is planned to fit them. */
static const step steps[] = {{"all-reduce", all_reduce, SL_FORM_TWO_SHOT},
                             {"reduce-scatter", reduce_scatter, SL_FORM_SCATTER},
                             {"reduce", reduce, SL_FORM_ROUNDS},
                             {"all-gather", all_gather, SL_FORM_GATHER},
                             {"broadcast", broadcast, SL_FORM_ROUNDS},
                             {"all-to-all", all_to_all, SL_FORM_ROUNDS},
                             {"send/receive", send_receive, SL_FORM_ROUNDS}};
enum { STEPS = sizeof steps / sizeof steps[0], COUNT = 37 };

/* It grows with the rank, so the first has the minimum and the last the maximum. */
static float input(int rank, int chunk, int i) {
  return (float)((rank * SL_MAX_RANKS + chunk) * COUNT + i + 1);
}

/* Outputs start as 0. */
static float expected(collective kernel, int ranks, int rank, int chunk, int i) {
  if (kernel == all_gather) return input(chunk, 0, i);
  if (kernel == all_to_all) return input(chunk, rank, i);
  if (chunk > 0) return 0;
  if (kernel == reduce_scatter) return input(ranks - 1, rank, i);
  if (kernel == reduce) return rank == ROOT ? input(0, 0, i) : 0;
  if (kernel == broadcast) return input(ROOT, 0, i);
  if (kernel == send_receive) return rank > 0 ? input(rank - 1, 0, i) : 0;
  float sum = 0;
  for (int r = 0; r < ranks; r++) sum += input(r, 0, i);
  return sum;
}

#ifndef SAMPLE_NO_MAIN /* cli/collectives.cu brings its own */
#include <sluice/nccl.h>

#include "common.h"

int main(int argc, char **argv) {
  /* ---- Set-up ---- */
  world w = world_open(parse_ranks(argc, argv, "collectives"));
  sl_workload work = {};
  work.ranks = w.ranks;
  work.sharers = w.sharers;
  work.max_bytes = COUNT * sizeof(float);

  /* One channel serves them all, so each plan starts from the configuration of the one before.
   * A plan also loads its kernel on the current device, which must precede the first launch. */
  static sl_plan plan[STEPS][SL_MAX_RANKS];
  for (int s = 0; s < STEPS; s++) {
    work.form = steps[s].form;
    work.kernel = (const void *)steps[s].kernel;
    for (int r = 0; r < w.ranks; r++) {
      use_rank(&w, r);
      CHECK_SLUICE(sl_make_plan(&work, work.max_bytes, &plan[s][r]));
    }
    work.config = plan[s][0].config;
  }

  /* With a process for each GPU, each calls sl_nccl_create instead. */
  static sl_owner owner[SL_MAX_RANKS];
  CHECK_SLUICE(w.loopback ? sl_loopback_create(w.ranks, &work.config, owner)
                          : sl_nccl_create_all(w.comm, w.ranks, &work.config, owner));

  static float host[SL_MAX_RANKS * COUNT], *in[SL_MAX_RANKS], *out[STEPS][SL_MAX_RANKS];
  size_t bytes = w.ranks * work.max_bytes;
  for (int r = 0; r < w.ranks; r++) {
    for (int i = 0; i < w.ranks * COUNT; i++) host[i] = input(r, i / COUNT, i % COUNT);
    in[r] = (float *)device_array(&w, r, host, bytes);
    for (int s = 0; s < STEPS; s++) out[s][r] = (float *)device_array(&w, r, NULL, bytes);
  }

  /* ---- Launch: in the same order on every rank, with no barrier between ---- */
  for (int s = 0; s < STEPS; s++) {
    for (int r = 0; r < w.ranks; r++) {
      use_rank(&w, r);
      sl_plan p = plan[s][r];
      steps[s].kernel<<<p.blocks, p.threads, p.shared_bytes, w.stream[r]>>>(owner[r].channel, in[r],
                                                                            out[s][r], COUNT);
      CHECK_CUDA(cudaGetLastError());
    }
  }
  world_wait(&w);

  /* ---- Check ---- */
  int wrong = 0;
  for (int r = 0; r < w.ranks; r++) {
    CHECK_SLUICE(sl_check(&owner[r], NULL));
    for (int s = 0; s < STEPS; s++) {
      copy(&w, r, host, out[s][r], bytes);
      for (int i = 0; i < w.ranks * COUNT; i++)
        wrong += host[i] != expected(steps[s].kernel, w.ranks, r, i / COUNT, i % COUNT);
    }
  }
  printf("%d ranks, %s: %d collectives; %d of %d values are wrong\n", w.ranks, link_name(&w, owner),
         STEPS, wrong, STEPS * w.ranks * w.ranks * COUNT);

  /* ---- Teardown ---- */
  for (int r = 0; r < w.ranks; r++) CHECK_SLUICE(sl_destroy(&owner[r]));
  world_close(&w);
  return wrong != 0;
}
#endif
