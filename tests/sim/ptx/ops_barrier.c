/* A block's sixteen barriers, and its cluster's one.
 *
 * A block's barriers count warps: one arrives, as 32 threads, once all its running threads have. */
#include "tests/sim/memory/speculation.h"
#include "tests/sim/profile/trace.h"
#include "tests/sim/ptx/synchronize.h"

enum { BARRIER_SYNC, BARRIER_ARRIVE, BARRIER_OR, BARRIER_AND, BARRIER_POPC };
enum { WHOLE_BLOCK, COUNTED };

static uint32_t barrier_of(const Thread *thread) {
  const Instruction *in = thread->next - 1;
  return (uint32_t)OPERAND(in->results);
}

static bool waits_in(const Thread *thread, uint32_t warps, uint32_t barrier) {
  return (warps >> thread->index / WARP_SIZE & 1) && thread->state == THREAD_AT_BARRIER &&
         barrier_of(thread) == barrier;
}

static bool is_complete(const Block *block, const Barrier *barrier) {
  if (barrier->arrived == 0) return false;
  bool all_have_come = (block->running_warps & ~barrier->arrived) == 0;
  if (barrier->threads == 0) return all_have_come;
  uint32_t exited = (uint32_t)round_up(block->threads, WARP_SIZE) / WARP_SIZE -
                    (uint32_t)__builtin_popcount(block->running_warps | barrier->arrived);
  uint32_t warps = (uint32_t)__builtin_popcount(barrier->arrived) + (all_have_come ? exited : 0);
  return warps * WARP_SIZE >= barrier->threads;
}

static void release_barrier(Block *block, uint32_t number) {
  Barrier *barrier = &block->barrier[number];
  if (!is_complete(block, barrier)) return;
  uint32_t warps = barrier->waiting, voters = 0, votes = 0;
  *barrier = (Barrier){0};
  block->barriers++;
  for (uint32_t i = 0; i < block->threads; i++) {
    const Thread *thread = block_thread(block, i);
    const Instruction *in = thread->next - 1;
    if (!waits_in(thread, warps, number) || in->results == 0) continue;
    voters++;
    votes += predicate(thread, in, in->operand_count - 1);
  }
  for (uint32_t i = 0; i < block->threads; i++) {
    Thread *thread = block_thread(block, i);
    const Instruction *in = thread->next - 1;
    if (!waits_in(thread, warps, number)) continue;
    thread_set_state(thread, THREAD_READY);
    thread->last_barrier = block->barriers;
    if (in->operation == BARRIER_OR) OPERAND(0) = votes != 0;
    if (in->operation == BARRIER_AND) OPERAND(0) = votes == voters;
    if (in->operation == BARRIER_POPC) OPERAND(0) = votes;
  }
  if (is_tracing()) trace_meet(block, 0, block->threads);
}

static void count_thread(Thread *thread, Barrier *barrier) {
  const Instruction *in = thread->next - 1;
  barrier->threads = in->variant == COUNTED ? (uint32_t)OPERAND(in->results + 1) : 0;
  if (barrier->threads % WARP_SIZE != 0) {
    stop("a barrier's count, %u, is no multiple of 32\n  on %s", barrier->threads,
         describe_thread(thread, in));
  }
  if (in->operation == BARRIER_ARRIVE) {
    thread_set_state(thread, THREAD_READY);
  } else {
    barrier->waiting |= 1U << thread->index / WARP_SIZE;
  }
}

/* Lets a warp arrive, if all its running threads are at one barrier. */
static void gather_warp(Block *block, uint32_t warp) {
  Warp *counts = &block->warps[warp];
  if (counts->running == 0 || counts->at_barrier != counts->running) return;
  Thread *lanes[WARP_SIZE] = {0};
  int count = 0;
  for (uint32_t i = warp * WARP_SIZE; count < counts->running; i++) {
    if (block_thread(block, i)->state != THREAD_DONE) lanes[count++] = block_thread(block, i);
  }
  uint32_t number = barrier_of(lanes[0]);
  for (int lane = 1; lane < count; lane++) {
    if (barrier_of(lanes[lane]) != number) return;
  }
  Barrier *barrier = &block->barrier[number];
  if (barrier->arrived >> warp & 1) {
    stop("a warp has arrived twice at barrier %u before it completed\n  on %s", number,
         describe_thread(lanes[0], lanes[0]->next - 1));
  }
  barrier->arrived |= 1U << warp;
  counts->at_barrier = 0;
  for (int lane = 0; lane < count; lane++) count_thread(lanes[lane], barrier);
  release_barrier(block, number);
}

