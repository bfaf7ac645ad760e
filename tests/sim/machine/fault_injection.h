/* A GPU or a node that stalls or dies at a chosen store or put to a peer. */
#ifndef SIM_MACHINE_FAULT_INJECTION_H
#define SIM_MACHINE_FAULT_INJECTION_H

#include "tests/sim/machine/machine.h"

/* Counts a store or a put to another GPU. Returns false if the thread's GPU stops before making it.
 */
bool fault_injection_allows_store(const Thread *thread);

bool gpu_is_dead(int gpu);
bool gpu_is_stalled(int gpu);

/* The time to jump to instead of `wanted`. The clock lingers just before a stall ends, so that
 * threads which read it only now and then still notice a deadline that fell within the stall. */
uint64_t fault_injection_limit_jump(uint64_t wanted);

#endif
