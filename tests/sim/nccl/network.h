/* Puts in flight between GPUs, which are ordered as little as NCCL's GIN promises.
 *
 * A put is cut into pieces. Each is read from the source at a seeded tick, and lands at a later
 * one. The put completes once all have been read, whether or not they have landed. Its signal waits
 * for its own pieces and, unless it is weak, those of the earlier puts on its route. */
#ifndef SIM_NCCL_NETWORK_H
#define SIM_NCCL_NETWORK_H

#include "tests/sim/machine/machine.h"
#include "tests/sim/memory/memory.h"

typedef struct {
  Home source; /* with no allocation, the bytes are those of value */
  Home destination;
  uint64_t bytes, value;
  Home signal, counter; /* 64 bits each, or no allocation */
  uint64_t increment;   /* of the signal */
  bool is_weak;         /* the signal */
  uint64_t step;        /* with --report: of the launch that posted it */
  Depth depth;
} Put;

typedef struct Transfer Transfer;

/* From one GPU to another on one context. The caller sets the first three members. */
typedef struct {
  int from, to;
  Home consumed;   /* 32 bits that count completed puts, up to the first that is not */
  uint64_t cutoff; /* once either end has died, the last tick at which it works */
  bool broken;     /* nothing more arrives or completes */
  Transfer *head, *tail;
} Route;

void network_send(Route *route, const Put *put);

/* Does what is due by a tick. Returns the tick of the next event, or NEVER. */
uint64_t network_run_until(uint64_t tick);

/* Frees what a broken route never finished. No event may be left. */
void network_forget(Route *route);

#endif
