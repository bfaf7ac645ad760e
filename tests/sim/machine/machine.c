#include "tests/sim/machine/machine.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/sim/machine/specials.h"
#include "tests/sim/memory/late_loads.h"
#include "tests/sim/memory/speculation.h"
#include "tests/sim/profile/trace.h"
#include "tests/sim/ptx/calls.h"
#include "tests/sim/ptx/module.h"

Machine machine = {.now = 1000000000, .changes = 1};

/* Long delays end together, on round numbers, so that those who wait for them poll seldom. */
uint64_t choose_later_tick(void) {
  uint64_t grain = UINT64_C(1) << 2 * choose(7);
  return round_up(machine.tick + 1, grain) + grain * choose(2);
}

static void split_index(uint64_t number, const uint32_t extent[3], uint32_t index[3]) {
  for (int axis = 0; axis < 3; axis++) index[axis] = coordinate(number, extent, axis);
}

static void start_thread(Block *block, uint32_t index) {
  const Launch *launch = block->launch;
  const Kernel *kernel = launch->kernel;
  Thread *thread = block_thread(block, index);
  *thread = (Thread){.next = kernel->code, .index = index, .block = block};
  thread->local = (char *)(thread->registers + kernel->register_count);
  ring_clear(&thread->in_flight);

  block->warps[index / WARP_SIZE].running++;
  block->running_warps |= 1U << index / WARP_SIZE;

  for (int i = 0; i < kernel->preset_count; i++) {
    Preset preset = kernel->presets[i];
    uint64_t value = preset.value;
    if (preset.kind == PRESET_SPECIAL) value = special_value(thread, value);
    if (preset.kind == PRESET_DYNAMIC_SHARED) value = dynamic_shared_start(kernel);
    if (preset.kind == PRESET_GLOBAL)
      value = module_global(kernel->module, (int)value, launch->gpu);
    thread->registers[i] = value;
  }
}

static Block *block_create(Launch *launch, Cluster *cluster, uint32_t rank) {
  const Kernel *kernel = launch->kernel;
  Block *block = allocate(sizeof *block);
  block->launch = launch;
  block->cluster = cluster;
  block->id = cluster->first_id + rank;
  ring_clear(&block->in_flight);
  stale_reads_acquire(block, SCOPE_SYSTEM);
  split_index(rank, launch->cluster, block->index);
  uint64_t number = 0;
  for (int axis = 2; axis >= 0; axis--) {
    block->index[axis] += cluster->index[axis] * launch->cluster[axis];
    number = number * launch->grid[axis] + block->index[axis];
  }
  block->number = (uint32_t)number;
  block->threads = block->running = block->untriggered = volume(launch->shape);
  block->thread_bytes = round_up(
      sizeof(Thread) + (size_t)kernel->register_count * sizeof(uint64_t) + kernel->local_bytes, 16);
  block->thread_memory = allocate(block->threads * block->thread_bytes);
  block->suspended = allocate(block->threads * sizeof(bool));
  block->shared = allocate(launch->shared_bytes);
  fill_with_garbage(block->thread_memory, block->threads * block->thread_bytes, number);
  fill_with_garbage(block->shared, launch->shared_bytes, ~number);
  for (uint32_t index = 0; index < block->threads; index++) start_thread(block, index);
  if (is_tracing()) trace_start(block);
  return block;
}

static void count_clusters(const Launch *launch, uint32_t count[3]) {
  for (int axis = 0; axis < 3; axis++) count[axis] = launch->grid[axis] / launch->cluster[axis];
}

Cluster *cluster_create(Launch *launch, uint64_t number) {
  static uint64_t blocks_made;
  uint32_t count[3];
  count_clusters(launch, count);
  Cluster *cluster = allocate(sizeof *cluster);
  split_index(number, count, cluster->index);
  cluster->size = cluster->resident = volume(launch->cluster);
  cluster->running = cluster->size * volume(launch->shape);
  cluster->first_id = blocks_made + 1;
  blocks_made += cluster->size;
  for (uint32_t rank = 0; rank < cluster->size; rank++) {
    cluster->blocks[rank] = block_create(launch, cluster, rank);
  }
  return cluster;
}

