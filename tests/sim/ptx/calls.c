#include "tests/sim/ptx/calls.h"

#include <stdlib.h>
#include <string.h>

#include "tests/sim/profile/trace.h"
#include "tests/sim/ptx/module.h"
#include "tests/sim/ptx/system_calls.h"

/* What a return restores. */
struct Caller {
  Caller *outer;
  const Instruction *in;
  const Routine *callee;
  uint64_t frame;
  uint64_t saved[]; /* its registers, and with --report their depths */
};

static const Routine *callee_of(const Thread *thread, const Instruction *in, const Call *call) {
  const Kernel *kernel = in->kernel;
  if (call->callee != INDIRECT) return &kernel->routines[call->callee];
  for (int i = 1; i < kernel->routine_count; i++) {
    const Routine *routine = &kernel->routines[i];
    if (FUNCTION_ADDRESSES + (uint64_t)routine->function == OPERAND(0)) return routine;
  }
  stop("a call through a pointer that is to no function\n  on %s", describe_thread(thread, in));
}

static bool fits(const Call *call, const Routine *callee) {
  bool alike =
      call->argument_count == callee->parameter_count && call->result.bytes <= callee->result.bytes;
  for (int i = 0; alike && i < call->argument_count; i++) {
    alike = call->arguments[i].bytes == callee->parameters[i].bytes;
  }
  return alike;
}

void run_call(Thread *thread, const Instruction *in) {
  const Kernel *kernel = in->kernel;
  const Call *call = &kernel->calls[in->offset];
  const Routine *routine = &kernel->routines[call->caller], *callee = callee_of(thread, in, call);
  if (!kernel->module->functions[callee->function].defined) {
    system_call(thread, in, callee->name, call);
    return;
  }
  if (!fits(call, callee)) {
    stop("the arguments do not fit %.*s\n  on %s", SPELLING(callee->name),
         describe_thread(thread, in));
  }
  uint64_t frame = round_up(thread->frame + routine->frame_bytes, callee->alignment);
  if (frame + callee->frame_bytes > kernel->local_bytes) {
    stop("stack overflow\n  on %s", describe_thread(thread, in));
  }
  for (int i = 0; i < call->argument_count; i++) {
    memcpy(thread->local + frame + callee->parameters[i].offset,
           thread->local + thread->frame + call->arguments[i].offset, call->arguments[i].bytes);
  }

  size_t bytes = (size_t)routine->registers * sizeof(uint64_t);
  Caller *caller = allocate(sizeof *caller + 2 * bytes);
  *caller = (Caller){thread->caller, in, callee, thread->frame};
  memcpy(caller->saved, thread->registers + kernel->preset_count, bytes);
  if (is_tracing()) {
    memcpy(caller->saved + routine->registers, trace_depths(thread) + kernel->preset_count, bytes);
  }
  thread->caller = caller;
  thread->frame = frame;
  thread->next = kernel->code + callee->entry;
}

static void pop(Thread *thread) {
  Caller *caller = thread->caller;
  thread->caller = caller->outer;
  free(caller);
}

void run_return(Thread *thread, const Instruction *in) {
  const Kernel *kernel = in->kernel;
  const Caller *caller = thread->caller;
  const Call *call = &kernel->calls[caller->in->offset];
  memcpy(thread->local + caller->frame + call->result.offset,
         thread->local + thread->frame + caller->callee->result.offset, call->result.bytes);

  int registers = kernel->routines[call->caller].registers;
  size_t bytes = (size_t)registers * sizeof(uint64_t);
  memcpy(thread->registers + kernel->preset_count, caller->saved, bytes);
  if (is_tracing()) {
    memcpy(trace_depths(thread) + kernel->preset_count, caller->saved + registers, bytes);
  }
  thread->frame = caller->frame;
  thread->next = caller->in + 1;
  pop(thread);
}

void run_frame_address(Thread *thread, const Instruction *in) {
  OPERAND(0) = thread->frame + (uint64_t)in->offset;
}

void calls_abandon(Thread *thread) {
  while (thread->caller != NULL) pop(thread);
}
