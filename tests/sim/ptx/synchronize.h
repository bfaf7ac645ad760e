/* What the instructions at which threads synchronize share.
 *
 * A thread that waits has already stepped past its instruction. The last to arrive gives every
 * thread its result, and one that has exited is not waited for. */
#ifndef SIM_PTX_SYNCHRONIZE_H
#define SIM_PTX_SYNCHRONIZE_H

#include "tests/sim/memory/store_buffer.h"
#include "tests/sim/ptx/decode.h"

static inline void suspend(Thread *thread, ThreadState state) {
  if (state != THREAD_DONE)
    store_buffer_release(thread, SCOPE_BLOCK); /* to those that it waits for */
  thread_set_state(thread, state);
  thread->budget = 0;
}

/* Each lets go those who waited only for a thread that has just exited. */
void leave_barriers(Thread *thread);
void leave_warp(const Thread *thread);

/* bar.warp.sync */
void decode_warp_sync(Decoder *d);

/* An instruction that is .sync.aligned: all 32 warp lanes make it together. */
void decode_whole_warp(Decoder *d, WarpExecute *for_warp);

#endif
