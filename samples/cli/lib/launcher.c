#include "samples/cli/lib/launcher.h"

#include <sluice/types.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "samples/cli/lib/flags.h"
#include "samples/cli/lib/log_error.h"

enum { DEFAULT_PORT = 29617, LAST_PORT = 65535, DEFAULT_TIMEOUT_S = 120, DAY_S = 86400 };

/* The variables that one launcher sets. */
typedef struct {
  const char *name, *rank, *ranks, *local_rank;
  const char *local_ranks; /* or null for Slurm, which counts machines */
  const char *job[2];
} dialect;

/* Innermost first: torchrun runs inside either of the others, and mpirun inside Slurm. */
static const dialect dialects[] = {
    {"torchrun",
     "RANK",
     "WORLD_SIZE",
     "LOCAL_RANK",
     "LOCAL_WORLD_SIZE",
     {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    {"mpirun",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {"mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", {NULL, NULL}},
    {"srun",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_LOCALID",
     NULL,
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

/* Null if it is unset or empty. */
static const char *variable(const char *name) {
  const char *text = name == NULL ? NULL : getenv(name);
  return text != NULL && text[0] != '\0' ? text : NULL;
}

/* Leaves the value alone if there is no text. */
static bool parse(const char *name, const char *text, int least, int most, int *value) {
  flag f = {name, true, text};
  size_t read = (size_t)*value;
  bool ok = flag_integer(&f, (size_t)least, (size_t)most, &read);
  *value = (int)read;
  return ok;
}

static bool number(const char *name, int least, int most, int *value) {
  return parse(name, variable(name), least, most, value);
}

/* FNV-1a, over the text and its end. */
static uint64_t digest(uint64_t sum, const char *text) {
  do sum = (sum ^ (unsigned char)*text) * 0x100000001B3ULL;
  while (*text++ != '\0');
  return sum;
}

/* ---- Which launcher ---- */

/* The shells of salloc and `srun --pty` are steps too, but what they run is started only once. */
static bool in_slurm_shell(void) {
  const char *step = variable("SLURM_STEP_ID");
  return step == NULL || strtoull(step, NULL, 10) >= 0xFFFFFFF0 || variable("SLURM_PTY_PORT");
}

static const dialect *find_dialect(void) {
  for (const dialect *d = dialects; d < dialects + sizeof dialects / sizeof *d; d++) {
    if (!variable(d->rank) || !variable(d->ranks) || !variable(d->local_rank)) continue;
    if (d->local_ranks != NULL || !in_slurm_shell()) return d;
  }
  return NULL;
}

/* Any other launcher would leave each process running the whole job. */
static bool no_unknown_launcher(void) {
  const char *ranks = variable("PMI_SIZE");
  if (ranks == NULL || strcmp(ranks, "1") == 0 || variable("SLURM_PTY_PORT")) return true;
  return log_error(
      "PMI_SIZE is %s, but nothing tells this process its GPU: set RANK, WORLD_SIZE and LOCAL_RANK",
      ranks);
}

static bool on_one_machine(const dialect *d, const placement *p) {
  const char *count = variable(d->local_ranks != NULL ? d->local_ranks : "SLURM_STEP_NUM_NODES");
  return count != NULL && strtol(count, NULL, 10) == (d->local_ranks != NULL ? p->ranks : 1);
}

/* ---- Which job ---- */

/* MPICH's helper on this machine. It made the socket PMI_FD, which survives a wrapper script. */
static pid_t starter(void) {
  const char *descriptor = variable("PMI_FD");
  struct ucred maker;
  socklen_t bytes = sizeof maker;
  bool known = descriptor != NULL && getsockopt((int)strtol(descriptor, NULL, 10), SOL_SOCKET,
                                                SO_PEERCRED, &maker, &bytes) == 0;
  return known ? maker.pid : getppid();
}

static uint64_t identify(const dialect *d, const placement *p, bool one_machine) {
  const char *first = variable(d->job[0]), *second = variable(d->job[1]);
  uint64_t sum = digest(0, d->rank);
  if (first || second) return digest(digest(sum, first ? first : ""), second ? second : "");
  if (!one_machine) return p->command;
  char text[32];
  (void)snprintf(text, sizeof text, "%d", (int)starter());
  return digest(sum, text);
}

/* ---- The rendezvous address ---- */

static bool set_host(placement *p, const char *source, const char *host, size_t length) {
  if (length == 0 || length >= sizeof p->host) return log_error("%s names no usable host", source);
  memcpy(p->host, host, length);
  p->host[length] = '\0';
  return true;
}

/* HOST or [IPV6], with or without :PORT. */
static bool parse_address(const char *text, placement *p) {
  bool bracketed = text[0] == '[';
  const char *host = text + bracketed;
  const char *end = strchrnul(host, bracketed ? ']' : ':');
  const char *rest = *end == ']' ? end + 1 : end;
  if ((bracketed && rest == end) || (rest[0] != '\0' && rest[0] != ':')) {
    return log_error("SLUICE_RENDEZVOUS takes HOST, HOST:PORT or [IPV6]:PORT, not '%s'", text);
  }
  return set_host(p, "SLUICE_RENDEZVOUS", host, (size_t)(end - host)) &&
         parse("the port of SLUICE_RENDEZVOUS", rest[0] == ':' ? rest + 1 : NULL, 1, LAST_PORT,
               &p->port);
}

/* The first of a list such as "rack[2-3]n[07-09,12],login". */
static bool first_node(const char *list, placement *p) {
  char host[sizeof p->host];
  size_t length = 0;
  for (const char *c = list; *c != '\0' && *c != ',' && length < sizeof host; c++) {
    if (*c != '[') {
      host[length++] = *c;
      continue;
    }
    for (c++; *c >= '0' && *c <= '9' && length < sizeof host; c++) host[length++] = *c;
    c = strchr(c, ']');
    if (c == NULL) return log_error("SLURM_STEP_NODELIST lacks a bracket: '%s'", list);
  }
  return set_host(p, "SLURM_STEP_NODELIST", host, length);
}

static bool find_address(const dialect *d, placement *p, bool one_machine) {
  const char *ours = variable("SLUICE_RENDEZVOUS"), *master = variable("MASTER_ADDR");
  const char *nodes = d->local_ranks == NULL ? variable("SLURM_STEP_NODELIST") : NULL;
  p->port = DEFAULT_PORT;
  if (ours != NULL) return parse_address(ours, p);
  if (one_machine) { /* all of 127.0.0.0/8 is loopback, so each job can have its own address */
    uint64_t bits = p->job ^ p->job >> 32;
    (void)snprintf(p->host, sizeof p->host, "127.%d.%d.%d", (int)(bits % 254) + 1,
                   (int)(bits >> 8 & 255), (int)(bits >> 16 & 255));
    return true;
  }
  if (master != NULL) {
    int store = DEFAULT_PORT - 1; /* torchrun's own port */
    if (!number("MASTER_PORT", 1, LAST_PORT, &store)) return false;
    p->port = store == LAST_PORT ? store - 1 : store + 1;
    return set_host(p, "MASTER_ADDR", master, strlen(master));
  }
  if (nodes != NULL) return first_node(nodes, p);
  return log_error(
      "%s does not say where rank 0 runs: set SLUICE_RENDEZVOUS to its HOST or HOST:PORT", d->name);
}

bool launcher_read(int argc, char **argv, placement *p) {
  *p = (placement){.ranks = 1};
  flag setting = {"SLUICE_LAUNCHER", true, variable("SLUICE_LAUNCHER")};
  int ignored = 0, seconds = DEFAULT_TIMEOUT_S;
  if (!flag_choice(&setting, "auto|none", &ignored)) return false;
  if (ignored) return true;
  const dialect *d = find_dialect();
  if (d == NULL) return no_unknown_launcher();

  p->launcher = d->name;
  if (!number(d->ranks, 1, SL_MAX_RANKS, &p->ranks) ||
      !number(d->rank, 0, p->ranks - 1, &p->rank) ||
      !number(d->local_rank, 0, p->ranks - 1, &p->local_rank) ||
      !number("SLUICE_RENDEZVOUS_TIMEOUT", 1, DAY_S, &seconds)) {
    return false;
  }
  p->timeout_ms = seconds * 1000;
  for (int i = 0; i < argc; i++) {
    const char *slash = i == 0 ? strrchr(argv[0], '/') : NULL;
    p->command = digest(p->command + 1, slash != NULL ? slash + 1 : argv[i]);
  }
  bool one_machine = on_one_machine(d, p);
  p->job = identify(d, p, one_machine);
  return p->ranks == 1 || find_address(d, p, one_machine);
}