static void run_barrier(Thread *thread, const Instruction *in) {
  uint32_t barrier = barrier_of(thread), warp = thread->index / WARP_SIZE;
  if (barrier >= BARRIERS)
    stop("there is no barrier %u\n  for %s", barrier, describe_thread(thread, in));
  suspend(thread, THREAD_AT_BARRIER);
  thread->block->warps[warp].at_barrier++;
  gather_warp(thread->block, warp);
}

/* ---- Clusters ---- */

static void pass_cluster_barrier(Thread *thread) {
  stale_reads_acquire(thread->block, SCOPE_CLUSTER);
  speculation_close(thread);
  thread_set_state(thread, THREAD_READY);
}

static void release_cluster(Cluster *cluster) {
  if (cluster->running == 0 || cluster->arrived != cluster->running) return;
  cluster->arrived = 0;
  cluster->phase++;
  for (uint32_t rank = 0; rank < cluster->size; rank++) {
    const Block *block = cluster->blocks[rank];
    for (uint32_t i = 0; block != NULL && i < block->threads; i++) {
      Thread *thread = block_thread(block, i);
      if (thread->state == THREAD_AT_CLUSTER) pass_cluster_barrier(thread);
    }
  }
}

static bool has_arrived(const Thread *thread) {
  return thread->cluster_arrivals > thread->block->cluster->phase;
}

static void run_cluster_arrive(Thread *thread, const Instruction *in) {
  if (has_arrived(thread)) {
    stop("a thread has arrived twice at its cluster's barrier before it completed\n  on %s",
         describe_thread(thread, in));
  }
  if (in->releases) store_buffer_release(thread, SCOPE_CLUSTER);
  thread->cluster_arrivals++;
  thread->block->cluster->arrived++;
  release_cluster(thread->block->cluster);
}

static void run_cluster_wait(Thread *thread, const Instruction *in) {
  (void)in;
  if (thread->cluster_waits++ < thread->block->cluster->phase) {
    pass_cluster_barrier(thread);
  } else {
    suspend(thread, THREAD_AT_CLUSTER);
  }
}

void leave_barriers(Thread *thread) {
  Block *block = thread->block;
  uint32_t warp = thread->index / WARP_SIZE;
  block->cluster->running--;
  block->cluster->arrived -= has_arrived(thread);
  release_cluster(block->cluster);
  if (--block->warps[warp].running > 0) {
    gather_warp(block, warp);
    return;
  }
  block->running_warps &= ~(1U << warp);
  for (uint32_t barrier = 0; barrier < BARRIERS; barrier++) release_barrier(block, barrier);
}

static void decode_cluster_barrier(Decoder *d) {
  int action = take_one_of(d, "arrive wait");
  if (action < 0) decode_reject(d, "unsupported instruction");
  d->in->releases = take_one_of(d, action == 0 ? "release relaxed" : "acquire") != 1;
  decode_without_result(d, action == 0 ? run_cluster_arrive : run_cluster_wait, 0);
}

static void decode_barrier(Decoder *d) {
  Instruction *in = d->in;
  take(d, "aligned");
  if (take(d, "cluster")) {
    decode_cluster_barrier(d);
    return;
  }
  in->role = ROLE_BARRIER;
  take(d, "cta");
  if (take(d, "warp")) {
    decode_warp_sync(d);
  } else if (take(d, "red")) {
    int operation = take_one_of(d, "or and popc");
    if (operation < 0) decode_reject(d, "missing or unsupported operation");
    in->operation = (uint8_t)(BARRIER_OR + operation);
    in->type = take_type(d);
    in->execute = run_barrier;
    in->variant = in->operand_count == 4;
    expect_operands(d, 3 + in->variant);
  } else {
    in->operation = take_one_of(d, "sync arrive") == 1;
    in->variant = in->operand_count == 2 || in->operation == BARRIER_ARRIVE;
    decode_without_result(d, run_barrier, 1 + in->variant);
  }
}

const Opcode barrier_opcodes[] = {
    {"bar", decode_barrier, 0, 0}, {"barrier", decode_barrier, 0, 0}, {0}};
