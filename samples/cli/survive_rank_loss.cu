/* samples/survive_rank_loss.cu on any number of ranks, in loopback where there are too few GPUs.
 * The launchers' rendezvous ends when a process goes, so this program refuses a launcher.
 *
 *   ./bazelw run //samples:survive_rank_loss -- --ranks 4 */
#include "samples/cli/lib/flags.h"
#include "samples/cli/lib/log_error.h"
#include "samples/cli/lib/process.h"
#include "samples/cli/lib/team.h"

#define SAMPLE_NO_MAIN
#include "samples/survive_rank_loss.cu"

static const char usage[] =
    "usage: survive_rank_loss [--ranks N]\n"
    "Sums over N ranks (2 to 128, default 8), stops one, goes on without it, and takes it back.\n"
    "Checks every result. With fewer than N GPUs, all ranks share one.\n";

/* The world takes over the team's streams and communicators. */
static world world_of(const team *t) {
  world w = {};
  w.ranks = t->ranks;
  w.loopback = t->kind == TEAM_LOOPBACK;
  w.sharers = t->sharers;
  for (int r = 0; r < t->ranks; r++) {
    w.device[r] = t->device[r];
    w.stream[r] = t->stream[r];
    w.comm[r] = t->comm[r];
  }
  return w;
}

int main(int argc, char **argv) {
  process_guard_output();
  flag ranks_flag = {"--ranks", true, NULL}, help = {"--help", false, NULL};
  flag *const known[] = {&ranks_flag, &help, NULL};
  size_t ranks = 8;
  if (!flags_parse(argc, argv, known)) return STATUS_BAD_INPUT;
  if (help.text != NULL) return fputs(usage, stdout) < 0 ? STATUS_FAILED : STATUS_DONE;
  if (!flag_integer(&ranks_flag, 2, SL_MAX_RANKS, &ranks)) return STATUS_BAD_INPUT;
  process_refuse_launcher("survive_rank_loss stops and restarts ranks inside one process");

  team t;
  sl_status status = team_create(&t, (int)ranks, TEAM_AUTO);
  if (status != SL_OK)
    FAIL(STATUS_FAILED, "%s%s", status == SL_UNSUPPORTED ? "cannot run here: " : "", t.error);
  world w = world_of(&t);
  set_up(&w);
  lose_and_regain(&w, w.ranks / 2);
  tear_down(&w);
  return STATUS_DONE;
}
