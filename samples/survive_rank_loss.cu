/* Ranks that lose one of their number, go on without it, and take it back.
 *
 * Each rank captures its all-reduce in a CUDA graph once. The live ranks are in device memory, so
 * the same graphs serve before, during and after the loss. One thread drives every rank here. With
 * a process for each, the places marked "Rendezvous" need one that does not use the channel.
 *
 *   nvcc -arch=sm_90 -Iinclude samples/survive_rank_loss.cu -lnccl -o survive_rank_loss
 *
 * It runs on every GPU, or in loopback on one. REPLACE marks what you would change. */
#include <sluice/nccl.h>
#include <sluice/sluice.h>

#include "common.h"

/* ---- Kernel ---- */

/* REPLACE with any kernel on the channel: recovery is the same.
 * Each thread sums one 16-byte pack over the ranks that are live. */
__global__ void sum_live_ranks(sl_channel channel, const sl_pack *in, sl_pack *out) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  sl_round round = sl_begin(channel, i, SL_SENTINEL);
  sl_broadcast(&round, in[i]);
  out[i] = sl_narrow(sl_receive_sum(&round, sl_live(&round), SL_F32, NULL), SL_F32);
  sl_end(&round); /* after a fault the sum is partial, and sl_check says so */
}

enum { PACKS = 64, COUNT = PACKS * 4, TIMEOUT_MS = 2000 };

static sl_owner owner[SL_MAX_RANKS];
static sl_pack *in[SL_MAX_RANKS], *out[SL_MAX_RANKS];
static cudaGraphExec_t graph[SL_MAX_RANKS];

/* ---- Set-up ---- */

static void set_up(world *w) {
  sl_workload work = {};
  work.ranks = w->ranks;
  work.max_bytes = PACKS * sizeof(sl_pack);
  work.form = SL_FORM_ROUNDS;
  work.config.timeout_ms = TIMEOUT_MS; /* how long a loss goes unnoticed */
  sl_plan plan;
  CHECK_SLUICE(sl_make_plan(&work, work.max_bytes, &plan));
  CHECK_SLUICE(w->loopback ? sl_loopback_create(w->ranks, &plan.config, owner)
                           : sl_nccl_create_all(w->comm, w->ranks, &plan.config, owner));

  for (int r = 0; r < w->ranks; r++) {
    use_rank(w, r);
    in[r] = (sl_pack *)device_array(w, r, NULL, work.max_bytes);
    out[r] = (sl_pack *)device_array(w, r, NULL, work.max_bytes);
    load_kernel((const void *)sum_live_ranks);

    cudaGraph_t captured = NULL;
    CHECK_CUDA(cudaStreamBeginCapture(w->stream[r], cudaStreamCaptureModeThreadLocal));
    sum_live_ranks<<<1, PACKS, 0, w->stream[r]>>>(owner[r].channel, in[r], out[r]);
    CHECK_CUDA(cudaGetLastError());
    CHECK_CUDA(cudaStreamEndCapture(w->stream[r], &captured));
    CHECK_CUDA(cudaGraphInstantiate(&graph[r], captured, 0));
    CHECK_CUDA(cudaGraphUpload(graph[r], w->stream[r])); /* not later, behind a waiting kernel */
    CHECK_CUDA(cudaGraphDestroy(captured));
  }
}

/* ---- Launch ---- */

/* Small integers, so that sums are exact, which differ between ranks and between steps. */
static float input(int step, int rank, int i) { return (float)(step * (rank + 1) + i); }

/* Replays the graphs of the running ranks on new input, and waits for them. */
static void launch(const world *w, int step, sl_ranks running) {
  for (int r = 0; r < w->ranks; r++) {
    float values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = input(step, r, i);
    copy(w, r, in[r], values, sizeof values);
  }
  for (int r = 0; r < w->ranks; r++) {
    use_rank(w, r);
    if (sl_ranks_has(running, r)) CHECK_CUDA(cudaGraphLaunch(graph[r], w->stream[r]));
  }
  world_wait(w);
}

