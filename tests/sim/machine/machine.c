#include "tests/sim/machine/machine.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/sim/memory/speculation.h"
#include "tests/sim/profile/trace.h"
#include "tests/sim/ptx/module.h"

Machine machine = {.now = 1000000000, .changes = 1};

/* Long delays end together, on round numbers, so that those who wait for them poll seldom. */
uint64_t choose_later_tick(void) {
  uint64_t grain = UINT64_C(1) << 2 * choose(7);
  return round_up(machine.tick + 1, grain) + grain * choose(2);
}

static void split_index(uint64_t number, const uint32_t extent[3], uint32_t index[3]) {
  for (int axis = 0; axis < 3; axis++) {
    index[axis] = (uint32_t)(number % extent[axis]);
    number /= extent[axis];
  }
}

static uint64_t special_value(const Thread *thread, const uint32_t tid[3], uint64_t special) {
  const Block *block = thread->block;
  uint32_t lane = thread->index % WARP_SIZE, bit = 1U << lane;
  const uint64_t scalars[] = {
      lane, bit, bit - 1, bit | (bit - 1), ~(bit | (bit - 1)), ~(bit - 1), block->launch->id};
  if (special >= SPECIAL_LANEID) return scalars[special - SPECIAL_LANEID];
  const uint32_t *axes[] = {tid, block->launch->shape, block->index, block->launch->grid};
  return axes[special / 3][special % 3];
}

static void start_thread(Block *block, uint32_t index) {
  const Launch *launch = block->launch;
  const Kernel *kernel = launch->kernel;
  Thread *thread = block_thread(block, index);
  *thread = (Thread){.next = kernel->code, .index = index, .block = block};
  thread->local = (char *)(thread->registers + kernel->register_count);
  ring_clear(&thread->in_flight);

  uint32_t tid[3];
  split_index(index, launch->shape, tid);
  for (int i = 0; i < kernel->preset_count; i++) {
    Preset preset = kernel->presets[i];
    uint64_t value = preset.value;
    if (preset.kind == PRESET_SPECIAL) value = special_value(thread, tid, value);
    if (preset.kind == PRESET_DYNAMIC_SHARED) value = dynamic_shared_start(kernel);
    if (preset.kind == PRESET_GLOBAL) {
      value = module_global(&kernel->module->variables[value], launch->gpu);
    }
    thread->registers[i] = value;
  }
}

Block *block_create(Launch *launch, uint64_t number) {
  static uint64_t blocks_made;
  const Kernel *kernel = launch->kernel;
  Block *block = allocate(sizeof *block);
  block->launch = launch;
  block->id = ++blocks_made;
  ring_clear(&block->in_flight);
  stale_reads_acquire(block);
  split_index(number, launch->grid, block->index);
  block->threads = block->running = block->untriggered =
      launch->shape[0] * launch->shape[1] * launch->shape[2];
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

void block_destroy(Block *block) {
  if (is_tracing()) trace_finish(block);
  for (uint32_t index = 0; index < block->threads; index++) {
    ring_remove(&block_thread(block, index)->in_flight);
    speculation_close(block_thread(block, index));
  }
  ring_remove(&block->in_flight);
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
  for (thread->budget = budget; thread->budget > 0; thread->budget--, executed++) {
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

const char *describe_thread(const Thread *thread, const Instruction *in) {
  static char text[4200];
  const Block *block = thread->block;
  uint32_t tid[3];
  split_index(thread->index, block->launch->shape, tid);
  snprintf(text, sizeof text, "GPU %d, block (%u,%u,%u), thread (%u,%u,%u): %s", block->launch->gpu,
           block->index[0], block->index[1], block->index[2], tid[0], tid[1], tid[2],
           describe_instruction(thread_kernel(thread), in));
  return text;
}
