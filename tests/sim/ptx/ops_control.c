/* Branches, exits, and the instructions at which a block's or a warp's threads synchronize.
 *
 * A thread that waits has already stepped past its instruction. The last to arrive gives every
 * thread its result, and one that has exited is not waited for. */
#include "tests/sim/memory/store_buffer.h"
#include "tests/sim/profile/trace.h"
#include "tests/sim/ptx/decode.h"

enum { BARRIER_SYNC, BARRIER_OR, BARRIER_AND, BARRIER_POPC };
enum {
  SHUFFLE_UP,
  SHUFFLE_DOWN,
  SHUFFLE_BFLY,
  SHUFFLE_IDX,
  VOTE_ALL,
  VOTE_ANY,
  VOTE_BALLOT,
  MATCH_ANY,
  MATCH_ALL,
  WARP_ELECT,
  WARP_SYNC,
  WARP_ADD,
  WARP_MIN,
  WARP_MAX,
  WARP_AND,
  WARP_OR,
  WARP_XOR
};

static void run_branch(Thread *thread, const Instruction *in) {
  thread->next = thread_kernel(thread)->code + in->offset;
}

static void run_trap(Thread *thread, const Instruction *in) {
  stop("a kernel trapped\n  on %s", describe_thread(thread, in));
}

static void run_sleep(Thread *thread, const Instruction *in) { thread_observe(thread, in, 0, 0); }

static void suspend(Thread *thread, ThreadState state) {
  if (state != THREAD_DONE)
    store_buffer_release(thread, SCOPE_BLOCK); /* to those that it waits for */
  thread_set_state(thread, state);
  thread->budget = 0;
}

/* ---- Block barriers ---- */

static uint32_t barrier_of(const Thread *thread) {
  const Instruction *in = thread->next - 1;
  return (uint32_t)OPERAND(in->results);
}

static void release_barrier(Block *block, uint32_t barrier) {
  if (block->running == 0 || block->arrived[barrier] != block->running) return;
  block->arrived[barrier] = 0;
  block->barriers++;
  uint32_t votes = 0;
  for (uint32_t i = 0; i < block->threads; i++) {
    const Thread *thread = block_thread(block, i);
    const Instruction *in = thread->next - 1;
    if (thread->state != THREAD_DONE && in->results != 0) votes += predicate(thread, in, 2);
  }
  for (uint32_t i = 0; i < block->threads; i++) {
    Thread *thread = block_thread(block, i);
    const Instruction *in = thread->next - 1;
    if (thread->state == THREAD_DONE) continue;
    thread_set_state(thread, THREAD_READY);
    thread->last_barrier = block->barriers;
    if (in->operation == BARRIER_OR) OPERAND(0) = votes != 0;
    if (in->operation == BARRIER_AND) OPERAND(0) = votes == block->running;
    if (in->operation == BARRIER_POPC) OPERAND(0) = votes;
  }
  if (is_tracing()) trace_meet(block, 0, block->threads);
}

static void run_barrier(Thread *thread, const Instruction *in) {
  uint32_t barrier = barrier_of(thread);
  if (barrier >= BARRIERS)
    stop("there is no barrier %u\n  for %s", barrier, describe_thread(thread, in));
  suspend(thread, THREAD_AT_BARRIER);
  thread->block->arrived[barrier]++;
  release_barrier(thread->block, barrier);
}

/* ---- Warps ---- */

static uint32_t member_mask(const Thread *thread) {
  const Instruction *in = thread->next - 1;
  return (uint32_t)OPERAND(in->operand_count - 1);
}

/* The lane that a shuffle reads, or -1 if that is out of range. */
static int shuffle_source(const Thread *thread, const Instruction *in) {
  int lane = (int)(thread->index % WARP_SIZE), b = (int)(OPERAND(in->results + 1) & 31);
  int c = (int)(OPERAND(in->results + 2) & 0x1F1F), segment = c >> 8;
  int bound = (lane & segment) | (c & 31 & ~segment);
  if (in->operation == SHUFFLE_UP) return lane - b >= bound ? lane - b : -1;
  int source = (lane & segment) | (b & ~segment);
  if (in->operation == SHUFFLE_DOWN) source = lane + b;
  if (in->operation == SHUFFLE_BFLY) source = lane ^ b;
  return source <= bound ? source : -1;
}

static uint64_t reduce_over_warp(const Instruction *in, const uint64_t *offered, uint32_t present) {
  int64_t result = (int64_t)extend(offered[__builtin_ctz(present)], in->type);
  while ((present &= present - 1) != 0) {
    int64_t x = (int64_t)extend(offered[__builtin_ctz(present)], in->type);
    const int64_t results[] = {
        result + x, x < result ? x : result, x > result ? x : result, result & x, result | x,
        result ^ x};
    result = results[in->operation - WARP_ADD];
  }
  return (uint64_t)result;
}

