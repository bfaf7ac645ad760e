/* Ranks that lose one of their number, go on without it, and take it back.
 *
 * Each rank captures its all-reduce in a CUDA graph once. The live ranks are in device memory, so
 * the same graphs serve before, during and after the loss. One thread drives every rank here; with
 * a process per rank, the places marked "meet" need a rendezvous that does not use the channel.
 * The samples' own ends when a process goes, so this sample refuses a launcher. */
#include <sluice/sluice.h>
#include <stdio.h>

#include "samples/cli/lib/flags.h"
#include "samples/cli/lib/harness.h"
#include "samples/cli/lib/log_error.h"

/* Each thread sums one 16-byte pack over the ranks that are live. */
__global__ void sum_live_ranks(sl_channel channel, const sl_pack *in, sl_pack *out) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  sl_round round = sl_begin(channel, i, SL_SENTINEL);
  sl_broadcast(&round, in[i]);
  out[i] = sl_narrow(sl_receive_sum(&round, sl_live(&round), SL_F32, NULL), SL_F32);
  sl_end(&round); /* after a fault the sum is partial, and sl_check says so */
}

enum { PACKS = 64, COUNT = PACKS * 4, TIMEOUT_MS = 2000 };

static const char usage[] =
    "usage: survive_rank_loss [--ranks N]\n"
    "Sums over N ranks (2 to 128, default 8), stops one, goes on without it, and takes it back.\n"
    "Checks every result. With fewer than N GPUs, all ranks share one.\n";

typedef struct {
  rig rig;
  int ranks, step;
  sl_pack *in[SL_MAX_RANKS], *out[SL_MAX_RANKS];
} job;

/* Small integers, so that sums are exact, which differ between ranks and between steps. */
static float input(int step, int rank, int i) { return (float)(step * (rank + 1) + i); }

/* Allocates the rank's arrays, and captures its kernel. */
static void capture(job *j, int rank) {
  rig *r = &j->rig;
  if (!rig_use(r, rank)) return;
  j->in[rank] = (sl_pack *)rig_upload(r, rank, NULL, PACKS * sizeof(sl_pack));
  j->out[rank] = (sl_pack *)rig_upload(r, rank, NULL, PACKS * sizeof(sl_pack));
  unsigned blocks = rig_grid(r, (const void *)sum_live_ranks, PACKS, PACKS);
  if (!rig_begin_capture(r, rank)) return;
  sum_live_ranks<<<blocks, PACKS, 0, r->team.stream[rank]>>>(r->owner[rank].channel, j->in[rank],
                                                             j->out[rank]);
  rig_end_capture(r, rank);
}

/* Replays the graphs of the running ranks on new input, and waits for them. */
static bool replay(job *j, sl_ranks running) {
  j->step++;
  for (int r = 0; r < j->ranks; r++) {
    if (!sl_ranks_has(running, r)) continue;
    float values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = input(j->step, r, i);
    rig_write(&j->rig, r, j->in[r], values, sizeof values);
  }
  return rig_replay(&j->rig, running) && rig_wait(&j->rig);
}

/* Runs a step, which must give each live rank the sum over the live ranks. */
static bool sum_and_check(job *j, sl_ranks live) {
  if (!replay(j, live)) return false;
  float expected[COUNT] = {0}, sums[COUNT];
  int members = 0;
  for (int r = 0; r < j->ranks; r++) {
    if (!sl_ranks_has(live, r)) continue;
    for (int i = 0; i < COUNT; i++) expected[i] += input(j->step, r, i);
    members++;
  }
  for (int r = 0; r < j->ranks; r++) {
    if (!sl_ranks_has(live, r)) continue;
    if (!rig_sluice(&j->rig, sl_check(&j->rig.owner[r], NULL)) ||
        !rig_download(&j->rig, r, sums, j->out[r], sizeof sums)) {
      return false;
    }
    for (int i = 0; i < COUNT; i++) {
      if (sums[i] != expected[i]) return log_error("a sum is wrong");
    }
  }
  printf("step %d: %d of %d ranks sum to %g\n", j->step, members, j->ranks, expected[0]);
  return true;
}

/* Takes the ranks that any record names out of live. Meet: the survivors exchange their records.
 * A rank that dies in mid-send can leave survivors blaming each other as well. A real job therefore
 * keeps every rank that comes to the meeting, and confirms that the others have stopped. */
static bool drop_blamed(const job *j, sl_ranks survivors, sl_ranks *live) {
  for (int r = 0; r < j->ranks; r++) {
    if (!sl_ranks_has(survivors, r)) continue;
    sl_fault fault;
    if (sl_check(&j->rig.owner[r], &fault) != SL_TIMEOUT) {
      return log_error("a survivor did not time out");
    }
    printf("step %d: %s\n", j->step, sl_last_error());
    for (int peer = 0; peer < j->ranks; peer++) {
      if (sl_ranks_has(fault.missing, peer)) *live = sl_ranks_without(*live, peer);
    }
  }
  return true;
}

/* Meet before, with every kernel finished, and meet after, before any rank launches again. */
static bool reset(job *j, sl_ranks live) {
  for (int r = 0; r < j->ranks; r++) {
    if (sl_ranks_has(live, r)) rig_sluice(&j->rig, sl_reset(&j->rig.owner[r], live));
  }
  return j->rig.ok;
}

static bool lose_and_regain(job *j, int lost) {
  sl_ranks everyone = sl_ranks_first(j->ranks);
  if (!sum_and_check(j, everyone)) return false;

  printf("rank %d stops\n", lost);
  sl_ranks survivors = sl_ranks_without(everyone, lost), live = everyone;
  if (!replay(j, survivors) || !drop_blamed(j, survivors, &live)) return false;
  for (int r = 0; r < j->ranks; r++) {
    if (sl_ranks_has(live, r) == (r != lost)) continue;
    return log_error("the records do not name just the lost rank");
  }

  printf("rank %d is dropped\n", lost);
  if (!reset(j, live) || !sum_and_check(j, live)) return false;

  printf("rank %d is taken back\n", lost);
  return reset(j, everyone) && sum_and_check(j, everyone);
}

int main(int argc, char **argv) {
  flag ranks_flag = {"--ranks", true, NULL}, help = {"--help", false, NULL};
  flag *const known[] = {&ranks_flag, &help, NULL};
  size_t ranks = 8;
  if (!flags_parse(argc, argv, known)) return STATUS_BAD_INPUT;
  if (help.text != NULL) return fputs(usage, stdout) < 0 ? STATUS_FAILED : STATUS_DONE;
  if (!flag_integer(&ranks_flag, 2, SL_MAX_RANKS, &ranks)) return STATUS_BAD_INPUT;
  process_start_alone("survive_rank_loss stops and restarts ranks inside one process");

  static job j;
  sl_workload work = {};
  work.ranks = j.ranks = (int)ranks;
  work.max_bytes = PACKS * sizeof(sl_pack);
  work.form = SL_FORM_ROUNDS;
  work.config.timeout_ms = TIMEOUT_MS;
  rig_open_planned(&j.rig, work);
  for (int r = 0; r < j.ranks; r++) capture(&j, r);
  bool ok = lose_and_regain(&j, j.ranks / 2);
  rig_close(&j.rig);
  return ok ? STATUS_DONE : STATUS_FAILED;
}
