/* The kernels of samples/collectives.cu on any number of ranks, also under a launcher.
 *
 *   ./bazelw run //samples:collectives -- --ranks 4 */
#include <stdio.h>

#include "samples/cli/lib/flags.h"
#include "samples/cli/lib/harness.h"
#include "samples/cli/lib/log_error.h"

#define SAMPLE_NO_MAIN
#include "samples/collectives.cu"

enum { FIRST_STEP = 1 }; /* all-reduce has a program of its own */

static bool run(harness *h, sl_workload load, step s) {
  int ranks = load.ranks;
  load.form = s.form;
  load.kernel = (const void *)s.kernel;
  float host[SL_MAX_RANKS * COUNT];
  size_t bytes = (size_t)ranks * COUNT * sizeof(float);
  float *in[SL_MAX_RANKS], *out[SL_MAX_RANKS];
  static sl_plan plan[SL_MAX_RANKS];
  for (int rank = 0; rank < ranks; rank++) {
    for (int i = 0; i < ranks * COUNT; i++) host[i] = input(rank, i / COUNT, i % COUNT);
    in[rank] = (float *)harness_upload(h, rank, host, bytes);
    out[rank] = (float *)harness_upload(h, rank, NULL, bytes);
    if (harness_use(h, rank)) plan[rank] = harness_plan(h, load, load.max_bytes);
  }
  harness_ready(h);
  for (int rank = 0; rank < ranks; rank++) {
    if (!harness_use(h, rank)) continue;
    sl_plan p = plan[rank];
    s.kernel<<<p.blocks, p.threads, p.shared_bytes, h->team.stream[rank]>>>(
        h->owner[rank].channel, in[rank], out[rank], COUNT);
    harness_cuda(h, cudaGetLastError(), "launch a kernel");
  }
  if (!harness_finish(h)) return false;

  for (int rank = 0; rank < ranks; rank++) {
    if (!harness_download(h, rank, host, out[rank], bytes)) return false;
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
  harness h;
  harness_start(&h, load.ranks, process_rendezvous());
  for (int s = FIRST_STEP; s < STEPS; s++) {
    load.form = steps[s].form;
    load.config = harness_plan(&h, load, load.max_bytes).config;
  }
  bool ok = h.ok && harness_channel(&h, &load.config);
  for (int s = FIRST_STEP; s < STEPS && ok; s++) ok = run(&h, load, steps[s]);
  harness_close(&h);
  return ok ? STATUS_DONE : STATUS_FAILED;
}
