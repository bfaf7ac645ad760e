/* The instructions at which a warp's threads synchronize. */
#include "tests/sim/profile/trace.h"
#include "tests/sim/ptx/decode.h"
#include "tests/sim/ptx/synchronize.h"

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

static uint32_t member_mask(const Thread *thread) {
  const Instruction *in = thread->next - 1;
  return in->for_warp != NULL ? UINT32_MAX : (uint32_t)OPERAND(in->operand_count - 1);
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

static void run_for_warp(const Thread *waiter, uint32_t present) {
  const Instruction *in = waiter->next - 1;
  Thread *lanes[WARP_SIZE];
  for (uint32_t lane = 0; lane < WARP_SIZE; lane++) {
    uint32_t index = waiter->index / WARP_SIZE * WARP_SIZE + lane;
    lanes[lane] = present >> lane & 1 ? block_thread(waiter->block, index) : NULL;
    if (lanes[lane] != NULL && lanes[lane]->next == waiter->next) continue;
    stop("warp lane %u does not make an instruction that needs the whole warp\n  on %s", lane,
         describe_thread(waiter, in));
  }
  in->for_warp(lanes, in);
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
    const Instruction *awaited = waiter->next - 1;
    if (in->operation != awaited->operation || in->for_warp != awaited->for_warp) return;
    present |= 1U << lane;
    offered[lane] = OPERAND(in->results);
    votes |= (uint32_t)predicate(thread, in, in->results) << lane;
  }
  if (waiter->next[-1].for_warp != NULL) run_for_warp(waiter, present);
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

void leave_warp(const Thread *thread) {
  const Block *block = thread->block;
  uint32_t first = thread->index / WARP_SIZE * WARP_SIZE;
  for (uint32_t i = first; i < first + WARP_SIZE && i < block->threads; i++) {
    if (block_thread(block, i)->state == THREAD_AT_WARP) release_warp(block_thread(block, i));
  }
}

/* Threads never run in step here, so each finds itself alone. */
static void run_active_mask(Thread *thread, const Instruction *in) {
  OPERAND(0) = 1U << thread->index % WARP_SIZE;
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

void decode_warp_sync(Decoder *d) {
  take(d, "sync");
  d->in->operation = WARP_SYNC;
  decode_without_result(d, run_warp, 1);
}

void decode_whole_warp(Decoder *d, WarpExecute *for_warp) {
  if (!take(d, "sync") || !take(d, "aligned")) decode_reject(d, "unsupported instruction");
  d->in->operation = WARP_SYNC;
  d->in->for_warp = for_warp;
  d->in->execute = run_warp;
}

const Opcode warp_opcodes[] = {
    {"shfl", decode_warp, 0, 0},
    {"vote", decode_warp, 0, 0},
    {"match", decode_match, 0, 0},
    {"elect", decode_elect, 0, 0},
    {"redux", decode_redux, 0, FOR_INTEGERS},
    {"activemask", decode_active_mask, 0, 0},
    {0},
};
