/* Loads that a later store of their thread overtakes.
 *
 * A load need not return before its result is used, so an independent store may go first. By the
 * seed, such a load is made again at its first use, or at a fence, barrier or access to the same
 * bytes. A strong one then gets the later value. A weak one that would is a data race, and stops
 * the run. A thread has one late load at a time. */
#ifndef SIM_MEMORY_LATE_LOADS_H
#define SIM_MEMORY_LATE_LOADS_H

#include "tests/sim/machine/machine.h"

/* Sets may_be_late on the kernel's loads, once its registers are assigned. */
void late_loads_mark(Kernel *kernel);

/* Follows such a load, which has just read data. */
__attribute__((noinline)) void late_loads_begin(Thread *thread, const Instruction *in,
                                                uint64_t address, const char *data);

/* Takes the place of thread_run's loop until the late load has been made, or the turn ends. */
__attribute__((noinline)) void late_loads_run(Thread *thread);

#endif
