#include "tests/sim/memory/speculation.h"

#include <stdlib.h>
#include <string.h>

#define WATCHED 64

typedef struct {
  const Instruction *in; /* null for a vacant entry */
  Cell cell;
  char seen[GRANULE];
  bool overtaken; /* a store was issued after it */
} OpenLoad;

struct OpenLoads {
  OpenLoad loads[WATCHED];
  unsigned next;
};

static void forget(OpenLoads *open, Cell cell) {
  for (OpenLoad *load = open->loads; load < open->loads + WATCHED; load++) {
    if (load->cell.key / GRANULE == cell.key / GRANULE) load->in = NULL;
  }
}

void speculation_load(Thread *thread, const Instruction *in, Cell cell, const void *data) {
  if (assumes(STORES_WAIT_FOR_LOADS)) return;
  if (thread->open_loads == NULL) thread->open_loads = allocate(sizeof(OpenLoads));
  OpenLoads *open = thread->open_loads;
  forget(open, cell);
  for (const OpenLoad *load = open->loads; load < open->loads + WATCHED; load++) {
    if (load->in == NULL || !load->overtaken) continue;
    if (memcmp(load->cell.at, load->seen, load->cell.bytes) == 0) continue;
    stop("a load was overwritten after a later store of its thread, with no fence between\n  on %s",
         describe_thread(thread, load->in));
  }
  OpenLoad *load = &open->loads[open->next++ % WATCHED];
  *load = (OpenLoad){.in = in, .cell = cell};
  memcpy(load->seen, data, cell.bytes);
}

void speculation_store(Thread *thread, Cell cell) {
  OpenLoads *open = thread->open_loads;
  if (open == NULL) return;
  forget(open, cell); /* accesses to one location keep their order on any machine */
  for (OpenLoad *load = open->loads; load < open->loads + WATCHED; load++) {
    if (load->in == NULL || load->overtaken) continue;
    load->overtaken = true;
    if (memcmp(load->cell.at, load->seen, load->cell.bytes) != 0)
      load->in = NULL; /* a plain race */
  }
}

void speculation_close(Thread *thread) {
  free(thread->open_loads);
  thread->open_loads = NULL;
}
