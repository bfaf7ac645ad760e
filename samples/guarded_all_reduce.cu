/* The ingress router: averages gradients over the ranks, leaves out NaN, infinities and oversized
 * values, and counts what it left out. Check, exchange and sum are one kernel.
 *
 *   nvcc -arch=sm_90 -Iinclude samples/guarded_all_reduce.cu -lnccl -o guarded_all_reduce
 *
 * It runs on every GPU, or in loopback on one. REPLACE marks what you would change. */
#include <math.h>
#include <sluice/nccl.h>
#include <sluice/sluice.h>

#include "common.h"

/* ---- Kernel ---- */

/* In place, for any length. The plan picks the form, one-shot or two-shot, by size, and a block of
 * up to 1024 threads. A fault stays on the channel, where the host finds it with sl_check. */
__global__ void __launch_bounds__(1024)
    guarded_all_reduce(sl_channel channel, sl_router router, float *grads, sl_u64 count,
                       sl_form form) {
  sl_route_tiled(channel, router, grads, grads, count, SL_F32, form, SL_SENTINEL);
}

/* REPLACE with your size, limit and gradients: the check follows them. */
enum { COUNT = 3001 };
static const float LIMIT = 1000; /* a value is bad unless |x| <= LIMIT */

static float input(int rank, int ranks, int i) {
  if (rank == 0 && i == 7) return NAN;
  if (rank == ranks / 2 && i == COUNT / 2) return 2 * LIMIT;
  if (rank == ranks - 1 && i == COUNT - 1) return -INFINITY;
  return sinf((float)(rank * COUNT + i));
}

static bool is_good(float value) { return fabsf(value) <= LIMIT; }

/* The mean of the good values. The kit adds in rank order, so the host gets the same bits. */
static float expected(int ranks, int i) {
  float sum = 0, kept = 0;
  for (int r = 0; r < ranks; r++) {
    if (!is_good(input(r, ranks, i))) continue;
    sum += input(r, ranks, i);
    kept++;
  }
  return kept == 0 ? 0 : sum / kept;
}

int main(int argc, char **argv) {
  /* ---- Set-up ---- */
  world w = world_open(parse_ranks(argc, argv, "guarded_all_reduce"));
  static float host[COUNT];
  sl_workload work = {};
  work.ranks = w.ranks;
  work.sharers = w.sharers;
  work.max_bytes = sizeof host;
  work.kernel = (const void *)guarded_all_reduce;

  /* The kernels wait for each other, so allocate, copy and plan before the first launch. */
  static float *grads[SL_MAX_RANKS];
  static sl_router router[SL_MAX_RANKS];
  static sl_plan plan[SL_MAX_RANKS];
  static sl_u64 bad[SL_MAX_RANKS];
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    for (int i = 0; i < COUNT; i++) {
      host[i] = input(r, w.ranks, i);
      bad[r] += !is_good(host[i]);
    }
    grads[r] = (float *)device_array(&w, r, host, sizeof host);
    router[r] = sl_router_defaults(SL_F32); /* its policy drops each bad value alone */
    router[r].limit = LIMIT;
    router[r].mean = true;
    router[r].telemetry = (sl_telemetry *)device_array(&w, r, NULL, sizeof(sl_telemetry));
    CHECK_SLUICE(sl_make_plan(&work, sizeof host, &plan[r]));
  }

  /* With a process for each GPU, each calls sl_nccl_create instead. */
  static sl_owner owner[SL_MAX_RANKS];
  CHECK_SLUICE(w.loopback ? sl_loopback_create(w.ranks, &plan[0].config, owner)
                          : sl_nccl_create_all(w.comm, w.ranks, &plan[0].config, owner));

  /* ---- Launch ---- */
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    guarded_all_reduce<<<plan[r].blocks, plan[r].threads, plan[r].shared_bytes, w.stream[r]>>>(
        owner[r].channel, router[r], grads[r], COUNT, plan[r].form);
    CHECK_CUDA(cudaGetLastError());
  }
  world_wait(&w);

  /* ---- Check: every rank has the same means and the same telemetry ---- */
  int wrong = 0;
  sl_telemetry telemetry = {};
  for (int r = 0; r < w.ranks; r++) {
    CHECK_SLUICE(sl_check(&owner[r], NULL));
    copy(&w, r, host, grads[r], sizeof host);
    for (int i = 0; i < COUNT; i++) wrong += host[i] != expected(w.ranks, i);
    copy(&w, r, &telemetry, router[r].telemetry, sizeof telemetry);
    if (memcmp(telemetry.bad_per_rank, bad, sizeof bad) != 0)
      FAIL(1, "rank %d miscounts the bad values", r);
  }
  printf("%d ranks, %s: %llu of %llu values dropped; %d of %d means are wrong\n", w.ranks,
         link_name(&w, owner), telemetry.dropped, telemetry.values, wrong, w.ranks * COUNT);

  /* ---- Teardown ---- */
  for (int r = 0; r < w.ranks; r++) CHECK_SLUICE(sl_destroy(&owner[r]));
  world_close(&w);
  return wrong != 0;
}