static void finish_match(Thread *thread, const Instruction *in, const uint64_t *offered,
                         uint32_t present) {
  uint32_t alike = 0;
  uint64_t own = extend(offered[thread->index % WARP_SIZE], in->type);
  for (uint32_t lane = 0; lane < WARP_SIZE; lane++) {
    alike |= (uint32_t)(extend(offered[lane], in->type) == own) << lane & present;
  }
  OPERAND(0) = in->operation == MATCH_ANY || alike == present ? alike : 0;
  if (in->results == 2) OPERAND(1) = alike == present;
}

static void finish_warp_instruction(Thread *thread, const uint64_t *offered, uint32_t present,
                                    uint32_t votes) {
  const Instruction *in = thread->next - 1;
  thread_set_state(thread, THREAD_READY);
  thread->last_barrier = thread->block->barriers;
  if (in->operation == MATCH_ANY || in->operation == MATCH_ALL) {
    finish_match(thread, in, offered, present);
  }
  if (in->operation == WARP_ELECT) {
    OPERAND(0) = (uint64_t)__builtin_ctz(present);
    OPERAND(1) = OPERAND(0) == thread->index % WARP_SIZE;
  }
  if (in->operation == VOTE_ALL) OPERAND(0) = votes == present;
  if (in->operation == VOTE_ANY) OPERAND(0) = votes != 0;
  if (in->operation == VOTE_BALLOT) OPERAND(0) = votes;
  if (in->operation >= WARP_ADD) OPERAND(0) = reduce_over_warp(in, offered, present);
  if (in->operation > SHUFFLE_IDX) return;
  int source = shuffle_source(thread, in);
  OPERAND(0) = offered[source < 0 ? thread->index % WARP_SIZE : (uint32_t)source];
  if (in->results == 2) OPERAND(1) = source >= 0;
}

static void release_warp(const Thread *waiter) {
  Block *block = waiter->block;
  uint32_t first = waiter->index / WARP_SIZE * WARP_SIZE, mask = member_mask(waiter);
  uint64_t offered[WARP_SIZE];
  uint32_t present = 0, votes = 0;
  for (uint32_t lane = 0; lane < WARP_SIZE; lane++) {
    offered[lane] = 0xBAD0BAD0; /* undefined */
    if (!(mask >> lane & 1) || first + lane >= block->threads) continue;
    const Thread *thread = block_thread(block, first + lane);
    if (thread->state == THREAD_DONE) continue;
    if (thread->state != THREAD_AT_WARP || member_mask(thread) != mask) return;
    const Instruction *in = thread->next - 1;
    if (in->operation != waiter->next[-1].operation) return;
    present |= 1U << lane;
    offered[lane] = OPERAND(in->results);
    votes |= (uint32_t)predicate(thread, in, in->results) << lane;
  }
  block->barriers++;
  for (uint32_t lane = 0; lane < WARP_SIZE; lane++) {
    if (!(present >> lane & 1)) continue;
    finish_warp_instruction(block_thread(block, first + lane), offered, present, votes);
  }
  if (is_tracing()) trace_meet(block, first, first + WARP_SIZE);
}

static void run_warp(Thread *thread, const Instruction *in) {
  if (!(member_mask(thread) >> thread->index % WARP_SIZE & 1)) {
    stop("a thread is not in its own member mask\n  on %s", describe_thread(thread, in));
  }
  suspend(thread, THREAD_AT_WARP);
  release_warp(thread);
}

/* Threads never run in step here, so each finds itself alone. */
static void run_active_mask(Thread *thread, const Instruction *in) {
  OPERAND(0) = 1U << thread->index % WARP_SIZE;
}

/* ---- Dependent launch, and the end ---- */

static void trigger(Thread *thread) {
  if (thread->triggered) return;
  thread->triggered = true;
  machine.changes++;
  if (--thread->block->untriggered == 0) thread->block->launch->triggered++;
}

/* What comes after the trigger is what a dependent kernel may miss, so it is often late. */
static void run_launch_dependents(Thread *thread, const Instruction *in) {
  (void)in;
  trigger(thread);
  if (options()->orderly) return;
  thread->wakes = choose_later_tick();
  thread->budget = 0;
}

static void run_wait_for_prerequisite(Thread *thread, const Instruction *in) {
  if (thread->block->launch->follows_unfinished) {
    thread->anchor = (Anchor){.in = in};
    thread->spun = true;
    thread_retry(thread);
  } else {
    stale_reads_acquire(thread->block);
  }
}

