/* What the stand-ins for NCCL's host calls share. They follow the NCCL whose headers they were
 * built with, failures included. */
#ifndef SIM_NCCL_API_H
#define SIM_NCCL_API_H

#include <nccl.h>
#include <pthread.h>

#include "tests/sim/machine/host.h"
#include "tests/sim/machine/stream.h"
#include "tests/sim/memory/memory.h"
#include "tests/sim/nccl/proxy.h"

#define MAX_WINDOWS 256 /* a window's multicast offset has 44 bits */

typedef struct ncclComm Comm;
typedef struct Task Task;

/* The ranks of one communicator. */
typedef struct {
  uint64_t id;
  int size, joined, left;
  Comm *members[MAX_GPUS];
} World;

typedef struct {
  uint64_t handle; /* the device address of NCCL's struct; 0 for a vacant entry */
  uint64_t base;   /* of the first rank's copy, be that within reach or not */
  uint64_t serial; /* the same on every rank, and GIN's handle for it */
  Home home;
  uint64_t bytes;
  uint64_t resources; /* the memory behind it, if it is a device communicator's own */
} Window;

struct ncclComm {
  World *world;
  int rank, gpu;
  bool blocking;
  ncclResult_t failure; /* sticky */
  Task *tasks;          /* those that wait for the other ranks, oldest first */
  Task *job;            /* a non-blocking group's, until the caller has seen them finish */
  bool polled;          /* since that job began */
  bool revoked;         /* or aborted */
  bool spoilt;          /* 2.28 has refused it GIN */
  Work *collective;     /* that its stream has reached */
  uint64_t queued;      /* collectives, outside graphs */
  pthread_t queuer;     /* of the last */
  uint64_t multicast_base;
  bool multicast_bound; /* once asked for, every later device communicator has it too */
  Window windows[MAX_WINDOWS];
  int window_cursor;
  int registrations; /* of ncclCommRegister */
  GinReach gin;      /* what was first asked for: every later device communicator has GIN too */
  uint64_t proxies;  /* that it has started */
  bool leaving;      /* it has begun to give up windows or signals */
};

/* One rank's part in a collective host call. When every rank's is in, finish does them all. */
struct Task {
  const char *call;
  Comm *comm;
  void (*finish)(Task *const *tasks, int count); /* null if it needs no other rank */
  void *output;
  Home home;
  uint64_t bytes;
  Requirements asked;
  int color, key;
  bool blocking;       /* the communicator that a split makes */
  ncclResult_t result; /* a failure that is set beforehand keeps the rank from joining */
  bool done;
  Task *next_of_comm, *next_in_group;
};

/* Runs a task, at once or at the end of the caller's group, and returns what the call returns. */
ncclResult_t nccl_submit(Task task);

/* The same for a call that returns ncclSuccess while a non-blocking communicator's job runs. */
ncclResult_t nccl_submit_quietly(Task task);

/* Why the communicator takes no call now, or ncclSuccess. */
ncclResult_t nccl_readiness(const Comm *comm);

/* Stops the run if another thread's collective waits for the current GPU. An allocation may wait
 * for that kernel, and then neither ends. */
void nccl_check_allocation(const char *call);

/* Unmaps what a communicator that is being destroyed still has. */
void nccl_drop_windows(Comm *comm);

/* The communicator's teams and abilities. */
Membership nccl_membership(const Comm *comm);

/* Stops the run unless comm is a live communicator. */
void nccl_check(const Comm *comm, const char *call);

#endif
