/* NCCL's GIN proxy: the host thread that takes descriptors from a kernel's rings, checks them, and
 * hands their puts to the network. A communicator has a ring for each context and peer. */
#ifndef SIM_NCCL_PROXY_H
#define SIM_NCCL_PROXY_H

#include "tests/sim/machine/machine.h"
#include "tests/sim/memory/memory.h"
#include "tests/sim/nccl/structs.h"

struct ncclComm;
typedef struct Proxy Proxy;

/* Starts the communicator's proxy if need be, and sets aside signals and counters. */
GinShare proxy_share(struct ncclComm *comm, uint32_t signals, uint32_t counters);

/* They may be given out again, and are not cleared. */
void proxy_take_back(struct ncclComm *comm, GinShare share);

void proxy_stop(struct ncclComm *comm);

/* Whether a store to a ring is the first of a descriptor. */
bool proxy_begins_descriptor(const Target *target);

/* Notes that such a store has been issued. */
void proxy_note_post(const Thread *thread, const Instruction *in, const Target *target,
                     const void *data, size_t bytes);

/* Serves every ring and the network. Returns the tick at which there is more to do, or NEVER. */
uint64_t proxy_serve(void);

/* Finishes every put that can be finished, before memory goes away. */
void proxy_drain(void);

/* What a poll of this address waits for, or null if that is not a proxy's. */
const char *proxy_describe(uint64_t address);

#endif
