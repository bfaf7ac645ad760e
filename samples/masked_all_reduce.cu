/* A one-shot all-reduce that leaves NaN and infinities out of the sum.
 *
 *   nvcc -arch=sm_90 -Iinclude samples/masked_all_reduce.cu -lnccl -o masked_all_reduce
 *
 * It runs on every GPU, or in loopback on one. REPLACE marks what you would change. */
#include <math.h>
#include <sluice/nccl.h>
#include <sluice/sluice.h>

#include "common.h"

/* ---- Kernel ---- */

/* Each thread sums one 16-byte pack over all ranks, in place, on a channel lane of its own.
 * REPLACE sl_finite with your own mask, and the load and the store with your own work. */
__global__ void masked_all_reduce(sl_channel channel, sl_pack *data) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  sl_pack mine = data[i];
  sl_round round = sl_begin(channel, i, SL_SENTINEL);
  sl_broadcast(&round, sl_select(mine, sl_pack_zero(), SL_F32, sl_finite(mine, SL_F32)));
  sl_acc sum = sl_receive_sum(&round, sl_ranks_first(round.ranks), SL_F32, NULL);
  data[i] = sl_narrow(sum, SL_F32);
  sl_end(&round); /* the host sees any fault with sl_check */
}

enum { COUNT = 1024, POISONED = 5 };

/* REPLACE with your data: the check follows it. This has one NaN, on the last rank. */
static float input(int rank, int ranks, int i) {
  return rank == ranks - 1 && i == POISONED ? NAN : (float)(rank + i);
}

/* The kit adds in rank order, so the host gets the same bits. */
static float expected(int ranks, int i) {
  float sum = 0;
  for (int r = 0; r < ranks; r++) sum += isfinite(input(r, ranks, i)) ? input(r, ranks, i) : 0;
  return sum;
}

int main(int argc, char **argv) {
  /* ---- Set-up ---- */
  world w = world_open(parse_ranks(argc, argv, "masked_all_reduce"));
  static float host[COUNT];
  sl_workload work = {};
  work.ranks = w.ranks;
  work.sharers = w.sharers;
  work.max_bytes = sizeof host;
  work.form = SL_FORM_ROUNDS;
  work.kernel = (const void *)masked_all_reduce;

  /* The kernels wait for each other, so allocate, copy and plan before the first launch. */
  static sl_pack *data[SL_MAX_RANKS];
  static sl_plan plan[SL_MAX_RANKS];
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    for (int i = 0; i < COUNT; i++) host[i] = input(r, w.ranks, i);
    data[r] = (sl_pack *)device_array(&w, r, host, sizeof host);
    CHECK_SLUICE(sl_make_plan(&work, sizeof host, &plan[r]));
    if ((size_t)plan[r].blocks * plan[r].threads * sizeof(sl_pack) != sizeof host)
      FAIL(1, "COUNT must fill whole resident blocks; collectives.cu takes any length");
  }

  /* With a process for each GPU, each calls sl_nccl_create instead. */
  static sl_owner owner[SL_MAX_RANKS];
  CHECK_SLUICE(w.loopback ? sl_loopback_create(w.ranks, &plan[0].config, owner)
                          : sl_nccl_create_all(w.comm, w.ranks, &plan[0].config, owner));

  /* ---- Launch ---- */
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    masked_all_reduce<<<plan[r].blocks, plan[r].threads, 0, w.stream[r]>>>(owner[r].channel,
                                                                           data[r]);
    CHECK_CUDA(cudaGetLastError());
  }
  world_wait(&w);

  /* ---- Check ---- */
  int wrong = 0;
  for (int r = 0; r < w.ranks; r++) {
    CHECK_SLUICE(sl_check(&owner[r], NULL));
    copy(&w, r, host, data[r], sizeof host);
    for (int i = 0; i < COUNT; i++) wrong += host[i] != expected(w.ranks, i);
  }
  printf("%d rank%s, %s: element %d sums to %g without rank %d's NaN; %d of %d sums are wrong\n",
         w.ranks, w.ranks == 1 ? "" : "s", link_name(&w, owner), POISONED, host[POISONED],
         w.ranks - 1, wrong, w.ranks * COUNT);

  /* ---- Teardown ---- */
  for (int r = 0; r < w.ranks; r++) CHECK_SLUICE(sl_destroy(&owner[r]));
  world_close(&w);
  return wrong != 0;
}
