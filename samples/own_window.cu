/* Loads from a symmetric window that the program registers itself: each rank mixes its values with
 * those of its neighbours in a ring, and reads no other rank's. Accesses to a window neither wait
 * nor order, so a channel supplies the barriers, each with a deadline.
 *
 *   nvcc -arch=sm_90 -Iinclude samples/own_window.cu -lnccl -o own_window
 *
 * It runs on every GPU, or in loopback on one. REPLACE marks what you would change. */
#include <sluice/nccl.h>
#include <sluice/sluice.h>

#include "common.h"

/* ---- Kernel ---- */

enum { THREADS = 128 };

/* A barrier between the blocks that have this channel lane on each rank. Thread 0 holds the round.
 * Returns false after a fault, which the host finds with sl_check. */
SL_DEVICE bool barrier(sl_round *round) {
  __syncthreads();
  bool failed = false;
  if (threadIdx.x == 0) {
    sl_signal(round); /* releases the block's earlier accesses */
    failed = sl_wait(round) != SL_OK;
  }
  return !__syncthreads_or(failed);
}

/* REPLACE with your own loads, stores and adds: half of pack i, and a quarter of each neighbour's.
 */
SL_DEVICE sl_pack mix(sl_window window, sl_u64 i) {
  sl_mask all = sl_mask_if(true);
  sl_acc sum = sl_acc_zero();
  SL_UNROLL for (int step = -1; step <= 1; step++) {
    int peer = (window.rank + step + window.ranks) % window.ranks;
    sl_pack theirs = sl_peer_load(window, peer, i, SL_F32, all);
    sum = sl_mask_fma(sum, theirs, SL_F32, all, step == 0 ? 0.5f : 0.25f);
  }
  return sl_narrow(sum, SL_F32);
}

/* In place. A grid-stride loop over chunks of THREADS packs, each with a channel lane. */
__global__ void mix_with_neighbours(sl_channel channel, sl_window window, sl_pack *data,
                                    unsigned chunks) {
  for (unsigned chunk = blockIdx.x; chunk < chunks; chunk += gridDim.x) {
    sl_u64 i = (sl_u64)chunk * THREADS + threadIdx.x;
    sl_round round = {};
    if (threadIdx.x == 0) round = sl_begin(channel, chunk, SL_SENTINEL);

    sl_peer_store(window, window.rank, i, data[i], SL_F32, sl_mask_if(true));
    if (barrier(&round)) data[i] = mix(window, i);

    /* Every rank has read this chunk, so the next launch may overwrite it. */
    if (threadIdx.x == 0) sl_next(&round);
    barrier(&round);
    if (threadIdx.x == 0) sl_end(&round);
  }
}

enum { CHUNKS = 6, COUNT = CHUNKS * THREADS * 4, BYTES = COUNT * sizeof(float) };

/* Small integers, so that the results are exact. */
static float input(int rank, int i) { return (float)(rank * rank + i); }

/* REPLACE along with mix. */
static float expected(int rank, int ranks, int i) {
  float left = input((rank + ranks - 1) % ranks, i), right = input((rank + 1) % ranks, i);
  return 0.25f * left + 0.5f * input(rank, i) + 0.25f * right;
}

/* ---- Set-up: the window ---- */

static void *memory[SL_MAX_RANKS];
static ncclWindow_t handle[SL_MAX_RANKS];
static ncclDevComm device_comm[SL_MAX_RANKS];

