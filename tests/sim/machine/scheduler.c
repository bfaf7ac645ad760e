#include "tests/sim/machine/scheduler.h"

#include <stdio.h>

#include "tests/sim/machine/fault_injection.h"
#include "tests/sim/memory/memory.h"
#include "tests/sim/memory/store_buffer.h"
#include "tests/sim/nccl/proxy.h"
#include "tests/sim/profile/trace.h"

#define FULL_TURN 4096
#define SWEEP_NS 100
#define POLLERS_PER_SWEEP 128 /* beyond that many, the seed picks which of them poll again */
#define LONGEST_WAIT_NS (UINT64_C(1000000) * 1000000000) /* eleven days */
#define LONGEST_LOOP UINT64_C(1000000000)                /* instructions that change nothing */
#define OVERTIME_SWEEPS (1 << 20) /* for a wait that seldom reads the clock */
#define OVERTIME_INSTRUCTIONS 200000000
#define LONGEST_HOLD 4096 /* sweeps, for a machine that never falls quiet */

/* One turn in this many ends in starvation. */
#define THREAD_ODDS 32
#define BLOCK_ODDS 32
#define GPU_ODDS 64

/* Occupancy is counted in shares of a multiprocessor, which every possible count divides closely.
 */
#define PROCESSOR_SHARES UINT64_C(720720)

static struct {
  Block **blocks;
  int count;
  uint64_t occupied[MAX_GPUS];
  uint64_t gpu_wakes[MAX_GPUS];
  uint64_t next_wake;             /* of anything that the last sweep found starved */
  bool quiet;                     /* the last sweep changed nothing */
  uint32_t pollers, last_pollers; /* threads found polling in this sweep, and in the last */
  bool roll_call;                 /* no poller may be skipped */
  bool skipped;
  uint64_t released_at; /* the tick at which held writes were last let go */
  uint64_t changes, changed_at, executed_then;
  uint64_t overtime_sweeps, overtime_instructions; /* since the wait passed LONGEST_WAIT_NS */
} resident;

uint32_t blocks_per_processor(uint32_t threads, uint64_t shared_bytes) {
  uint64_t blocks = THREADS_PER_PROCESSOR / round_up(threads, WARP_SIZE);
  if (blocks > BLOCKS_PER_PROCESSOR) blocks = BLOCKS_PER_PROCESSOR;
  if (blocks * shared_bytes > SHARED_PER_PROCESSOR) blocks = SHARED_PER_PROCESSOR / shared_bytes;
  return (uint32_t)blocks;
}

static uint64_t shares_of(const Launch *launch) {
  return PROCESSOR_SHARES / blocks_per_processor(volume(launch->shape), launch->shared_bytes);
}

void scheduler_admit(Launch *launch) {
  static const uint32_t delayed_percents[] = {10, 50, 50, 100};
  if (gpu_is_dead(launch->gpu)) {
    launch->blocks = launch->started;
    return;
  }
  uint64_t size = volume(launch->cluster), clusters = launch->blocks / size;
  uint64_t *occupied = &resident.occupied[launch->gpu], shares = size * shares_of(launch);
  while (launch->started < launch->blocks &&
         *occupied + shares <= options()->processors * PROCESSOR_SHARES) {
    if (launch->started == 0) {
      bool in_order = options()->orderly || options()->blocks_in_order;
      launch->first_cluster = in_order ? 0 : choose(UINT32_MAX) % clusters;
      launch->delayed_percent = options()->orderly ? 0 : delayed_percents[choose(4)];
    }
    const Cluster *cluster =
        cluster_create(launch, (launch->first_cluster + launch->started / size) % clusters);
    for (uint64_t rank = 0; rank < size; rank++) {
      *APPEND(resident.blocks, resident.count) = cluster->blocks[rank];
    }
    launch->started += size;
    *occupied += shares;
    machine.changes++;
  }
}

static void retire_finished_blocks(void) {
  int kept = 0;
  for (int i = 0; i < resident.count; i++) {
    Block *block = resident.blocks[i];
    if (block->running > 0 && !gpu_is_dead(block->launch->gpu)) {
      resident.blocks[kept++] = block;
      continue;
    }
    block->launch->finished++;
    resident.occupied[block->launch->gpu] -= shares_of(block->launch);
    block_destroy(block);
    machine.changes++;
  }
  resident.count = kept;
}

/* Nothing new is starved once the machine is quiet, so that it can be seen to be waiting. */
static void maybe_starve(uint64_t *wakes, uint32_t odds) {
  if (*wakes > machine.tick || resident.quiet || options()->orderly) return;
  if (choose(odds) == 0) *wakes = choose_later_tick();
}

static bool is_starved(uint64_t wakes) {
  if (wakes <= machine.tick) return false;
  if (wakes < resident.next_wake) resident.next_wake = wakes;
  return true;
}

static Sweep busier(Sweep a, Sweep b) { return a < b ? a : b; }

