/* A thread's way to memory: every load, store, atomic and fence of a kernel comes through here, and
 * is checked for bounds and alignment.
 *
 * Global memory is weak: store_buffer.h delays its stores, and stale_reads.h makes its loads stale.
 * Shared memory is sequentially consistent. */
#ifndef SIM_MEMORY_ACCESS_H
#define SIM_MEMORY_ACCESS_H

#include "tests/sim/memory/store_buffer.h"

#define MAX_ACCESS_BYTES 32

/* What cvta adds to an address of a space to make it generic. */
uint64_t generic_base(Space space);

/* The space of a generic address. */
Space generic_space(uint64_t address);

void access_load(Thread *thread, const Instruction *in, uint64_t address, void *data);
void access_store(Thread *thread, const Instruction *in, uint64_t address, const void *data);

/* Combines each element with its operand. values holds the operands, and receives what was replaced
 * if the instruction has results. A compare-and-swap stores only where it finds *expected.
 * Returns false if the GPU stopped first. */
bool access_update(Thread *thread, const Instruction *in, uint64_t address, Reduce *reduce,
                   uint64_t *values, const uint64_t *expected);

/* Reads every copy behind a multicast address, and returns how many there are. */
int access_load_copies(Thread *thread, const Instruction *in, uint64_t address,
                       char copies[][MAX_ACCESS_BYTES]);

void access_fence(Thread *thread, const Instruction *in);

/* Whether the instruction is one of a warp's vector atomics, which land together. */
static inline bool lands_with_warp(const Instruction *in) {
  return in->width > 1 && assumes(WARP_ATOMICS_LAND_TOGETHER);
}

#endif
