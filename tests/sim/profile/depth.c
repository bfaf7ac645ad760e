#include "tests/sim/profile/depth.h"

#include <stdlib.h>

#include "tests/sim/support.h"

/* Open addressing, at most half full. An entry's word is one more than its number, or 0. */
static Written *table;
static size_t room, used;

static Written *find(uint64_t word) {
  enum { RUN = 16 }; /* neighbours stay neighbours, for the host's cache */
  size_t at = ((word / RUN * 0x9E3779B97F4A7C15ULL >> 32) + word % RUN) & (room - 1);
  while (table[at].word != 0 && table[at].word != word) at = (at + RUN + 1) & (room - 1);
  return &table[at];
}

static void enlarge(void) {
  Written *old = table;
  size_t old_room = room;
  room = room == 0 ? 1024 : 2 * room;
  table = allocate(room * sizeof *table);
  for (size_t i = 0; i < old_room; i++) {
    if (old[i].word != 0) *find(old[i].word) = old[i];
  }
  free(old);
}

Written *depth_written(uint64_t key) {
  if (2 * used >= room) enlarge();
  Written *entry = find(key / DEPTH_WORD + 1);
  used += entry->word == 0;
  entry->word = key / DEPTH_WORD + 1;
  return entry;
}
