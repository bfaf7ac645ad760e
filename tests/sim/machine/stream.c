#include "tests/sim/machine/stream.h"

#include <stdlib.h>

#include "tests/sim/cuda/graph.h"

typedef struct {
  Work work;
  Mark mark;
} Wait;

/* The streams of a GPU that have work. */
typedef struct {
  Stream *legacy;
  Stream **busy;
  int busy_count;
} Queues;

static Queues queues[MAX_GPUS];

/* When no launch is left, all streams move on to the highest step, so ranks fall back in step. */
static uint64_t unfinished_launches, highest_step, common_step;

void *work_create(bool (*advance)(Work *work), size_t bytes) {
  Work *work = allocate(bytes);
  work->advance = advance;
  work->bytes = bytes;
  return work;
}

Stream *stream_create(int gpu, bool blocking) {
  Stream *stream = allocate(sizeof *stream);
  stream->gpu = gpu;
  stream->blocking = blocking;
  return stream;
}

Stream *stream_of(cudaStream_t handle, int gpu) {
  static _Thread_local Stream *own[MAX_GPUS];
  if (handle == NULL || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
    Stream **stream = handle == cudaStreamPerThread ? &own[gpu] : &queues[gpu].legacy;
    if (*stream == NULL) *stream = stream_create(gpu, true);
    return *stream;
  }
  if (handle->destroyed) stop("a stream was used after cudaStreamDestroy");
  return handle;
}

bool mark_reached(const void *mark) {
  const Mark *m = mark;
  return m->stream == NULL || m->stream->completed >= m->position;
}

bool gpu_is_idle(const void *gpu) { return queues[*(const int *)gpu].busy_count == 0; }

static void push(Stream *stream, Work *work) {
  Queues *own = &queues[stream->gpu];
  if (stream->head == NULL) {
    *APPEND(own->busy, own->busy_count) = stream;
    stream->head = work;
  } else {
    stream->tail->next = work;
  }
  stream->tail = work;
  stream->submitted++;
}

static bool advance_wait(Work *work) { return mark_reached(&((Wait *)work)->mark); }

void stream_submit_wait(Stream *stream, Mark mark) {
  if (mark.step > stream->step) stream->step = mark.step;
  if (mark_reached(&mark)) return;
  Wait *wait = work_create(advance_wait, sizeof *wait);
  wait->mark = mark;
  push(stream, &wait->work);
}

Mark stream_mark(Stream *stream) {
  if (stream->capture != NULL)
    stop("a call that cannot be captured was made on a capturing stream");
  const Queues *own = &queues[stream->gpu];
  for (int i = 0; stream->blocking && i < own->busy_count; i++) {
    Stream *other = own->busy[i];
    if (other != stream && other->blocking && (stream == own->legacy || other == own->legacy)) {
      stream_submit_wait(stream, (Mark){other, other->submitted, other->step});
    }
  }
  return (Mark){stream, stream->submitted, stream->step};
}

static uint64_t next_step(Stream *stream) {
  if (unfinished_launches++ == 0) common_step = highest_step;
  if (stream->step < common_step) stream->step = common_step;
  if (++stream->step > highest_step) highest_step = stream->step;
  return stream->step;
}

void stream_submit(Stream *stream, Work *work) {
  if (stream->capture != NULL) {
    graph_add_work(stream, work);
    return;
  }
  stream_mark(stream);
  if (work->is_launch) work->step = next_step(stream);
  push(stream, work);
}

static void advance_stream(Stream *stream) {
  Work *work = stream->head;
  work->offered = work->is_first = true;
  if (work->advance(work)) {
    stream->head = work->next;
    stream->completed++;
    unfinished_launches -= work->is_launch;
    machine.changes++;
    free(work);
    return;
  }
  for (; work->lets_overlap && work->next != NULL && work->next->may_overlap; work = work->next) {
    work->next->advance(work->next);
  }
}

/* Returns whether a stream was passed over, as the seed may decide. */
static bool advance_streams(Queues *own) {
  bool passed_over = false;
  int kept = 0;
  for (int i = 0; i < own->busy_count; i++) {
    Stream *stream = own->busy[i];
    if (!stream->head->offered && choose(2) == 0) {
      passed_over = true;
    } else {
      advance_stream(stream);
    }
    if (stream->head != NULL) own->busy[kept++] = stream;
  }
  own->busy_count = kept;
  return passed_over;
}

Sweep streams_step(void) {
  uint64_t changes = machine.changes;
  bool passed_over = false;
  for (uint64_t gpu = 0; gpu < options()->gpus; gpu++) passed_over |= advance_streams(&queues[gpu]);
  Sweep sweep = scheduler_sweep();
  return passed_over || machine.changes != changes ? SWEEP_BUSY : sweep;
}
