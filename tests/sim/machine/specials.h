/* The special registers that keep their value while a thread runs: all but the clocks. */
#ifndef SIM_MACHINE_SPECIALS_H
#define SIM_MACHINE_SPECIALS_H

#include "tests/sim/machine/machine.h"

/* The number of a register such as %tid.x, or -1. */
int special_named(Token word);

uint64_t special_value(const Thread *thread, uint64_t special);

#endif
