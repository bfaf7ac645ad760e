#include "tests/sim/memory/stale_reads.h"

#include <string.h>

#include "tests/sim/words.h"

#define RECORD_BITS 16 /* a record that is displaced only makes loads fresher */

typedef struct {
  uint64_t granule;
  uint64_t write; /* its number */
  uint64_t block;
  char before[GRANULE];
} Record;

static Record records[1 << RECORD_BITS];
static uint64_t writes;

/* For each record, a few bits of its granule, or 0 once nobody may miss the write. Most loads need
 * look no further, and unlike the records these fit in the host's cache. */
static uint8_t tags[1 << RECORD_BITS];

static uint8_t tag_of(Cell cell) {
  return (uint8_t)(cell.key / GRANULE * 0xBF58476D1CE4E5B9ULL >> 56 | 1);
}

void stale_reads_write(Cell cell, uint64_t value, uint64_t block, bool settled) {
  size_t index = granule_hash(cell, RECORD_BITS);

  /* Even if it changes nothing, its readers must not be given what an earlier write replaced. */
  tags[index] = 0;
  if (read_word(cell.at, cell.bytes) == read_word(&value, cell.bytes)) return;
  if (!settled && !options()->orderly) {
    tags[index] = tag_of(cell);
    records[index] = (Record){cell.key / GRANULE, ++writes, block, {0}};
    memcpy(records[index].before, cell.at - cell.key % GRANULE, GRANULE);
  }
  copy_word(cell.at, &value, cell.bytes);
  machine.changes++;
}

bool stale_reads_read(const Thread *thread, const Instruction *in, Cell cell, void *data) {
  size_t index = granule_hash(cell, RECORD_BITS);
  const Record *record = &records[index];
  const Block *block = thread->block;
  bool recorded = tags[index] == tag_of(cell) && record->granule == cell.key / GRANULE;
  bool stale = recorded && record->write > block->acquired && record->block != block->id;

  /* A strong load must see the write in the end. A weak one that has missed it may do so forever,
   * whatever other weak loads have seen. */
  if (stale) {
    uint64_t reader = block->id << 40 ^ (uint64_t)in->spelling.line << 24;
    stale = in->strong ? choose(2) == 0 : hash_by_seed(record->write ^ reader) % 2 == 0;
  }
  if (recorded && in->strong && !stale) tags[index] = 0;
  if (in->strong && stale) machine.stale_at = machine.now;
  copy_word(data, stale ? record->before + cell.key % GRANULE : cell.at, cell.bytes);
  return stale;
}

void stale_reads_prefetch(Cell cell) {
  __builtin_prefetch(cell.at);
  __builtin_prefetch(&records[granule_hash(cell, RECORD_BITS)]);
}

void stale_reads_acquire(Block *block) { block->acquired = writes; }