void block_destroy(Block *block) {
  if (is_tracing()) trace_finish(block);
  for (uint32_t index = 0; index < block->threads; index++) {
    Thread *thread = block_thread(block, index);
    ring_remove(&thread->in_flight);
    speculation_close(thread);
    calls_abandon(thread);
    free(thread->async_copies);
    free(thread->late_load);
  }
  ring_remove(&block->in_flight);
  Cluster *cluster = block->cluster;
  cluster->blocks[block_rank(block)] = NULL;
  if (--cluster->resident == 0) free(cluster);
  free(block->suspended);
  free(block->shared);
  free(block->thread_memory);
  free(block);
}

void thread_run(Thread *thread, int budget) {
  uint64_t executed = 0;
  thread->spun = false;
  if (is_tracing()) {
    trace_run(thread, budget);
    return;
  }
  thread->budget = budget;
  if (thread->late_load != NULL) late_loads_run(thread);
  for (; thread->budget > 0; thread->budget--, executed++) {
    /* Most instructions only compute, and need none of the thread's state kept up to date. */
    const Instruction *in = thread->next;
    int left = thread->budget;
    for (; in->only_computes && left > 1; in++, left--, executed++) in->execute(thread, in);
    thread->budget = left;
    thread->next = in + 1;
    if ((thread->registers[in->guard] & 1) != in->skip_on) in->execute(thread, in);
  }
  machine.executed += executed;
}

__attribute__((destructor)) static void print_statistics(void) {
  if (!options()->stats || machine.executed == 0) return;
  double seconds = (double)clock() / CLOCKS_PER_SEC;
  fprintf(stderr,
          "sim: %" PRIu64
          " thread instructions in %.2f s of processor time: %.1f million a second\n",
          machine.executed, seconds, (double)machine.executed / seconds / 1e6);
}

void thread_observe(Thread *thread, const Instruction *in, uint64_t address, uint64_t value) {
  Anchor *anchor = &thread->anchor;
  if (anchor->in == in && anchor->address == address && anchor->value == value) {
    anchor->age = 0;
    thread->spun = true;
    thread->budget = 0;
    thread->block->spun_at = machine.changes;
  } else if (anchor->age++ >= anchor->patience) {
    uint32_t patience = anchor->patience < 1024 ? 2 * anchor->patience + 1 : anchor->patience;
    *anchor = (Anchor){in, address, value, 0, patience};
  }
}

void thread_read_clock(Thread *thread, const Instruction *in) {
  Watch *watch = &thread->watch;
  if (watch->changes != machine.changes) {
    *watch = (Watch){machine.changes, 0, 0};
  } else if (watch->turns > 0) {
    *watch = (Watch){machine.changes, 0, 2 * watch->turns};
  }
  thread_observe(thread, in, 0, 0);
}

bool thread_is_timing(Thread *thread) {
  Watch *watch = &thread->watch;
  if (watch->changes != machine.changes || watch->turns++ >= watch->patience) return false;
  thread->block->spun_at = machine.changes;
  return true;
}

const char *describe_thread(const Thread *thread, const Instruction *in) {
  static char text[4200];
  const Block *block = thread->block;
  uint32_t tid[3];
  split_index(thread->index, block->launch->shape, tid);
  snprintf(text, sizeof text, "GPU %d, block (%u,%u,%u), thread (%u,%u,%u): %s", block->launch->gpu,
           block->index[0], block->index[1], block->index[2], tid[0], tid[1], tid[2],
           describe_instruction(in));
  return text;
}

const char *describe_origin(const Origin *origin) {
  static char text[4200];
  if (origin->in == NULL) return "the network";
  snprintf(text, sizeof text, "GPU %d, block %u, thread %u: %s", origin->gpu, origin->block_number,
           origin->thread, describe_instruction(origin->in));
  return text;
}
