/* Turns a sample into a library, of which each copy has its own globals and acts as one process of
 * torchrun's. The linker sends here the three calls that would affect the other copies. */
#include <stdio.h>
#include <string.h>

#include "samples/cli/lib/process.h"

static char rank_text[16];

int main(int argc, char **argv);

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
char *__real_getenv(const char *name);

char *__wrap_getenv(const char *name) {
  bool own = strcmp(name, "RANK") == 0 || strcmp(name, "LOCAL_RANK") == 0;
  return own ? rank_text : __real_getenv(name);
}

/* as_rank leaves the meeting instead. */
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
// NOLINTEND(bugprone-reserved-identifier)

/* Returns the process's exit status. */
int as_rank(int rank, int argc, char **argv) {
  (void)snprintf(rank_text, sizeof rank_text, "%d", rank);
  int status = main(argc, argv);
  return meeting_leave(process_meeting(), status);
}