static Sweep run_thread(Thread *thread) {
  if (is_starved(thread->wakes)) return SWEEP_STILL;

  if (thread->spun) {
    resident.pollers++;
    if (!resident.roll_call && resident.last_pollers > POLLERS_PER_SWEEP &&
        choose(resident.last_pollers) >= POLLERS_PER_SWEEP + resident.last_pollers / 32) {
      resident.skipped = true;
      return SWEEP_POLLING;
    }
  }

  /* Short turns interleave finely. Once nothing changes, full ones show who is really waiting. */
  thread_run(thread, resident.quiet ? FULL_TURN : 1 + (int)choose(FULL_TURN >> choose(10)));
  if (thread_is_timing(thread) || thread->spun) return SWEEP_POLLING;
  maybe_starve(&thread->wakes, THREAD_ODDS);

  /* Threads that only pass through a barrier wait too, while one of their block polls for them. */
  bool at_barrier = thread->budget < 0 && thread->block->spun_at == machine.changes;
  return at_barrier ? SWEEP_POLLING : SWEEP_BUSY;
}

/* Whether a thread that left the same barrier may yet come to the waiter's vector atomic. */
static bool may_join(const Thread *thread, const Thread *waiter) {
  if (thread->last_barrier != waiter->last_barrier) return false;
  if (thread->state == THREAD_CONVERGING) return thread->next < waiter->next;
  return thread->state == THREAD_HELD || (thread->state == THREAD_READY && !thread->spun);
}

/* Issues in one go those vector atomics of a warp that no other thread of it may join. */
static Sweep converge(Block *block, uint32_t first) {
  uint32_t end = first + WARP_SIZE < block->threads ? first + WARP_SIZE : block->threads;
  Thread *going[WARP_SIZE];
  uint32_t count = 0;
  for (uint32_t i = first; i < end; i++) {
    Thread *thread = block_thread(block, i);
    if (thread->state != THREAD_CONVERGING) continue;
    uint32_t other = first;
    while (other < end && !may_join(block_thread(block, other), thread)) other++;
    if (other == end) going[count++] = thread;
  }
  int gpu = block->launch->gpu;
  for (uint32_t i = 0; i < count && !gpu_is_dead(gpu) && !gpu_is_stalled(gpu); i++) {
    block->converging--;
    block->mid_issue = i > 0;
    thread_run(going[i], 1);
  }
  block->mid_issue = false;
  return count > 0 ? SWEEP_BUSY : SWEEP_STILL;
}

/* Far more threads take turns than fit in the host's cache. */
static void prefetch_thread(const Block *block, uint32_t index) {
  enum { LINE = 64, MOST = 16 * LINE };
  const char *thread = (const char *)block_thread(block, index);
  for (size_t at = 0; at < block->thread_bytes && at < MOST; at += LINE)
    __builtin_prefetch(thread + at);
}

/* Returns the busiest that any of its threads was. */
static Sweep run_block(Block *block) {
  int gpu = block->launch->gpu;
  maybe_starve(&block->wakes, BLOCK_ODDS);
  if (is_starved(resident.gpu_wakes[gpu]) || is_starved(block->wakes)) return SWEEP_STILL;

  Sweep sweep = SWEEP_STILL;
  uint32_t at = choose(block->threads), step = choose(2) ? 1 : block->threads - 1;
  for (uint32_t i = 0; i < block->threads; i++) {
    if (gpu_is_dead(gpu) || gpu_is_stalled(gpu)) return busier(sweep, SWEEP_POLLING);
    uint32_t index = at;
    at += at + step < block->threads ? step : step - block->threads;
    if (!block->suspended[at]) prefetch_thread(block, at);
    if (!block->suspended[index]) sweep = busier(sweep, run_thread(block_thread(block, index)));
  }
  for (uint32_t i = 0; block->converging > 0 && i < block->threads; i += WARP_SIZE) {
    sweep = busier(sweep, converge(block, i));
  }
  return sweep;
}

static Sweep run_blocks(void) {
  for (uint64_t gpu = 0; gpu < options()->gpus; gpu++) {
    if (resident.occupied[gpu] != 0) maybe_starve(&resident.gpu_wakes[gpu], GPU_ODDS);
  }
  Sweep sweep = SWEEP_STILL;
  for (int i = 0; i < resident.count; i++) {
    int pick = i + (int)choose((uint32_t)(resident.count - i));
    Block *block = resident.blocks[pick];
    resident.blocks[pick] = resident.blocks[i];
    resident.blocks[i] = block;
    sweep = busier(sweep, run_block(block));
  }
  retire_finished_blocks();
  return sweep;
}

static bool release_writes(void) {
  resident.released_at = machine.tick;
  return is_tracing() && trace_release_writes(resident.blocks, resident.count);
}

