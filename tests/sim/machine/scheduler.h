/* Decides which blocks are resident and which thread runs next, by the seed alone. */
#ifndef SIM_MACHINE_SCHEDULER_H
#define SIM_MACHINE_SCHEDULER_H

#include "tests/sim/machine/machine.h"

typedef enum {
  SWEEP_BUSY,    /* something changed, or may yet */
  SWEEP_POLLING, /* every thread waits, and some of them poll */
  SWEEP_STILL    /* no thread can run */
} Sweep;

/* How many blocks of this size one multiprocessor holds. */
uint32_t blocks_per_processor(uint32_t threads, uint64_t shared_bytes);

/* Starts as many of the launch's remaining blocks as its GPU has room for. */
void scheduler_admit(Launch *launch);

/* Gives each resident thread a turn of seeded length, in a seeded order. */
Sweep scheduler_sweep(void);

/* After a sweep of nothing but polling, moves the clock on, ever faster while nothing changes.
 * Returns false once the wait has outlasted any sensible deadline, and had time to notice. */
bool scheduler_pass_time(void);

/* Stops the run with a list of the threads that keep `what` from returning. */
__attribute__((noreturn)) void scheduler_report_hang(const char *what);

#endif
