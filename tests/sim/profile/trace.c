#include "tests/sim/profile/trace.h"

#include <stdlib.h>
#include <string.h>

#include "tests/sim/memory/access.h"
#include "tests/sim/memory/memory.h"
#include "tests/sim/profile/report.h"
#include "tests/sim/ptx/decode.h"

#define MAX_ATTEMPTS 128

/* What a failed poll takes back. */
typedef struct {
  Depth floor;  /* nothing is issued before it */
  Depth loaded; /* every load has returned */
  uint64_t instructions;
} Progress;

/* A strong load since the thread's last write. If its address is loaded again, a poll has failed.
 */
typedef struct {
  uint64_t address;
  Depth operands; /* of the first attempt, since later ones may be guarded by its result */
  Depth received; /* the earliest that it could have seen its value, if this step wrote that */
  Progress before;
  bool undone; /* with an earlier load of the same loop */
} Attempt;

struct Trace {
  Progress now;
  Depth received;                    /* by undone loads: the next write still follows them */
  Depth stored_here, stored_outside; /* its writes have been acknowledged */
  Depth operands;                    /* of the instruction at which it waits or is held */
  Attempt *attempts;
  int attempt_count;
  bool has_sent;               /* to a peer */
  bool retried;                /* since its last barrier */
  const Instruction *met_last; /* with no write since */
  Progress before_meeting;
  Depth *local; /* for each word of local memory */
  Depth registers[];
};

/* Writes up to this step and depth may be made. */
typedef struct {
  uint64_t step;
  Depth depth;
} Frontier;

static Frontier frontier;

static size_t words_in(uint64_t bytes) { return round_up(bytes, DEPTH_WORD) / DEPTH_WORD; }

static void deepen(Depth *depth, Depth other) { *depth = deeper(*depth, other); }

void trace_start(Block *block) {
  const Kernel *kernel = block->launch->kernel;
  size_t depths = (size_t)kernel->register_count + words_in(kernel->local_bytes);
  block->shared_depths = allocate(words_in(block->launch->shared_bytes) * sizeof(Depth));
  for (uint32_t i = 0; i < block->threads; i++) {
    Trace *trace = allocate(sizeof *trace + depths * sizeof(Depth));
    trace->local = trace->registers + kernel->register_count;
    block_thread(block, i)->trace = trace;
  }
}

void trace_finish(Block *block) {
  Counts *counts = &block->launch->counts;
  for (uint32_t i = 0; i < block->threads; i++) {
    Trace *trace = block_thread(block, i)->trace;
    deepen(&counts->depth, deeper(deeper(trace->now.floor, trace->now.loaded), trace->received));
    if (trace->now.instructions > counts->path_instructions) {
      counts->path_instructions = trace->now.instructions;
    }
    free(trace->attempts);
    free(trace);
  }
  free(block->shared_depths);
}

Depth *trace_depths(const Thread *thread) { return thread->trace->registers; }

static void set_results(Trace *trace, const Instruction *in, Depth depth) {
  for (int k = 0; k < in->results; k++) trace->registers[in->operand[k]] = depth;
}

/* ---- Polls ---- */

static void undo_from(Trace *trace, const Attempt *first) {
  for (Attempt *later = trace->attempts; later < trace->attempts + trace->attempt_count; later++) {
    if (later->undone || later->before.instructions < first->before.instructions) continue;
    later->undone = true;
    deepen(&trace->received, later->received);
  }
  trace->now = first->before;
  trace->retried = true;
}

/* Notes a strong load, and takes back the loop's last pass if the load is a repeat. */
static Attempt *attempt_load(Trace *trace, uint64_t address) {
  Attempt *attempt = trace->attempts, *end = attempt + trace->attempt_count;
  while (attempt < end && attempt->address != address) attempt++;
  if (attempt == end) {
    if (trace->attempt_count == MAX_ATTEMPTS) {
      memmove(trace->attempts, trace->attempts + 1, (size_t)--trace->attempt_count * sizeof *end);
    }
    attempt = APPEND(trace->attempts, trace->attempt_count);
    *attempt = (Attempt){.address = address, .operands = trace->operands};
  } else if (!attempt->undone) {
    undo_from(trace, attempt);
  }
  attempt->undone = false;
  attempt->before = trace->now;
  return attempt;
}

/* ---- Memory ---- */

/* An access that has been checked and made. */
typedef struct {
  Target target;
  uint64_t bytes;
  bool outside; /* it leaves the GPU */
  bool to_peer; /* and not for the host */
} Access;

/* A write that leaves part of a word, or combines with it, keeps what was there as a dependence. */
static bool overwrites(const Instruction *in) {
  return in->role == ROLE_STORE && access_bytes(in) >= DEPTH_WORD;
}