Sweep scheduler_sweep(void) {
  uint64_t changes = machine.changes;
  machine.tick++;
  machine.now += SWEEP_NS;
  resident.next_wake = NEVER;
  resident.last_pollers = resident.pollers;
  resident.pollers = 0;
  resident.skipped = false;
  if (machine.tick - resident.released_at > LONGEST_HOLD) release_writes();
  store_buffer_land_due();
  Sweep sweep = run_blocks();
  uint64_t next_landing = store_buffer_land_due(), next_on_network = proxy_serve();
  if (next_on_network < next_landing) next_landing = next_on_network;

  if (resident.changes != machine.changes) {
    resident.changes = machine.changes;
    resident.changed_at = machine.now;
    resident.executed_then = machine.executed;
    resident.overtime_sweeps = resident.overtime_instructions = 0;
  }
  resident.quiet = machine.changes == changes;
  resident.roll_call &= resident.quiet;
  if (!resident.quiet) return SWEEP_BUSY;
  if (sweep == SWEEP_BUSY) {
    if (machine.executed - resident.executed_then < LONGEST_LOOP) return SWEEP_BUSY;
    scheduler_report_hang("a kernel that loops without changing anything");
  }

  /* Everyone else has got as far as they can, so the longest delay is no longer than this. */
  uint64_t next = next_landing < resident.next_wake ? next_landing : resident.next_wake;
  if (next != NEVER) {
    machine.tick = next - 1;
    return SWEEP_BUSY;
  }
  resident.roll_call = true;
  return resident.skipped || release_writes() ? SWEEP_BUSY : sweep;
}

/* The clock gathers speed only while nothing can end a wait, and a repeat of a stale load can. */
bool scheduler_pass_time(void) {
  uint64_t waited = machine.now - resident.changed_at, fresh = machine.now - machine.stale_at;
  uint64_t step = 1000 + (fresh < waited ? fresh : waited) / 64;
  if (waited >= LONGEST_WAIT_NS) {
    step = 1000000000;
    resident.overtime_sweeps++;
    resident.overtime_instructions += machine.executed - resident.executed_then;
  }
  machine.now = fault_injection_limit_jump(machine.now + step);
  resident.executed_then = machine.executed;
  return resident.overtime_sweeps == 0 ||
         (machine.has_timers && resident.overtime_sweeps < OVERTIME_SWEEPS &&
          resident.overtime_instructions < OVERTIME_INSTRUCTIONS);
}

static void report_thread(const Thread *thread, const Instruction *in, uint32_t alike) {
  fprintf(stderr, "sim: waiting: %s\n", describe_thread(thread, in));
  if (thread->spun && thread->anchor.in == in && thread->anchor.address != 0) {
    const char *polled = proxy_describe(thread->anchor.address);
    if (polled == NULL) polled = memory_describe(thread->anchor.address);
    fprintf(stderr, "     polls %s\n", polled);
  }
  if (alike > 0) fprintf(stderr, "     as do %u more threads of its block\n", alike);
}

/* The instruction that a thread waits at. */
static const Instruction *waits_at(const Thread *thread) {
  if (thread->state == THREAD_DONE) return NULL;
  bool stepped_past = thread->state >= THREAD_AT_BARRIER && thread->state <= THREAD_AT_CLUSTER;
  if (stepped_past) return thread->next - 1;
  return thread->spun && thread->anchor.in != NULL ? thread->anchor.in : thread->next;
}

/* Lists one thread for each instruction that is waited at in a block. */
static void report_block(const Block *block) {
  for (uint32_t t = 0; t < block->threads; t++) {
    const Instruction *in = waits_at(block_thread(block, t));
    uint32_t earlier = 0, later = 0;
    for (uint32_t other = 0; other < block->threads; other++) {
      if (other != t && waits_at(block_thread(block, other)) == in)
        *(other < t ? &earlier : &later) += 1;
    }
    if (in != NULL && earlier == 0) report_thread(block_thread(block, t), in, later);
  }
}

void scheduler_report_hang(const char *what) {
  enum { BLOCKS_LISTED = 2 };
  for (int gpu = 0; (uint64_t)gpu < options()->gpus; gpu++) {
    int blocks = 0;
    for (int i = 0; i < resident.count; i++) {
      if (resident.blocks[i]->launch->gpu != gpu) continue;
      if (blocks++ < BLOCKS_LISTED) report_block(resident.blocks[i]);
      const Launch *launch = resident.blocks[i]->launch;
      if (blocks > 1 || launch->started == launch->blocks) continue;
      fprintf(stderr, "sim: GPU %d has no room for the kernel's other blocks\n", gpu);
    }
    if (blocks > BLOCKS_LISTED) {
      fprintf(stderr, "sim: and %d more blocks on GPU %d\n", blocks - BLOCKS_LISTED, gpu);
    }
    if (gpu_is_dead(gpu)) fprintf(stderr, "sim: GPU %d has died\n", gpu);
  }
  uint64_t node = options()->die_node;
  if (node != NO_GPU && gpu_is_dead((int)(node * options()->gpus / options()->nodes))) {
    fprintf(stderr, "sim: node %d has died\n", (int)node);
  }
  stop("deadlock: %s can never return", what);
}
