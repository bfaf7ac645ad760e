/* Register allocation. PTX names a new register for nearly every result, and tens of thousands of
 * threads could not each hold them all. A register keeps its place from the first instruction at
 * which it is live to the last. */
#include <stdlib.h>
#include <string.h>

#include "tests/sim/ptx/program.h"

typedef struct {
  uint32_t id;
  int first, last;
} Lifetime;

/* The liveness of every register at the start of every basic block. */
typedef struct {
  const Kernel *kernel;
  int entry;     /* of the routine, which ends with the kernel's code so far */
  int *block_at; /* for each instruction that starts one, else -1 */
  int blocks;
  size_t words;
  uint64_t *live_in;
} Flow;

static uint64_t *live_into(const Flow *flow, int position) {
  return flow->live_in + (size_t)flow->block_at[position] * flow->words;
}

static void set_live(uint64_t *set, uint32_t operand, bool live) {
  if (operand & PRESET_BIT) return;
  uint64_t bit = 1ULL << operand % 64;
  set[operand / 64] = live ? set[operand / 64] | bit : set[operand / 64] & ~bit;
}

static void find_blocks(Flow *flow) {
  const Kernel *kernel = flow->kernel;
  flow->block_at = allocate(((size_t)kernel->length + 1) * sizeof(int));
  flow->block_at[flow->entry] = 1;
  for (int i = flow->entry; i < kernel->length; i++) {
    const Instruction *in = &kernel->code[i];
    if (in->jumps) flow->block_at[in->offset] = 1;
    if (in->jumps || in->exits) flow->block_at[i + 1] = 1;
  }
  for (int i = flow->entry; i <= kernel->length; i++) {
    flow->block_at[i] = flow->block_at[i] ? flow->blocks++ : -1;
  }
}

static void touch(Lifetime *lifetimes, uint32_t operand, int position) {
  if (operand & PRESET_BIT) return;
  if (position < lifetimes[operand].first) lifetimes[operand].first = position;
  if (position > lifetimes[operand].last) lifetimes[operand].last = position;
}

static void touch_all(const Flow *flow, Lifetime *lifetimes, const uint64_t *set, int position) {
  for (size_t w = 0; w < flow->words; w++) {
    for (uint64_t bits = set[w]; bits != 0; bits &= bits - 1) {
      touch(lifetimes, (uint32_t)(w * 64) + (uint32_t)__builtin_ctzll(bits), position);
    }
  }
}

/* One backward pass, which widens the lifetimes. Returns whether it learnt anything. */
static bool propagate(const Flow *flow, uint64_t *live, Lifetime *lifetimes) {
  size_t bytes = flow->words * sizeof *live;
  bool changed = false;
  for (int i = flow->kernel->length - 1; i >= flow->entry; i--) {
    const Instruction *in = &flow->kernel->code[i];
    bool always = (in->guard & PRESET_BIT) != 0;
    if (always && (in->jumps || in->exits) && !in->in_table) memset(live, 0, bytes);
    if (in->jumps) {
      const uint64_t *target = live_into(flow, (int)in->offset);
      for (size_t w = 0; w < flow->words; w++) live[w] |= target[w];
    }
    if (flow->block_at[i + 1] >= 0) touch_all(flow, lifetimes, live, i);

    for (int k = 0; k < in->operand_count; k++) {
      if (k >= in->results || always) set_live(live, in->operand[k], k >= in->results);
      touch(lifetimes, in->operand[k], i);
    }
    set_live(live, in->guard, true);
    touch(lifetimes, in->guard, i);

    if (flow->block_at[i] < 0) continue;
    touch_all(flow, lifetimes, live, i);
    changed |= memcmp(live_into(flow, i), live, bytes) != 0;
    memcpy(live_into(flow, i), live, bytes);
  }
  return changed;
}

static int by_start(const void *a, const void *b) {
  const Lifetime *x = a, *y = b;
  return x->first != y->first ? x->first - y->first : (int)x->id - (int)y->id;
}

static uint32_t renumber(const uint32_t *place, uint32_t operand) {
  return operand & PRESET_BIT ? operand : place[operand];
}

int assign_registers(Kernel *kernel, int entry, uint32_t virtual_count) {
  Lifetime *lifetimes = allocate(virtual_count * sizeof *lifetimes);
  for (uint32_t id = 0; id < virtual_count; id++)
    lifetimes[id] = (Lifetime){id, kernel->length, -1};

  Flow flow = {.kernel = kernel, .entry = entry, .words = virtual_count / 64 + 1};
  find_blocks(&flow);
  flow.live_in = allocate((size_t)flow.blocks * flow.words * sizeof(uint64_t));
  uint64_t *live = allocate(flow.words * sizeof *live);
  while (propagate(&flow, live, lifetimes)) continue;

  /* No instruction's result shares a place with its inputs, so it may write before it has read. */
  qsort(lifetimes, virtual_count, sizeof *lifetimes, by_start);
  uint32_t *place = allocate(virtual_count * sizeof *place);
  int *busy_until = allocate((virtual_count + 1) * sizeof *busy_until);
  int used = 0;
  for (const Lifetime *l = lifetimes; l < lifetimes + virtual_count && l->last >= 0; l++) {
    int vacant = 0;
    while (vacant < used && busy_until[vacant] >= l->first) vacant++;
    used += vacant == used;
    busy_until[vacant] = l->last;
    place[l->id] = (uint32_t)vacant;
  }

  for (Instruction *in = kernel->code + entry; in < kernel->code + kernel->length; in++) {
    in->guard = renumber(place, in->guard);
    for (int k = 0; k < in->operand_count; k++) in->operand[k] = renumber(place, in->operand[k]);
  }
  free(busy_until);
  free(place);
  free(live);
  free(flow.live_in);
  free(flow.block_at);
  free(lifetimes);
  return used;
}

static uint32_t after_presets(const Kernel *kernel, uint32_t operand) {
  return operand & PRESET_BIT ? operand & ~PRESET_BIT : operand + (uint32_t)kernel->preset_count;
}

void place_presets(Kernel *kernel) {
  kernel->register_count += kernel->preset_count;
  for (Instruction *in = kernel->code; in < kernel->code + kernel->length; in++) {
    in->guard = after_presets(kernel, in->guard);
    for (int k = 0; k < in->operand_count; k++) {
      in->operand[k] = after_presets(kernel, in->operand[k]);
    }
  }
}
