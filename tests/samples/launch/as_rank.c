/* Turns a sample into a library, of which each copy has its own globals and acts as one process of
 * torchrun's. The linker sends here the calls that would affect the other copies. */
#include <stdio.h>
#include <string.h>

#include "samples/cli/lib/flags.h"
#include "samples/cli/lib/process.h"

static char rank_text[16];

int main(int argc, char **argv);

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
char *__real_getenv(const char *name);

char *__wrap_getenv(const char *name) {
  bool own = strcmp(name, "RANK") == 0 || strcmp(name, "LOCAL_RANK") == 0;
  return own ? rank_text : __real_getenv(name);
}

/* as_rank leaves the rendezvous instead. */
int __wrap_on_exit(void (*function)(int, void *), void *argument) {
  (void)function;
  (void)argument;
  return 0;
}

FILE *__wrap_freopen(const char *path, const char *mode, FILE *stream) {
  (void)path;
  (void)mode;
  return stream;
}

/* All copies share the globals of getopt_long, and so take turns under a lock that they share. */
bool __real_flags_parse(int argc, char **argv, flag *const *known);

bool __wrap_flags_parse(int argc, char **argv, flag *const *known) {
  flockfile(stdin);
  bool ok = __real_flags_parse(argc, argv, known);
  funlockfile(stdin);
  return ok;
}
// NOLINTEND(bugprone-reserved-identifier)

/* Returns the process's exit status. */
int as_rank(int rank, int argc, char **argv) {
  (void)snprintf(rank_text, sizeof rank_text, "%d", rank);
  int status = main(argc, argv);
  return rendezvous_leave(process_rendezvous(), status);
}
