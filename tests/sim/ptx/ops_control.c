/* Branches, exits and dependent launch. */
#include "tests/sim/ptx/async_copies.h"
#include "tests/sim/ptx/calls.h"
#include "tests/sim/ptx/decode.h"
#include "tests/sim/ptx/synchronize.h"

static void run_branch(Thread *thread, const Instruction *in) {
  thread->next = thread_kernel(thread)->code + in->offset;
}

/* The jumps to its targets follow it, and its offset is their number. */
static void run_indexed_branch(Thread *thread, const Instruction *in) {
  if ((uint32_t)OPERAND(0) >= in->offset) {
    stop("a branch past its table\n  on %s", describe_thread(thread, in));
  }
  thread->next += (uint32_t)OPERAND(0);
}

static void run_trap(Thread *thread, const Instruction *in) {
  stop("a kernel trapped\n  on %s", describe_thread(thread, in));
}

static void run_sleep(Thread *thread, const Instruction *in) { thread_observe(thread, in, 0, 0); }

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
    stale_reads_acquire(thread->block, SCOPE_SYSTEM);
  }
}

static void run_exit(Thread *thread, const Instruction *in) {
  (void)in;
  async_copies_finish(thread);
  suspend(thread, THREAD_DONE);
  thread->block->running--;
  machine.changes++;
  trigger(thread);
  leave_barriers(thread);
  leave_warp(thread);
}

static void decode_branch(Decoder *d) {
  take(d, "uni");
  d->in->jumps = true;
  decode_without_result(d, run_branch, 0);
}

static void decode_indexed_branch(Decoder *d) {
  take(d, "uni");
  if (!take(d, "idx") || !(d->in->guard & PRESET_BIT)) decode_reject(d, "unsupported instruction");
  decode_without_result(d, run_indexed_branch, 1);
}

static void decode_call(Decoder *d) {
  take(d, "uni");
  d->in->execute = run_call;
}

static void decode_exit(Decoder *d) {
  take(d, "uni");
  d->in->exits = true;
  decode_without_result(d, token_is(d->opcode, "trap") ? run_trap : run_exit, 0);
  if (d->in_function && token_is(d->opcode, "ret")) d->in->execute = run_return;
}

static void decode_sleep(Decoder *d) {
  take(d, "u32");
  decode_without_result(d, run_sleep, 1);
}

static void decode_dependency(Decoder *d) {
  int action = take_one_of(d, "wait launch_dependents");
  if (action < 0) decode_reject(d, "unsupported instruction");
  decode_without_result(d, action == 0 ? run_wait_for_prerequisite : run_launch_dependents, 0);
}

const Opcode control_opcodes[] = {
    {"bra", decode_branch, 0, 0},
    {"brx", decode_indexed_branch, 0, 0},
    {"call", decode_call, 0, 0},
    {"ret", decode_exit, 0, 0},
    {"exit", decode_exit, 0, 0},
    {"trap", decode_exit, 0, 0},
    {"nanosleep", decode_sleep, 0, 0},
    {"griddepcontrol", decode_dependency, 0, 0},
    {0},
};
