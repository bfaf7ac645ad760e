/* The file that --report writes when the program exits. */
#ifndef SIM_PROFILE_REPORT_H
#define SIM_PROFILE_REPORT_H

#include "tests/sim/machine/machine.h"

/* Keeps the record of a launch that has finished. */
void report_launch(const Launch *launch);

/* Counts a store that a launch of that step makes to another GPU. */
void report_arrival(int gpu, uint64_t step, uint64_t bytes);

#endif
