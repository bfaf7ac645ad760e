#include "tests/sim/memory/late_loads.h"

#include <stdlib.h>

#include "tests/sim/memory/access.h"
#include "tests/sim/memory/memory.h"
#include "tests/sim/ptx/module.h"

#define LOOK_AHEAD 64 /* instructions, for a store */
#define LATE_ODDS 4
#define STARVATION_ODDS 4 /* before the load is made again */

struct LateLoad {
  const Instruction *in;
  const Instruction *overtaker; /* the first store since, or null */
  uint64_t address, key;
  char seen[MAX_ACCESS_BYTES];
  bool starved;
};

static bool is_access(const Instruction *in) {
  return in->role == ROLE_LOAD || in->role == ROLE_STORE || in->role == ROLE_UPDATE;
}

/* Whether an instruction follows the load wherever its address points. */
static bool must_follow(const Instruction *load, const Instruction *in) {
  for (int result = 0; result < load->results; result++) {
    if (in->guard == load->operand[result]) return true;
    for (int k = 0; k < in->operand_count; k++) {
      if (in->operand[k] == load->operand[result]) return true;
    }
  }
  return !in->is_arithmetic && !in->jumps && (!is_access(in) || in->releases);
}

static bool precedes_a_store(const Kernel *kernel, const Instruction *load) {
  const Instruction *in = load + 1;
  for (int step = 0; step < LOOK_AHEAD && !must_follow(load, in); step++) {
    if (is_access(in) && in->role != ROLE_LOAD && in->space < SPACE_SHARED) return true;
    bool always_jumps = in->jumps && in->guard < (uint32_t)kernel->preset_count;
    in = always_jumps ? kernel->code + in->offset : in + 1;
  }
  return false;
}

void late_loads_mark(Kernel *kernel) {
  for (Instruction *in = kernel->code; in < kernel->code + kernel->length; in++) {
    in->may_be_late = in->role == ROLE_LOAD && in->space <= SPACE_GLOBAL && !in->acquires &&
                      !options()->orderly && precedes_a_store(kernel, in);
  }
}

static bool resolve(const Thread *thread, const Instruction *in, uint64_t address, Target *target) {
  return space_of(in, address) < SPACE_SHARED &&
         memory_resolve(thread->block->launch->gpu, address, access_bytes(in), target) == NULL;
}

static bool holds(const Target *target, const char *data, size_t bytes) {
  return memcmp(target_bytes(target, 0, bytes), data, bytes) == 0;
}

void late_loads_begin(Thread *thread, const Instruction *in, uint64_t address, const char *data) {
  Target target;
  if (thread->late_load != NULL || choose(LATE_ODDS) != 0) return;
  if (!resolve(thread, in, address, &target) || !holds(&target, data, access_bytes(in))) return;
  LateLoad *late = thread->late_load = allocate(sizeof *late);
  *late = (LateLoad){.in = in, .address = address, .key = target_key(&target, 0)};
  memcpy(late->seen, data, access_bytes(in));
  if (thread->budget > 1) thread->budget = 1;
}

/* Notes a store. Returns whether the access is to the late load's own bytes. */
static bool meets(Thread *thread, const Instruction *in) {
  LateLoad *late = thread->late_load;
  Target target;
  if (!is_access(in) || (thread->registers[in->guard] & 1) == in->skip_on ||
      !resolve(thread, in, address_of(thread, in), &target)) {
    return false;
  }
  for (int copy = 0; copy < target.count; copy++) {
    uint64_t key = target_key(&target, copy);
    if (key < late->key + access_bytes(late->in) && late->key < key + access_bytes(in)) return true;
  }
  if (in->role != ROLE_LOAD && late->overtaker == NULL) late->overtaker = in;
  return false;
}

__attribute__((noreturn)) static void report(const Thread *thread, const LateLoad *late,
                                             const Target *target) {
  const char *now = target_bytes(target, 0, access_bytes(late->in));
  size_t at = 0;
  while (now[at] == late->seen[at]) at++;
  const Origin *writer = stale_reads_last_writer((Cell){.key = late->key + at});
  const char *load = describe_thread(thread, late->in);
  const char *write = writer == NULL ? "another thread" : describe_origin(writer);
  stop(
      "data race: a load's bytes were overwritten after a later store of its thread, which needs "
      "a release\n  the load: %s\n  the store: %s\n  overwritten by %s",
      load, describe_instruction(late->overtaker), write);
}

static void finish(Thread *thread) {
  LateLoad *late = thread->late_load;
  Target target;
  if (late->overtaker != NULL && resolve(thread, late->in, late->address, &target) &&
      !holds(&target, late->seen, access_bytes(late->in))) {
    if (!late->in->strong) report(thread, late, &target);
    access_load(thread, late->in, late->address, late->seen);
    set_loaded(thread, late->in, late->seen);
  }
  free(late);
  thread->late_load = NULL;
}

void late_loads_run(Thread *thread) {
  LateLoad *late = thread->late_load;
  for (; thread->budget > 0; thread->budget--, machine.executed++) {
    const Instruction *in = thread->next;
    if (must_follow(late->in, in) || meets(thread, in)) break;
    thread->next++;
    if ((thread->registers[in->guard] & 1) != in->skip_on) in->execute(thread, in);
  }
  if (thread->budget <= 0) return;
  if (late->overtaker != NULL && !late->starved && choose(STARVATION_ODDS) == 0) {
    late->starved = true;
    thread->wakes = choose_later_tick();
    thread->budget = 0;
  } else {
    finish(thread);
  }
}
