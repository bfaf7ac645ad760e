/* The other collectives, one after another on one channel. Each is a single call. The first
 * and the third run on tiles, and the others in rounds.
 *
 *   ./bazelw run //samples:collectives -- --ranks 4 */
#include <sluice/host.h>
#include <sluice/sluice.h>
#include <stdio.h>

#include "samples/cli/lib/flags.h"
#include "samples/cli/lib/harness.h"
#include "samples/cli/lib/log_error.h"

#define COUNT 37 /* elements in a chunk; in and out have a chunk for each rank */
#define ROOT 0

typedef struct {
  sl_channel channel;
  const float *in;
  float *out;
} work;

__global__ void reduce_scatter(work w) {
  sl_reduce_scatter_tiled(w.channel, sl_keep_all(), w.in, w.out, COUNT, SL_F32, SL_MAX,
                          SL_SENTINEL);
}

__global__ void reduce(work w) {
  sl_reduce(w.channel, sl_keep_all(), w.in, w.out, ROOT, COUNT, SL_F32, SL_MIN, SL_ONE_SHOT,
            SL_SENTINEL);
}

__global__ void all_gather(work w) {
  sl_all_gather_tiled(w.channel, sl_keep_all(), w.in, w.out, COUNT, SL_F32, SL_SENTINEL);
}

__global__ void broadcast(work w) {
  sl_broadcast_from(w.channel, sl_keep_all(), w.in, w.out, ROOT, COUNT, SL_F32, SL_TWO_SHOT,
                    SL_SENTINEL);
}

/* In halves, as sl_all_to_all would do in one call. */
__global__ void all_to_all(work w) {
  sl_all_to_all_send(w.channel, sl_keep_all(), w.in, COUNT, SL_F32, SL_SENTINEL);
  /* Work that does not need the result goes here. */
  sl_all_to_all_receive(w.channel, w.out, COUNT, SL_F32, SL_SENTINEL);
}

/* A pipeline: each rank passes its first chunk to the next. */
__global__ void send_receive(work w) {
  int rank = w.channel.rank;
  int to = rank + 1 < w.channel.ranks ? rank + 1 : SL_NOBODY,
      from = rank > 0 ? rank - 1 : SL_NOBODY;
  sl_send_receive(w.channel, sl_keep_all(), w.in, to, w.out, from, COUNT, SL_F32, SL_SENTINEL);
}

/* ---- Running and checking them ---- */

typedef struct {
  const char *name;
  void (*kernel)(work);
  sl_form form;
} step;

static const step steps[] = {{"reduce-scatter", reduce_scatter, SL_FORM_SCATTER},
                             {"reduce", reduce, SL_FORM_ROUNDS},
                             {"all-gather", all_gather, SL_FORM_GATHER},
                             {"broadcast", broadcast, SL_FORM_ROUNDS},
                             {"all-to-all", all_to_all, SL_FORM_ROUNDS},
                             {"send/receive", send_receive, SL_FORM_ROUNDS}};

enum { STEPS = sizeof steps / sizeof steps[0] };

static float input(int rank, int chunk, int i) {
  return (float)((rank * SL_MAX_RANKS + chunk) * COUNT + i + 1);
}

/* Outputs start as 0, and inputs grow with the rank. */
static float expected(void (*kernel)(work), int ranks, int rank, int chunk, int i) {
  if (kernel == all_gather) return input(chunk, 0, i);
  if (kernel == all_to_all) return input(chunk, rank, i);
  if (chunk > 0) return 0;
  if (kernel == reduce_scatter) return input(ranks - 1, rank, i);
  if (kernel == reduce) return rank == ROOT ? input(0, 0, i) : 0;
  if (kernel == broadcast) return input(ROOT, 0, i);
  return rank > 0 ? input(rank - 1, 0, i) : 0;
}

static bool run(rig *r, sl_workload load, step s) {
  int ranks = load.ranks;
  load.form = s.form;
  load.kernel = (const void *)s.kernel;
  float host[SL_MAX_RANKS * COUNT];
  size_t bytes = (size_t)ranks * COUNT * sizeof(float);
  work each[SL_MAX_RANKS];
  for (int rank = 0; rank < ranks; rank++) {
    for (int i = 0; i < ranks * COUNT; i++) host[i] = input(rank, i / COUNT, i % COUNT);
    each[rank].channel = r->owner[rank].channel;
    each[rank].in = (float *)rig_upload(r, rank, host, bytes);
    each[rank].out = (float *)rig_upload(r, rank, NULL, bytes);
  }
  if (!rig_launch_planned(r, load, load.max_bytes, each, sizeof(work)) || !rig_finish(r))
    return false;

  for (int rank = 0; rank < ranks; rank++) {
    if (!rig_download(r, rank, host, each[rank].out, bytes)) return false;
    for (int i = 0; i < ranks * COUNT; i++) {
      float want = expected(s.kernel, ranks, rank, i / COUNT, i % COUNT);
      if (host[i] != want)
        return log_error("%s: element %d of rank %d is %g, not %g", s.name, i, rank, host[i], want);
    }
  }
  printf("%-15s right on %d rank%s\n", s.name, ranks, ranks == 1 ? "" : "s");
  return true;
}

int main(int argc, char **argv) {
  process_start(argc, argv);
  flag ranks_flag = {"--ranks", true, NULL}, help = {"--help", false, NULL};
  flag *const known[] = {&ranks_flag, &help, NULL};
  size_t ranks = process_ranks(8);
  if (!flags_parse(argc, argv, known) || !flag_integer(&ranks_flag, 1, SL_MAX_RANKS, &ranks) ||
      !process_fits(ranks, "--ranks"))
    return STATUS_BAD_INPUT;
  if (help.text != NULL) {
    puts(
        "usage: collectives [--ranks N]\nRuns and checks each collective on 1 to 128 ranks "
        "(default 8).");
    return STATUS_DONE;
  }

  /* One channel serves them all, so each plan starts from the configuration of the one before. */
  sl_workload load = {};
  load.ranks = (int)ranks;
  load.max_bytes = COUNT * sizeof(float);
  rig r;
  rig_start(&r, load.ranks, process_meeting());
  for (int s = 0; s < STEPS; s++) {
    load.form = steps[s].form;
    load.config = rig_plan(&r, load, load.max_bytes).config;
  }
  bool ok = r.ok && rig_channel(&r, &load.config);
  for (int s = 0; s < STEPS && ok; s++) ok = run(&r, load, steps[s]);
  rig_close(&r);
  return ok ? STATUS_DONE : STATUS_FAILED;
}
