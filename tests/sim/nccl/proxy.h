/* NCCL's GIN proxy: the host thread that takes descriptors from a kernel's rings, checks them, and
 * hands their puts to the network. It has a ring for each context and peer. Through 2.29 the device
 * communicators of a communicator share one proxy's contexts, and from 2.30 each has its own. */
#ifndef SIM_NCCL_PROXY_H
#define SIM_NCCL_PROXY_H

#include "tests/sim/machine/machine.h"
#include "tests/sim/memory/memory.h"
#include "tests/sim/nccl/structs.h"

struct ncclComm;

/* Starts a proxy if need be, and sets aside signals and counters. */
GinShare proxy_share(struct ncclComm *comm, const Requirements *asked);

/* Shared ones may be given out again, and are not cleared. */
void proxy_take_back(struct ncclComm *comm, GinShare share);

void proxy_stop(struct ncclComm *comm);

/* Whether a store to a ring is the first of a descriptor. */
bool proxy_begins_descriptor(const Target *target);

/* Notes that a store to a ring has been issued. */
void proxy_note_store(const Thread *thread, const Instruction *in, const Target *target,
                      const void *data, size_t bytes);

/* Serves every ring and the network. Returns the tick at which there is more to do, or NEVER. */
uint64_t proxy_serve(void);

/* Finishes every put that can be finished, before memory goes away. */
void proxy_drain(void);

/* What a poll of this address waits for, or null if that is not a proxy's. */
const char *proxy_describe(uint64_t address);

#endif
