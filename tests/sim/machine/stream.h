/* Streams: queues of work that start in order, each item when the one before has finished. */
#ifndef SIM_MACHINE_STREAM_H
#define SIM_MACHINE_STREAM_H

#include <cuda_runtime_api.h>

#include "tests/sim/machine/scheduler.h"

typedef struct Work Work;

/* The first member of each kind of work. The stream frees the item when advance returns true. */
struct Work {
  bool (*advance)(Work *work);
  size_t bytes;      /* of the whole item, which a graph copies */
  bool may_overlap;  /* it may start once the item before it has let it */
  bool lets_overlap; /* set by advance */
  bool offered;      /* advance has been called */
  bool is_first;     /* everything before it has finished */
  bool is_launch;
  uint64_t step; /* of a launch: one more than that of the launches that it is queued behind */
  Work *next;
};

typedef struct CUgraph_st Graph;

/* A zeroed item of that many bytes. */
void *work_create(bool (*advance)(Work *work), size_t bytes);

/* Never freed, so that a mark outlives its stream. */
typedef struct CUstream_st {
  int gpu;
  bool blocking; /* it and the legacy default stream wait for each other */
  bool destroyed;
  Graph *capture; /* that takes its work, or null */
  uint64_t submitted, completed;
  uint64_t step; /* the highest that new work comes after */
  Work *head, *tail;
} Stream;

/* A point in a stream. With no stream, it has been reached. */
typedef struct {
  Stream *stream;
  uint64_t position, step;
} Mark;

Stream *stream_create(int gpu, bool blocking);

/* The stream behind a handle; the default streams are those of gpu. */
Stream *stream_of(cudaStream_t handle, int gpu);

void stream_submit(Stream *stream, Work *work);
void stream_submit_wait(Stream *stream, Mark mark);

/* The point after everything that work submitted now would wait for. */
Mark stream_mark(Stream *stream);

/* Conditions for host_wait: a Mark, and the int number of a GPU. */
bool mark_reached(const void *mark);
bool gpu_is_idle(const void *gpu);

/* Advances every stream, then sweeps the threads. */
Sweep streams_step(void);

#endif
