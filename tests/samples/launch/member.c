/* A process of a job that needs no GPU. Rank 0 shares an id of NCCL's size, and then each rank a
 * block. Each saves what it got in DIRECTORY/RANK. The variable ACT makes one misbehave.
 *
 *   member DIRECTORY
 *   member --where       prints what the environment says, and connects to nobody */
#include <inttypes.h>
#include <nccl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include "samples/cli/lib/process.h"

enum { BLOCK_BYTES = 5 << 20 }; /* more than a socket's buffers hold */

static bool acts(const char *how) {
  const char *act = getenv("ACT");
  return act != NULL && strcmp(act, how) == 0;
}

/* poll refuses more entries than a process may have files. */
static void limit_files(rlim_t files) {
  (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){files, files});
}

static int where(int argc, char **argv) {
  placement p;
  if (!launcher_read(argc, argv, &p)) return STATUS_BAD_INPUT;
  printf("%s %d/%d gpu %d\n%s %d\n%" PRIx64 "\n", p.launcher != NULL ? p.launcher : "none", p.rank,
         p.ranks, p.local_rank, p.host, p.port, p.job);
  return STATUS_DONE;
}

static bool share_blocks(rendezvous *m, const ncclUniqueId *id) {
  static char block[BLOCK_BYTES];
  size_t bytes = acts("short") ? 1 : m->place.ranks > 4 ? sizeof *id : sizeof block;
  for (int from = 0; from < m->place.ranks; from++) {
    for (size_t i = 0; i < bytes; i++) {
      block[i] = (char)(from == m->place.rank ? id->internal[i % 127] + from : 0);
    }
    if (!rendezvous_share(m, "share a block", true, from, block, bytes)) return false;
    for (size_t i = 0; i < bytes; i++) {
      if (block[i] != (char)(id->internal[i % 127] + from)) return log_error("a block is wrong");
    }
  }
  return true;
}

static bool save(const char *directory, const placement *p, const ncclUniqueId *id) {
  char path[4096];
  (void)snprintf(path, sizeof path, "%s/%d", directory, p->rank);
  FILE *file = fopen(path, "wx");
  if (file == NULL) return log_error("cannot make %s", path);
  (void)fprintf(file, "%s %d/%d gpu %d\n", p->launcher, p->rank, p->ranks, p->local_rank);
  for (size_t i = 0; i < sizeof *id; i++) (void)fprintf(file, "%02x", id->internal[i] & 255);
  return fclose(file) == 0;
}

int main(int argc, char **argv) {
  if (argc < 2) return STATUS_BAD_INPUT;
  if (strcmp(argv[1], "--where") == 0) return where(argc, argv);
  if (acts("no poll at the start")) limit_files(64);
  process_start(argc, argv);
  rendezvous *m = process_rendezvous();
  if (m == NULL || acts("refuse")) return STATUS_BAD_INPUT;
  if (acts("die")) (void)raise(SIGKILL);
  if (acts("stall")) (void)getchar();
  if (acts("no poll in a round")) limit_files(0);
  if (acts("no poll in the watch")) {
    (void)close(STDOUT_FILENO); /* for the watcher's own file */
    limit_files(2);
  }
  if (acts("stuck") || acts("no poll in the watch")) {
    rendezvous_watch(m, "connect");
    (void)getchar();
    rendezvous_unwatch(m);
  }

  ncclUniqueId id = {{0}};
  bool ok = !acts("fail") && (!process_leads() || getrandom(&id, sizeof id, 0) == sizeof id);
  if (!rendezvous_share(m, "share the id", ok, 0, &id, sizeof id) || !share_blocks(m, &id) ||
      !save(argv[1], &m->place, &id)) {
    return STATUS_FAILED;
  }
  printf("report of rank %d\n", m->place.rank);
  if (acts("fail last")) exit(STATUS_FAILED);
  return STATUS_DONE;
}
