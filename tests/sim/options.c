#include "tests/sim/options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const char *name;
  const char *value; /* null for a switch */
  size_t offset;
  uint64_t least, most, step;
  const char *help;
} Flag;

static const Flag flags[] = {
    {"--gpus", "N", offsetof(Options, gpus), 0, MAX_GPUS, 1, "GPUs in the machine (1)"},
    {"--nodes", "N", offsetof(Options, nodes), 1, MAX_GPUS, 1, "cuts them into N equal nodes (1)"},
    {"--seed", "S", offsetof(Options, seed), 0, UINT64_MAX, 1, "decides the schedule (1)"},
    {"--seeds", "N", offsetof(Options, seeds), 1, UINT32_MAX, 1,
     "tries N seeds from S on, until one fails"},
    {"--arch", "80|90", offsetof(Options, arch), 80, 90, 10, "compute capability (90)"},
    {"--sms", "N", offsetof(Options, processors), 1, 256, 1, "multiprocessors in each GPU (8)"},
    {"--nccl-version", "CODE", offsetof(Options, nccl_version), 1, 99999, 1,
     "what ncclGetVersion reports, as in 22809"},
    {"--no-multicast", NULL, offsetof(Options, no_multicast), 0, 1, 1, "a machine with no switch"},
    {"--older-gpu", "GPU", offsetof(Options, older_gpu), 0, MAX_GPUS - 1, 1,
     "this GPU reports sm_80, and alone has no multicast"},
    {"--no-symmetric", NULL, offsetof(Options, no_symmetric), 0, 1, 1,
     "communicators have no symmetric memory"},
    {"--no-gin", NULL, offsetof(Options, no_gin), 0, 1, 1, "kernels cannot use the network"},
    {"--no-strong-signals", NULL, offsetof(Options, no_strong_signals), 0, 1, 1,
     "GIN has only weak signals (NCCL 2.30.7 and later)"},
    {"--orderly", NULL, offsetof(Options, orderly), 0, 1, 1,
     "no weak ordering or starved thread; blocks start in order"},
    {"--blocks-in-order", NULL, offsetof(Options, blocks_in_order), 0, 1, 1,
     "only the last of those, which CUDA does not promise"},
    {"--withdraw", "1..5", offsetof(Options, withdrawn), 1, 5, 1,
     "takes away one assumption beyond PTX"},
    {"--die", "GPU", offsetof(Options, die), 0, MAX_GPUS - 1, 1, "this GPU dies"},
    {"--stall", "GPU", offsetof(Options, stall), 0, MAX_GPUS - 1, 1, "this GPU stalls"},
    {"--die-node", "NODE", offsetof(Options, die_node), 0, MAX_GPUS - 1, 1, "this node dies"},
    {"--stall-node", "NODE", offsetof(Options, stall_node), 0, MAX_GPUS - 1, 1, "this node stalls"},
    {"--at", "N", offsetof(Options, at), 0, UINT64_MAX, 1,
     "after N stores or puts to other GPUs (0)"},
    {"--stall-ms", "T", offsetof(Options, stall_ms), 1, 86400000, 1,
     "for T virtual milliseconds (1000)"},
    {"--stats", NULL, offsetof(Options, stats), 0, 1, 1,
     "prints the instructions run, and their rate"},
};
#define FLAGS_END (flags + sizeof flags / sizeof flags[0])

static bool read_value(const Flag *flag, const char *text, uint64_t *value) {
  char *end = NULL;
  errno = 0;
  if (text != NULL && isdigit((unsigned char)text[0])) *value = strtoull(text, &end, 10);
  if (end != NULL && *end == '\0' && errno == 0 && *value >= flag->least && *value <= flag->most &&
      *value % flag->step == 0) {
    return true;
  }
  fprintf(stderr, "sim: %s takes %s, from %" PRIu64 " to %" PRIu64 ", not '%s'\n", flag->name,
          flag->value, flag->least, flag->most, text == NULL ? "" : text);
  return false;
}

static int take_report(Options *options, const char *path, int words) {
  if (path == NULL || *path == '\0') {
    fputs("sim: --report takes the name of a file\n", stderr);
    return 0;
  }
  options->report = path;
  options->orderly = 1;
  return words;
}

int options_take(Options *options, char *const *words) {
  size_t length = strcspn(words[0], "=");
  bool joined = words[0][length] == '=';
  if (length == strlen("--report") && strncmp(words[0], "--report", length) == 0) {
    return take_report(options, joined ? words[0] + length + 1 : words[1], joined ? 1 : 2);
  }
  for (const Flag *flag = flags; flag < FLAGS_END; flag++) {
    if (strlen(flag->name) != length || strncmp(flag->name, words[0], length) != 0) continue;
    uint64_t *value = (uint64_t *)((char *)options + flag->offset);
    if (flag->value == NULL) {
      if (joined) break;
      *value = 1;
      return 1;
    }
    if (!read_value(flag, joined ? words[0] + length + 1 : words[1], value)) return 0;
    return joined ? 1 : 2;
  }
  fprintf(stderr, "sim: unknown flag '%s'; see --help\n", words[0]);
  return 0;
}

void options_print_help(void) {
  puts("usage: " SIM_COMMAND
       " [FLAGS] PROGRAM [ARGS...]\n\n"
       "Runs a CUDA program on simulated GPUs. Build the program with\n"
       "  -cudart shared --no-compress -gencode arch=compute_90,code=[sm_90,compute_90]\n");
  for (const Flag *flag = flags; flag < FLAGS_END; flag++) {
    printf("  %-19s %-6s %s\n", flag->name, flag->value == NULL ? "" : flag->value, flag->help);
  }
  puts(
      "  --report            FILE   writes each launch's traffic and critical path; implies "
      "--orderly");
}

bool options_agree(const Options *options) {
  uint64_t victim = options->die != NO_GPU ? options->die : options->stall;
  uint64_t node = options->die_node != NO_GPU ? options->die_node : options->stall_node;
  const char *problem = NULL;
  if (options->gpus % options->nodes != 0) problem = "--gpus must be a multiple of --nodes";
  if (victim == NO_GPU && node == NO_GPU && options->at != 0)
    problem = "--at needs --die or --stall, or their -node forms";
  if (node != NO_GPU && node >= options->nodes)
    problem = "--die-node and --stall-node need a node below --nodes";
  if (node != NO_GPU &&
      (victim != NO_GPU || (options->die_node != NO_GPU && options->stall_node != NO_GPU)))
    problem = "give only one of --die, --stall, --die-node and --stall-node";
  if (victim != NO_GPU && victim >= options->gpus)
    problem = "--die and --stall need a GPU below --gpus";
  if (options->die != NO_GPU && options->stall != NO_GPU)
    problem = "give --die or --stall, not both";
  if (options->report != NULL && options->seeds > 1)
    problem = "--report is of one run: drop --seeds";
  if (problem != NULL) fprintf(stderr, "sim: %s\n", problem);
  return problem == NULL;
}

void options_spell(const Options *options, char *text, size_t room) {
  Options usual = DEFAULT_OPTIONS;
  usual.seed = ~options->seed;
  usual.seeds = options->seeds;
  size_t length = 0;
  for (const Flag *flag = flags; flag < FLAGS_END && length < room; flag++) {
    uint64_t value = *(const uint64_t *)((const char *)options + flag->offset);
    if (value == *(const uint64_t *)((const char *)&usual + flag->offset)) continue;
    char *end = text + length;
    length += (size_t)(flag->value == NULL
                           ? snprintf(end, room - length, " %s", flag->name)
                           : snprintf(end, room - length, " %s %" PRIu64, flag->name, value));
  }
}
