/* Calls of device functions. Each call has a frame in the thread's local memory, for its .param and
 * .local variables. All routines use the same registers, and the caller's are saved meanwhile. */
#ifndef SIM_PTX_CALLS_H
#define SIM_PTX_CALLS_H

#include "tests/sim/machine/machine.h"

/* Its offset is one of the kernel's calls. */
void run_call(Thread *thread, const Instruction *in);
void run_return(Thread *thread, const Instruction *in);

/* Gives the local address of what lies at its offset in the current frame. */
void run_frame_address(Thread *thread, const Instruction *in);

/* For a thread that has ended inside a function. */
void calls_abandon(Thread *thread);

#endif