/* ---- Check ---- */

/* Each live rank must have the sum over the live ranks. */
static void check(const world *w, int step, sl_ranks live) {
  float expected[COUNT] = {0}, sums[COUNT];
  int members = 0;
  for (int r = 0; r < w->ranks; r++) {
    if (!sl_ranks_has(live, r)) continue;
    for (int i = 0; i < COUNT; i++) expected[i] += input(step, r, i);
    members++;
  }
  for (int r = 0; r < w->ranks; r++) {
    if (!sl_ranks_has(live, r)) continue;
    CHECK_SLUICE(sl_check(&owner[r], NULL));
    copy(w, r, sums, out[r], sizeof sums);
    for (int i = 0; i < COUNT; i++) {
      if (sums[i] != expected[i]) FAIL(1, "a sum is wrong");
    }
  }
  printf("step %d: %d of %d ranks sum to %g\n", step, members, w->ranks, expected[0]);
}

/* ---- Recovery ---- */

/* The ranks that no survivor records as missing. Rendezvous: the survivors exchange their records.
 * A rank that dies in mid-send can make survivors time out on each other as well. A real job
 * therefore keeps every rank that reaches the rendezvous, and confirms that the others stopped. */
static sl_ranks find_live(const world *w, int step, sl_ranks survivors) {
  sl_ranks live = sl_ranks_first(w->ranks);
  for (int r = 0; r < w->ranks; r++) {
    if (!sl_ranks_has(survivors, r)) continue;
    sl_fault fault;
    if (sl_check(&owner[r], &fault) != SL_TIMEOUT) FAIL(1, "a survivor did not time out");
    printf("step %d: %s\n", step, sl_last_error());
    for (int peer = 0; peer < w->ranks; peer++) {
      if (sl_ranks_has(fault.missing, peer)) live = sl_ranks_without(live, peer);
    }
  }
  return live;
}

/* Rendezvous before, with every kernel finished, and after, before any rank launches again. */
static void reset(const world *w, sl_ranks live) {
  for (int r = 0; r < w->ranks; r++) {
    if (sl_ranks_has(live, r)) CHECK_SLUICE(sl_reset(&owner[r], live));
  }
}

static void lose_and_regain(const world *w, int lost) {
  sl_ranks everyone = sl_ranks_first(w->ranks), survivors = sl_ranks_without(everyone, lost);
  launch(w, 1, everyone);
  check(w, 1, everyone);

  printf("rank %d stops\n", lost);
  launch(w, 2, survivors);
  sl_ranks live = find_live(w, 2, survivors);
  if (memcmp(&live, &survivors, sizeof live) != 0)
    FAIL(1, "the records do not name just the lost rank");

  printf("rank %d is dropped\n", lost);
  reset(w, live);
  launch(w, 3, live);
  check(w, 3, live);

  printf("rank %d is taken back\n", lost);
  reset(w, everyone);
  launch(w, 4, everyone);
  check(w, 4, everyone);
}

/* ---- Teardown ---- */

static void tear_down(world *w) {
  for (int r = 0; r < w->ranks; r++) {
    use_rank(w, r);
    CHECK_CUDA(cudaGraphExecDestroy(graph[r]));
    CHECK_SLUICE(sl_destroy(&owner[r]));
  }
  world_close(w);
}

#ifndef SAMPLE_NO_MAIN /* cli/survive_rank_loss.cu brings its own */
int main(int argc, char **argv) {
  int ranks = parse_ranks(argc, argv, "survive_rank_loss");
  if (ranks == 1) FAIL(2, "--ranks: it takes 2 ranks to lose one");
  world w = world_open(ranks);
  set_up(&w);
  lose_and_regain(&w, w.ranks / 2);
  tear_down(&w);
  return 0;
}
#endif
