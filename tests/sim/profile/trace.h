/* What --report counts: a launch's instructions, its traffic and its critical path.
 *
 * It watches instructions from outside, in a loop of its own, so that other runs pay nothing.
 * tests/sim/README.md gives the rules. */
#ifndef SIM_PROFILE_TRACE_H
#define SIM_PROFILE_TRACE_H

#include "tests/sim/machine/machine.h"

static inline bool is_tracing(void) { return options()->report != NULL; }

void trace_start(Block *block);
void trace_finish(Block *block);

/* Takes the place of thread_run's loop, and would slow that if it were inlined. */
__attribute__((noinline)) void trace_run(Thread *thread, int budget);

/* The depths of a thread's registers. */
Depth *trace_depths(const Thread *thread);

/* Joins the depths of those of the threads from first to end that the latest barrier let go. */
void trace_meet(const Block *block, uint32_t first, uint32_t end);

/* Notes a write that the network makes for a launch of that step. */
void trace_note_write(uint64_t key, uint64_t bytes, uint64_t step, Depth depth);

/* Lets go the shallowest of the writes that are held in these blocks, if there are any.
 * Writes are made in order of depth, so that no thread runs ahead and lends its depth to another
 * that would not have had to wait for it. */
bool trace_release_writes(Block *const *blocks, int count);

#endif
