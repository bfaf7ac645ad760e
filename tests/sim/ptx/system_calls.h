/* The functions that the driver gives a kernel: those behind printf and assert. */
#ifndef SIM_PTX_SYSTEM_CALLS_H
#define SIM_PTX_SYSTEM_CALLS_H

#include "tests/sim/machine/machine.h"

/* Runs a function that the module only declares, or stops the run with its name. */
void system_call(Thread *thread, const Instruction *in, Token name, const Call *call);

#endif
