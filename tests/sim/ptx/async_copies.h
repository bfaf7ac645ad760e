/* cp.async. By the seed a copy is made at once, or only at the wait that covers it. */
#ifndef SIM_PTX_ASYNC_COPIES_H
#define SIM_PTX_ASYNC_COPIES_H

#include "tests/sim/machine/machine.h"

/* Makes all of a thread's copies that are left, as it exits. */
void async_copies_finish(Thread *thread);

#endif
