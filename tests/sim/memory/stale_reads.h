/* The recent past of global memory, from which loads go stale.
 *
 * For each aligned 8 bytes it keeps what they held before their latest write. A block may be given
 * that instead, as from its own cache, unless the write is the block's own, was made before the
 * block began or last acquired at a scope that holds the writer, or has been seen by any strong
 * load. Such a write races with the block's accesses, which is how too narrow a scope is found. */
#ifndef SIM_MEMORY_STALE_READS_H
#define SIM_MEMORY_STALE_READS_H

#include "tests/sim/machine/machine.h"

#define GRANULE 8

/* Up to 8 aligned bytes of global memory at their home. */
typedef struct {
  char *at;
  uint64_t key; /* names the first byte alike in every run */
  uint8_t bytes;
  bool multicast; /* it was reached through a multicast address */
  int16_t gpu;    /* that holds it */
} Cell;

/* Neighbours stay neighbours, which keeps the tables in the host's cache. */
static inline size_t granule_hash(Cell cell, int bits) {
  return (cell.key / GRANULE + (cell.key / 512 * 0x9E3779B97F4A7C15ULL >> 40)) % (1U << bits);
}

/* Writes the home on someone's behalf. A settled write is never hidden from anyone. */
void stale_reads_write(Cell cell, uint64_t value, const Origin *origin, bool settled);

/* Who last changed the 8 bytes that hold the cell, or null if that is forgotten. */
const Origin *stale_reads_last_writer(Cell cell);

/* Stops the run if a strong access races with a strong write, and the scope of either leaves the
 * other's thread out. */
void stale_reads_check_scope(const Thread *thread, const Instruction *in, Cell cell);

/* Reads the home, or by the seed its past. Returns whether it was the past. */
bool stale_reads_read(const Thread *thread, const Instruction *in, Cell cell, void *data);

/* Starts to bring what a write will need into the host's cache. */
void stale_reads_prefetch(Cell cell);

/* From now on the block sees every write of that scope's threads that has landed, and all that they
 * have acquired. */
void stale_reads_acquire(Block *block, Scope scope);

#endif
