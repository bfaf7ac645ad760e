#include "tests/sim/memory/stale_reads.h"

#include <string.h>

#include "tests/sim/words.h"

#define RECORD_BITS 16 /* a record that is displaced only makes loads fresher */

typedef struct {
  uint64_t key;
  uint64_t write; /* its number */
  Origin origin;
  uint8_t bytes;
  char before[GRANULE];
} Record;

static Record records[1 << RECORD_BITS];
static uint64_t writes;
static Acquired acquired_on[MAX_GPUS]; /* by any of its blocks */

/* For each record, a few bits of its granule, or 0 once nobody may miss the write. Most loads need
 * look no further, and unlike the records these fit in the host's cache. */
static uint8_t tags[1 << RECORD_BITS];

static uint8_t tag_of(Cell cell) {
  return (uint8_t)(cell.key / GRANULE * 0xBF58476D1CE4E5B9ULL >> 56 | 1);
}

void stale_reads_write(Cell cell, uint64_t value, const Origin *origin, bool settled) {
  size_t index = granule_hash(cell, RECORD_BITS);

  /* Even if it changes nothing, its readers must not be given what an earlier write replaced. */
  tags[index] = 0;
  if (read_word(cell.at, cell.bytes) == read_word(&value, cell.bytes)) return;
  if (!options()->orderly) {
    if (!settled) tags[index] = tag_of(cell);
    records[index] = (Record){cell.key, ++writes, *origin, cell.bytes, {0}};
    memcpy(records[index].before, cell.at - cell.key % GRANULE, GRANULE);
  }
  copy_word(cell.at, &value, cell.bytes);
  machine.changes++;
}

static const Record *record_of(Cell cell) {
  size_t index = granule_hash(cell, RECORD_BITS);
  bool recorded = tags[index] == tag_of(cell) && records[index].key / GRANULE == cell.key / GRANULE;
  return recorded ? &records[index] : NULL;
}

static bool may_miss(const Block *block, const Record *record) {
  Scope between = scope_between(block, &record->origin);
  return between > SCOPE_BLOCK && record->write > block->acquired[between];
}

const Origin *stale_reads_last_writer(Cell cell) {
  const Record *record = &records[granule_hash(cell, RECORD_BITS)];
  return record->key / GRANULE == cell.key / GRANULE ? &record->origin : NULL;
}

static const Origin *racing_write(const Thread *thread, Cell cell) {
  const Record *record = record_of(cell);
  if (record == NULL || !may_miss(thread->block, record)) return NULL;
  bool overlaps = record->key < cell.key + cell.bytes && cell.key < record->key + record->bytes;
  return overlaps ? &record->origin : NULL;
}

void stale_reads_check_scope(const Thread *thread, const Instruction *in, Cell cell) {
  static const char *const names[] = {
      [SCOPE_CLUSTER] = "cluster", [SCOPE_GPU] = "gpu", [SCOPE_SYSTEM] = "sys"};
  const Origin *writer = in->scope == SCOPE_THREAD ? NULL : racing_write(thread, cell);
  if (writer == NULL) return;
  Scope needed = scope_between(thread->block, writer);
  Scope written = writer->in == NULL ? SCOPE_SYSTEM : (Scope)writer->in->scope;
  if (written == SCOPE_THREAD || (written >= needed && in->scope >= needed)) return;
  stop("data race: too narrow a scope, where both accesses need .%s\n  by %s\n  after %s",
       names[needed], describe_thread(thread, in), describe_origin(writer));
}

bool stale_reads_read(const Thread *thread, const Instruction *in, Cell cell, void *data) {
  const Record *record = record_of(cell);
  const Block *block = thread->block;
  bool stale = record != NULL && may_miss(block, record);

  /* A strong load must see the write in the end. A weak one that has missed it may do so forever,
   * whatever other weak loads have seen. */
  if (stale) {
    stale_reads_check_scope(thread, in, cell);
    uint64_t reader = block->id << 40 ^ (uint64_t)in->spelling.line << 24;
    stale = in->strong ? choose(2) == 0 : hash_by_seed(record->write ^ reader) % 2 == 0;
  }
  if (record != NULL && in->strong && !stale) tags[record - records] = 0;
  if (in->strong && stale) machine.stale_at = machine.now;
  copy_word(data, stale ? record->before + cell.key % GRANULE : cell.at, cell.bytes);
  return stale;
}

void stale_reads_prefetch(Cell cell) {
  __builtin_prefetch(cell.at);
  __builtin_prefetch(&records[granule_hash(cell, RECORD_BITS)]);
}

void stale_reads_acquire(Block *block, Scope scope) {
  uint64_t *in_cluster = block->cluster->acquired, *on_gpu = acquired_on[block->launch->gpu];
  const uint64_t *others = scope == SCOPE_CLUSTER ? in_cluster : on_gpu;
  for (Scope writer = SCOPE_CLUSTER; scope > SCOPE_BLOCK && writer <= SCOPE_SYSTEM; writer++) {
    uint64_t write = writer <= scope ? writes : others[writer];
    block->acquired[writer] = in_cluster[writer] = write;
    if (write > on_gpu[writer]) on_gpu[writer] = write;
  }
}
