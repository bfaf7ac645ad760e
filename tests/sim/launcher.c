/* Starts a program with the simulator's library preloaded. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/sim/options.h"

#define BAD_USAGE 2

static int fail(const char *action, const char *subject) {
  fprintf(stderr, "sim: cannot %s %s: %s\n", action, subject, strerror(errno));
  return BAD_USAGE;
}

static void append_to_variable(const char *name, const char *word) {
  const char *before = getenv(name);
  char *joined = NULL;
  if (asprintf(&joined, "%s%s%s", before ? before : "", before ? " " : "", word) < 0) abort();
  setenv(name, joined, 1);
  free(joined);
}

static int preload(void) {
  char self[PATH_MAX], library[PATH_MAX + sizeof SIM_LIBRARY];
  if (realpath("/proc/self/exe", self) == NULL) return fail("find", "its own directory");
  snprintf(library, sizeof library, "%s" SIM_LIBRARY, dirname(self));
  if (access(library, R_OK) != 0) return fail("read", library);
  if (strpbrk(library, " :") != NULL) { /* LD_PRELOAD would split the path there */
    int descriptor = open(library, O_RDONLY);
    if (descriptor < 0) return fail("open", library);
    snprintf(library, sizeof library, "/proc/%d/fd/%d", getpid(), descriptor);
  }
  append_to_variable("LD_PRELOAD", library);
  return 0;
}

/* Leaves an empty list, so that a bad path is found now and an old report never passes for new. */
static int start_report(const char *path) {
  unsetenv(REPORT_VARIABLE);
  if (path == NULL) return 0;
  FILE *file = fopen(path, "w");
  if (file == NULL) return fail("write", path);
  fputs("[]\n", file);
  char absolute[PATH_MAX];
  if (fclose(file) != 0 || realpath(path, absolute) == NULL) return fail("write", path);
  setenv(REPORT_VARIABLE, absolute, 1);
  return 0;
}

static void quote(FILE *out, const char *word) {
  bool plain = *word != '\0' && strpbrk(word, " \t\n'\"\\$`!&|;<>()[]{}*?#~") == NULL;
  fputs(plain ? " " : " '", out);
  for (const char *c = word; *c != '\0'; c++) *c == '\'' ? fputs("'\\''", out) : fputc(*c, out);
  if (!plain) fputc('\'', out);
}

/* Quotes the program and its arguments for a shell, for the message that tells how to replay. */
static void remember_command(const char *report, char *const *words) {
  char *text = NULL;
  size_t length = 0;
  FILE *out = open_memstream(&text, &length);
  if (out == NULL) abort();
  if (report != NULL) {
    quote(out, "--report");
    quote(out, report);
  }
  for (; *words != NULL; words++) quote(out, *words);
  fclose(out);
  setenv(PROGRAM_VARIABLE, text, 1);
  free(text);
}

static int run(const Options *options, char *const *command) {
  char flags[512];
  options_spell(options, flags, sizeof flags);
  setenv(OPTIONS_VARIABLE, flags, 1);
  if (access(command[0], X_OK) == 0) execv(command[0], command);
  execvp(command[0], command);
  return fail("run", command[0]);
}

/* Runs a process for each seed, and returns the status of the first that fails. */
static int run_seeds(Options options, char *const *command) {
  for (uint64_t tried = 0; tried < options.seeds; tried++, options.seed++) {
    int outcome = 0;
    pid_t child = fork();
    if (child == 0) _exit(run(&options, command));
    if (child < 0 || waitpid(child, &outcome, 0) < 0) return fail("run", command[0]);
    int status = WIFEXITED(outcome) ? WEXITSTATUS(outcome) : 128 + WTERMSIG(outcome);
    if (status == 0) continue;

    char flags[512];
    options_spell(&options, flags, sizeof flags);
    fprintf(stderr, "sim: seed %" PRIu64 " failed with status %d\n", options.seed, status);
    if (status != EXIT_STOPPED) fprintf(stderr, REPLAY_FORMAT, flags, getenv(PROGRAM_VARIABLE));
    return status;
  }
  fprintf(stderr, "sim: %" PRIu64 " seeds passed\n", options.seeds);
  return 0;
}

int main(int argc, char **argv) {
  Options options = DEFAULT_OPTIONS;
  int next = 1;
  while (next < argc && argv[next][0] == '-') {
    if (strcmp(argv[next], "--") == 0) {
      next++;
      break;
    }
    if (strcmp(argv[next], "--help") == 0) {
      options_print_help();
      return 0;
    }
    int taken = options_take(&options, argv + next);
    if (taken == 0) return BAD_USAGE;
    next += taken;
  }
  if (next == argc) {
    fputs("sim: name a program to run; see --help\n", stderr);
    return BAD_USAGE;
  }
  if (!options_agree(&options) || preload() != 0) return BAD_USAGE;

  /* `bazel run` starts in the runfiles tree, and the user's paths are relative to their shell. */
  const char *directory = getenv("BUILD_WORKING_DIRECTORY");
  if (directory != NULL && chdir(directory) != 0) return fail("enter", directory);
  unsetenv("BUILD_WORKING_DIRECTORY");

  if (start_report(options.report) != 0) return BAD_USAGE;
  remember_command(options.report, argv + next);
  return options.seeds == 1 ? run(&options, argv + next) : run_seeds(options, argv + next);
}