/* Shared and local memory pass a depth on, and add nothing. */
static void follow_near(const Thread *thread, const Instruction *in, uint64_t address) {
  Trace *trace = thread->trace;
  Space space = space_of(in, address);
  Depth depth = deeper(trace->operands, trace->now.floor), result = depth;
  if (space != SPACE_PARAM) {
    Block *const *blocks = thread->block->cluster->blocks;
    Depth *words = trace->local;
    if (space == SPACE_SHARED) words = blocks[shared_rank(thread->block, address)]->shared_depths;
    words += address % SHARED_WINDOW / DEPTH_WORD;
    for (size_t w = 0; w < words_in(access_bytes(in)); w++) {
      deepen(&result, words[w]);
      if (in->role != ROLE_LOAD) words[w] = overwrites(in) ? depth : deeper(depth, words[w]);
    }
  }
  set_results(trace, in, result);
  if (in->acquires) deepen(&trace->now.floor, result);
}

/* The deepest write among those that the access overlaps. Returns whether there is any. */
static bool find_writes(const Launch *launch, const Access *access, Depth *depth) {
  bool any = false;
  for (int copy = 0; copy < access->target.count; copy++) {
    for (uint64_t at = 0; at < access->bytes; at += DEPTH_WORD) {
      const Written *written = depth_written(target_key(&access->target, copy) + at);
      if (written->step < launch->step) continue;
      deepen(depth, written->depth);
      any = true;
    }
  }
  return any;
}

static void follow_load(const Thread *thread, const Instruction *in, const Access *access,
                        uint64_t address) {
  Trace *trace = thread->trace;
  Launch *launch = thread->block->launch;
  Attempt *attempt = in->strong && in->role == ROLE_LOAD ? attempt_load(trace, address) : NULL;
  Depth issued = deeper(attempt != NULL ? attempt->operands : trace->operands, trace->now.floor);
  Depth written = 0, latency = access->outside ? 2 * CROSSING : ROUND_TRIP;
  bool received = find_writes(launch, access, &written);
  Depth depth = deeper(issued, written) + latency;
  if (attempt != NULL) attempt->received = received ? written + latency : 0;
  set_results(trace, in, depth);
  deepen(&trace->now.loaded, depth);
  if (access->to_peer) launch->counts.bytes_loaded += access->bytes;
}

static void note_word(uint64_t key, uint64_t step, Depth depth, bool replaces) {
  Written *written = depth_written(key);
  if (replaces || written->step < step) written->depth = 0;
  deepen(&written->depth, depth);
  written->step = step;
}

void trace_note_write(uint64_t key, uint64_t bytes, uint64_t step, Depth depth) {
  for (uint64_t at = key - key % DEPTH_WORD; at < key + bytes; at += DEPTH_WORD) {
    note_word(at, step, depth, false);
  }
}

static void count_send(Trace *trace, Launch *launch, const Access *access) {
  launch->counts.bytes_sent += access->bytes;
  for (int copy = 0; copy < access->target.count; copy++) {
    int peer = target_gpu(&access->target, copy);
    if (peer == launch->gpu) continue;
    report_arrival(peer, launch->step, access->bytes);
    if (!trace->has_sent) launch->counts.first_peers[peer / 64] |= UINT64_C(1) << peer % 64;
  }
  trace->has_sent = true;
}

static void follow_write(const Thread *thread, const Instruction *in, const Access *access) {
  Trace *trace = thread->trace;
  Launch *launch = thread->block->launch;
  Depth issued = deeper(trace->operands, trace->now.floor);
  Depth landed = issued + (access->outside ? CROSSING : 0);
  for (int copy = 0; copy < access->target.count; copy++) {
    for (uint64_t at = 0; at < access->bytes; at += DEPTH_WORD) {
      note_word(target_key(&access->target, copy) + at, launch->step, landed, overwrites(in));
    }
  }
  deepen(&launch->counts.depth, landed);
  if (access->outside) deepen(&trace->stored_outside, landed + CROSSING);
  if (!access->outside) deepen(&trace->stored_here, landed + ROUND_TRIP);
  if (access->to_peer) count_send(trace, launch, access);
  trace->attempt_count = 0;
  trace->met_last = NULL;
}

static void follow_global(const Thread *thread, const Instruction *in, uint64_t address) {
  int gpu = thread->block->launch->gpu;
  Access access = {.bytes = access_bytes(in)};
  memory_resolve(gpu, address, access.bytes, &access.target);
  int home = target_gpu(&access.target, 0);
  access.outside = access.target.multicast || home != gpu;
  access.to_peer = access.outside && home >= 0;
  if (in->results > 0) follow_load(thread, in, &access, address);
  if (in->role != ROLE_LOAD) follow_write(thread, in, &access);
  if (in->acquires) deepen(&thread->trace->now.floor, thread->trace->registers[in->operand[0]]);
}

/* What a fence waits for. */
static void follow_fence(Trace *trace, const Instruction *in) {
  deepen(&trace->now.floor, trace->now.loaded);
  if (in->releases && in->scope >= SCOPE_GPU) deepen(&trace->now.floor, trace->stored_here);
  if (in->releases && in->scope == SCOPE_SYSTEM) deepen(&trace->now.floor, trace->stored_outside);
}

