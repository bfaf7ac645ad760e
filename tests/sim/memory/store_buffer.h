/* Stores in flight: issued by a thread, and not yet landed at their location's home.
 *
 * A store is cut into pieces, each of which lands at a seeded later tick. Until then only some
 * threads are ordered after it: at first the writer, and after its fences its block or its GPU. An
 * access by one of those makes the piece land first, but the writer's own load is forwarded from
 * it. Everyone else sees what the home holds. */
#ifndef SIM_MEMORY_STORE_BUFFER_H
#define SIM_MEMORY_STORE_BUFFER_H

#include "tests/sim/memory/stale_reads.h"

/* What a reduction leaves in a location, given what was there and the operand. */
typedef uint64_t Reduce(const Instruction *in, uint64_t before, uint64_t operand);

/* Issues one piece of up to 8 bytes. With reduce it is a reduction's operand. */
void store_buffer_add(Thread *thread, const Instruction *in, Cell cell, uint64_t value,
                      Reduce *reduce);

/* Lands the pieces in cell that the thread's next access must come after. */
void store_buffer_land_before(const Thread *thread, Cell cell);

/* The same before a load, unless the thread's own stores cover the cell: then it gives their bytes,
 * lands nothing and returns true. */
bool store_buffer_forward(const Thread *thread, Cell cell, char *data);

/* Orders what the thread is ordered after before its later accesses, for all threads in scope. */
void store_buffer_release(Thread *thread, Scope scope);

/* Lands the pieces whose tick has come. Returns the tick of the next, or NEVER. */
uint64_t store_buffer_land_due(void);

void store_buffer_land_all(void);

/* The GPU has died: each piece that it had issued lands or is lost, by the seed. */
void store_buffer_lose(int gpu);

#endif
