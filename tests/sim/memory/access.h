/* A thread's way to memory: every load, store, atomic and fence of a kernel comes through here, and
 * is checked for bounds and alignment.
 *
 * Global memory is weak: store_buffer.h delays its stores, stale_reads.h makes its loads stale,
 * and late_loads.h makes them late. Shared memory is sequentially consistent. */
#ifndef SIM_MEMORY_ACCESS_H
#define SIM_MEMORY_ACCESS_H

#include "tests/sim/memory/store_buffer.h"
#include "tests/sim/ptx/decode.h"
#include "tests/sim/words.h"

#define MAX_ACCESS_BYTES 32

/* A shared address is an offset, plus this many for each of 1 + the rank of a block in the cluster.
 * With none of them it is the thread's own block's. */
#define SHARED_WINDOW (UINT64_C(1) << 24)

static inline uint32_t shared_rank(const Block *block, uint64_t address) {
  uint32_t window = (uint32_t)address / SHARED_WINDOW;
  return window == 0 ? block_rank(block) : window - 1;
}

/* What cvta adds to an address of a space to make it generic. */
uint64_t generic_base(Space space);

/* The space of a generic address. */
Space generic_space(uint64_t address);

static inline size_t access_bytes(const Instruction *in) {
  return (size_t)type_bytes(in->type) * in->width;
}

/* The address follows the results, and the values to write follow the address. */
static inline uint64_t address_of(const Thread *thread, const Instruction *in) {
  return OPERAND(in->results) + (uint64_t)in->offset;
}

static inline Space space_of(const Instruction *in, uint64_t address) {
  return in->space == SPACE_GENERIC ? generic_space(address) : (Space)in->space;
}

static inline uint64_t element_of(const char *data, int element, Type type) {
  size_t step = (size_t)type_bytes(type);
  return extend(read_word(data + (size_t)element * step, step), type);
}

/* Gives a load its results. */
static inline void set_loaded(Thread *thread, const Instruction *in, const char *data) {
  for (int k = 0; k < in->width; k++) OPERAND(k) = element_of(data, k, in->type);
}

void access_load(Thread *thread, const Instruction *in, uint64_t address, void *data);
void access_store(Thread *thread, const Instruction *in, uint64_t address, const void *data);

/* The weak accesses of an instruction that is no plain load or store. */
void access_read(Thread *thread, const Instruction *in, Space space, uint64_t address, size_t bytes,
                 void *data);
void access_write_shared(Thread *thread, const Instruction *in, Space space, uint64_t address,
                         size_t bytes, const void *data);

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