static void register_window(const world *w, sl_window *window) {
  size_t page = NCCL_WIN_REQUIRED_ALIGNMENT, bytes = (BYTES + page - 1) / page * page;
  for (int r = 0; r < w->ranks; r++) {
    use_rank(w, r);
    CHECK_NCCL(ncclMemAlloc(&memory[r], bytes));
  }

  /* Both calls are collective, so one thread makes them in a group. */
  CHECK_NCCL(ncclGroupStart());
  for (int r = 0; r < w->ranks; r++) {
    use_rank(w, r);
    CHECK_NCCL(
        ncclCommWindowRegister(w->comm[r], memory[r], bytes, &handle[r], NCCL_WIN_COLL_SYMMETRIC));
  }
  CHECK_NCCL(ncclGroupEnd());

#ifdef NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER
  ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
#else
  ncclDevCommRequirements needs = {};
#endif
  CHECK_NCCL(ncclGroupStart());
  for (int r = 0; r < w->ranks; r++) {
    use_rank(w, r);
    CHECK_NCCL(ncclDevCommCreate(w->comm[r], &needs, &device_comm[r]));
  }
  CHECK_NCCL(ncclGroupEnd());

  for (int r = 0; r < w->ranks; r++) {
    use_rank(w, r);
    CHECK_SLUICE(sl_nccl_window(&device_comm[r], handle[r], 0, &window[r]));
  }
}

/* Any evenly spaced copies make a window. In loopback they are one allocation. */
static void make_loopback_window(world *w, sl_window *window) {
  char *base = (char *)device_array(w, 0, NULL, (size_t)w->ranks * BYTES);
  world_wait(w); /* until it is cleared, since other ranks' streams write to it */
  for (int r = 0; r < w->ranks; r++) {
    window[r].base = base;
    window[r].stride = BYTES;
    window[r].rank = r;
    window[r].ranks = w->ranks;
  }
}

int main(int argc, char **argv) {
  /* ---- Set-up ---- */
  world w = world_open(parse_ranks(argc, argv, "own_window"));
  sl_config config = {};
  config.lanes = CHUNKS;
  static sl_owner owner[SL_MAX_RANKS];
  static sl_window window[SL_MAX_RANKS];
  if (w.loopback) {
    CHECK_SLUICE(sl_loopback_create(w.ranks, &config, owner));
    make_loopback_window(&w, window);
  } else {
    /* With a process for each GPU, each calls sl_nccl_create instead. */
    CHECK_SLUICE(sl_nccl_create_all(w.comm, w.ranks, &config, owner));
    register_window(&w, window);
  }

  /* The kernels wait for each other, so allocate, copy and load before the first launch. */
  static float host[COUNT];
  static sl_pack *data[SL_MAX_RANKS];
  static unsigned blocks[SL_MAX_RANKS];
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    for (int i = 0; i < COUNT; i++) host[i] = input(r, i);
    data[r] = (sl_pack *)device_array(&w, r, host, BYTES);
    CHECK_SLUICE(sl_grid((const void *)mix_with_neighbours, THREADS, 0, BYTES / sizeof(sl_pack),
                         w.sharers, &blocks[r]));
  }

  /* ---- Launch ---- */
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    mix_with_neighbours<<<blocks[r], THREADS, 0, w.stream[r]>>>(owner[r].channel, window[r],
                                                                data[r], CHUNKS);
    CHECK_CUDA(cudaGetLastError());
  }
  world_wait(&w);

  /* ---- Check ---- */
  int wrong = 0;
  for (int r = 0; r < w.ranks; r++) {
    CHECK_SLUICE(sl_check(&owner[r], NULL));
    copy(&w, r, host, data[r], BYTES);
    for (int i = 0; i < COUNT; i++) wrong += host[i] != expected(r, w.ranks, i);
  }
  printf("%d ranks, %s: %d of %d values are wrong\n", w.ranks, link_name(&w, owner), wrong,
         w.ranks * COUNT);

  /* ---- Teardown: windows go before device communicators, as NCCL 2.28 needs ---- */
  for (int r = 0; r < w.ranks; r++) {
    use_rank(&w, r);
    if (!w.loopback) CHECK_NCCL(ncclCommWindowDeregister(w.comm[r], handle[r]));
    CHECK_SLUICE(sl_destroy(&owner[r]));
    if (!w.loopback) CHECK_NCCL(ncclDevCommDestroy(w.comm[r], &device_comm[r]));
    if (!w.loopback) CHECK_NCCL(ncclMemFree(memory[r]));
  }
  world_close(&w);
  return wrong != 0;
}
