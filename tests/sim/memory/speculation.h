/* A machine on which a store may be issued before the loads that it depends on have returned.
 *
 * An interpreter cannot run ahead of its own loads, so it watches instead: a strong load that a
 * store has followed is still open until the next fence, and the run stops if its location changes
 * meanwhile, since such a machine could have returned the later value. */
#ifndef SIM_MEMORY_SPECULATION_H
#define SIM_MEMORY_SPECULATION_H

#include "tests/sim/memory/stale_reads.h"

/* Each does nothing while the assumption stands. */
void speculation_load(Thread *thread, const Instruction *in, Cell cell, const void *data);
void speculation_store(Thread *thread, Cell cell);
void speculation_close(Thread *thread);

#endif
