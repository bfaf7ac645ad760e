#include "tests/sim/machine/fault_injection.h"

#include "tests/sim/memory/store_buffer.h"

static uint64_t stores;
static bool struck;
static uint64_t stalled_until;

static bool is_named(int gpu, uint64_t named_gpu, uint64_t named_node) {
  return (uint64_t)gpu == named_gpu ||
         (named_node != NO_GPU && (uint64_t)node_of(gpu) == named_node);
}

static bool will_die(int gpu) { return is_named(gpu, options()->die, options()->die_node); }

static bool will_stall(int gpu) { return is_named(gpu, options()->stall, options()->stall_node); }

bool fault_injection_allows_store(const Thread *thread) {
  int gpu = thread->block->launch->gpu;
  if (struck || !(will_die(gpu) || will_stall(gpu))) return true;
  if (stores++ < options()->at || thread->block->mid_issue) return true;
  struck = true;
  machine.changes++;
  if (will_stall(gpu)) stalled_until = machine.now + options()->stall_ms * 1000000;
  for (int victim = 0; (uint64_t)victim < options()->gpus; victim++) {
    if (will_die(victim)) store_buffer_lose(victim);
  }
  return false;
}

bool gpu_is_dead(int gpu) { return struck && will_die(gpu); }

bool gpu_is_stalled(int gpu) { return machine.now < stalled_until && will_stall(gpu); }

uint64_t fault_injection_limit_jump(uint64_t wanted) {
  enum { LINGER_SWEEPS = 1024, LAST_STRETCH_NS = 200000 };
  static int lingered;
  if (machine.now >= stalled_until || wanted + LAST_STRETCH_NS < stalled_until) return wanted;
  if (lingered++ >= LINGER_SWEEPS) return stalled_until;
  uint64_t last_stretch = stalled_until - LAST_STRETCH_NS;
  return machine.now > last_stretch ? machine.now : last_stretch;
}