/* ---- The order of writes ---- */

static Frontier position_of(const Thread *thread) {
  const Trace *trace = thread->trace;
  return (Frontier){thread->block->launch->step, deeper(trace->operands, trace->now.floor)};
}

static bool is_beyond(Frontier a, Frontier b) {
  return a.step != b.step ? a.step > b.step : a.depth > b.depth;
}

bool trace_release_writes(Block *const *blocks, int count) {
  bool any = false;
  for (int b = 0; b < count; b++) {
    for (uint32_t i = 0; i < blocks[b]->threads; i++) {
      Thread *thread = block_thread(blocks[b], i);
      if (thread->state != THREAD_HELD) continue;
      if (!any || is_beyond(frontier, position_of(thread))) frontier = position_of(thread);
      thread_set_state(thread, THREAD_READY); /* the deeper ones are held again */
      any = true;
    }
  }
  machine.changes += any;
  return any;
}

/* ---- Barriers ---- */

static bool has_just_met(const Thread *thread) {
  return thread->state != THREAD_DONE && thread->last_barrier == thread->block->barriers;
}

/* One that only waits while another polls for it takes back the failed passes too. */
static void arrive(Trace *trace, const Instruction *in, bool any_retried) {
  if (any_retried && !trace->retried && trace->met_last == in) trace->now = trace->before_meeting;
  trace->met_last = in;
  trace->before_meeting = trace->now;
  trace->retried = false;
  if (in->role == ROLE_BARRIER) deepen(&trace->now.floor, trace->now.loaded);
}

void trace_meet(const Block *block, uint32_t first, uint32_t end) {
  if (end > block->threads) end = block->threads;
  bool any_retried = false;
  for (uint32_t i = first; i < end; i++) {
    const Thread *thread = block_thread(block, i);
    any_retried |= has_just_met(thread) && thread->trace->retried;
  }

  Depth floor = 0, operands = 0, stored_here = 0, stored_outside = 0;
  for (uint32_t i = first; i < end; i++) {
    const Thread *thread = block_thread(block, i);
    if (!has_just_met(thread)) continue;
    arrive(thread->trace, thread->next - 1, any_retried);
    deepen(&floor, thread->trace->now.floor);
    deepen(&operands, thread->trace->operands);
    deepen(&stored_here, thread->trace->stored_here);
    deepen(&stored_outside, thread->trace->stored_outside);
  }

  for (uint32_t i = first; i < end; i++) {
    const Thread *thread = block_thread(block, i);
    if (!has_just_met(thread)) continue;
    Trace *trace = thread->trace;
    set_results(trace, thread->next - 1, deeper(floor, operands));
    if (thread->next[-1].role != ROLE_BARRIER) continue;
    trace->now.floor = deeper(floor, operands);
    trace->stored_here = stored_here;
    trace->stored_outside = stored_outside;
  }
}

/* ---- Instructions ---- */

/* Returns whether the instruction was carried out, and need not be tried again. */
static bool run_access(Thread *thread, const Instruction *in) {
  Trace *trace = thread->trace;
  uint64_t address = address_of(thread, in);
  bool global = space_of(in, address) < SPACE_SHARED;
  if (in->releases) follow_fence(trace, in);
  if (global && in->role != ROLE_LOAD) {
    deepen(&trace->now.floor, trace->received);
    if (thread->state == THREAD_READY && is_beyond(position_of(thread), frontier)) {
      thread_set_state(thread, THREAD_HELD);
      thread_retry(thread);
      return false;
    }
  }
  in->execute(thread, in);
  if (thread->next == in) return false;
  (global ? follow_global : follow_near)(thread, in, address);
  return true;
}

static bool run_instruction(Thread *thread, const Instruction *in) {
  Trace *trace = thread->trace;
  Depth guard = trace->registers[in->guard];
  if (in->jumps || in->exits) deepen(&trace->now.floor, guard);
  if ((thread->registers[in->guard] & 1) == in->skip_on) {
    for (int k = 0; k < in->results; k++) deepen(&trace->registers[in->operand[k]], guard);
    return true;
  }

  trace->operands = guard;
  for (int k = in->results; k < in->operand_count; k++) {
    deepen(&trace->operands, trace->registers[in->operand[k]]);
  }
  if (in->role == ROLE_LOAD || in->role == ROLE_STORE || in->role == ROLE_UPDATE) {
    return run_access(thread, in);
  }
  if (in->role == ROLE_FENCE) follow_fence(trace, in);
  set_results(trace, in, trace->operands);
  in->execute(thread, in);
  return in->jumps || thread->next != in;
}

void trace_run(Thread *thread, int budget) {
  for (thread->budget = budget; thread->budget > 0; thread->budget--, machine.executed++) {
    const Instruction *in = thread->next++;
    thread->trace->now.instructions++; /* before a barrier can take it back */
    if (run_instruction(thread, in)) {
      thread->block->launch->counts.instructions++;
    } else {
      thread->trace->now.instructions--;
    }
  }
}