static void run_exit(Thread *thread, const Instruction *in) {
  (void)in;
  Block *block = thread->block;
  suspend(thread, THREAD_DONE);
  block->running--;
  machine.changes++;
  trigger(thread);
  for (uint32_t barrier = 0; barrier < BARRIERS; barrier++) release_barrier(block, barrier);
  uint32_t first = thread->index / WARP_SIZE * WARP_SIZE;
  for (uint32_t i = first; i < first + WARP_SIZE && i < block->threads; i++) {
    if (block_thread(block, i)->state == THREAD_AT_WARP) release_warp(block_thread(block, i));
  }
}

/* ---- Decoding ---- */

static void decode_without_result(Decoder *d, Execute *execute, int operands) {
  expect_operands(d, operands);
  d->in->results = 0;
  d->in->execute = execute;
}

static void decode_branch(Decoder *d) {
  take(d, "uni");
  d->in->jumps = true;
  decode_without_result(d, run_branch, 0);
}

static void decode_exit(Decoder *d) {
  take(d, "uni");
  d->in->exits = true;
  decode_without_result(d, token_is(d->opcode, "trap") ? run_trap : run_exit, 0);
}

static void decode_sleep(Decoder *d) {
  take(d, "u32");
  decode_without_result(d, run_sleep, 1);
}

static void decode_barrier(Decoder *d) {
  Instruction *in = d->in;
  in->role = ROLE_BARRIER;
  take(d, "cta");
  take(d, "aligned");
  if (take(d, "red")) {
    in->operation = (uint8_t)(1 + take_one_of(d, "or and popc"));
    in->type = take_type(d);
    in->execute = run_barrier;
    expect_operands(d, 3);
  } else if (take(d, "warp")) {
    take(d, "sync");
    in->operation = WARP_SYNC;
    decode_without_result(d, run_warp, 1);
  } else {
    take(d, "sync");
    decode_without_result(d, run_barrier, 1);
  }
}

static void decode_warp(Decoder *d) {
  Instruction *in = d->in;
  bool votes = token_is(d->opcode, "vote");
  int mode = take_one_of(d, votes ? "all any ballot" : "up down bfly idx");
  in->operation = (uint8_t)(votes ? VOTE_ALL + mode : mode);
  in->type = take_type(d);
  in->results = (uint8_t)d->group_size[0];
  in->execute = run_warp;
  if (mode < 0 || !take(d, "sync") || in->operand_count != in->results + (votes ? 2 : 4)) {
    decode_reject(d, "unsupported instruction");
  }
}

static void decode_match(Decoder *d) {
  Instruction *in = d->in;
  int mode = take_one_of(d, "any all");
  in->operation = (uint8_t)(MATCH_ANY + mode);
  in->type = take_type(d);
  in->results = (uint8_t)d->group_size[0];
  in->execute = run_warp;
  if (mode < 0 || !take(d, "sync") || in->operand_count != in->results + 2) {
    decode_reject(d, "unsupported instruction");
  }
}

static void decode_elect(Decoder *d) {
  d->in->operation = WARP_ELECT;
  d->in->results = 2;
  d->in->execute = run_warp;
  if (!take(d, "sync") || d->group_size[0] != 2 || d->in->operand_count != 3) {
    decode_reject(d, "unsupported instruction");
  }
}

static void decode_redux(Decoder *d) {
  int operation = take_one_of(d, "add min max and or xor");
  if (operation < 0 || !take(d, "sync")) decode_reject(d, "unsupported instruction");
  d->in->operation = (uint8_t)(WARP_ADD + operation);
  d->in->type = take_type(d);
  d->in->execute = run_warp;
  if (d->in->type.bits != 32) decode_reject(d, "unsupported type");
  expect_operands(d, 3);
}

static void decode_active_mask(Decoder *d) {
  take(d, "b32");
  d->in->execute = run_active_mask;
  expect_operands(d, 1);
}

static void decode_dependency(Decoder *d) {
  int action = take_one_of(d, "wait launch_dependents");
  if (action < 0) decode_reject(d, "unsupported instruction");
  decode_without_result(d, action == 0 ? run_wait_for_prerequisite : run_launch_dependents, 0);
}

const Opcode control_opcodes[] = {
    {"bra", decode_branch, 0, 0},
    {"ret", decode_exit, 0, 0},
    {"exit", decode_exit, 0, 0},
    {"trap", decode_exit, 0, 0},
    {"nanosleep", decode_sleep, 0, 0},
    {"bar", decode_barrier, 0, 0},
    {"barrier", decode_barrier, 0, 0},
    {"shfl", decode_warp, 0, 0},
    {"vote", decode_warp, 0, 0},
    {"match", decode_match, 0, 0},
    {"elect", decode_elect, 0, 0},
    {"redux", decode_redux, 0, FOR_INTEGERS},
    {"activemask", decode_active_mask, 0, 0},
    {"griddepcontrol", decode_dependency, 0, 0},
    {0},
};
