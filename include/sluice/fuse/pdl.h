/* Hooks for programmatic dependent launch (PDL), by which a kernel starts before the previous one
 * of its stream has finished. The kit never calls them itself, and below sm_90 they do nothing.
 *
 *   sl_launch_trigger();                 the next kernel may start
 *   sl_pack gain = sl_load(...);         what no earlier kernel writes
 *   sl_launch_wait();
 *   sl_round round = sl_begin(...);      epochs and inputs come after the wait
 *
 * Invariant: a kernel that is launched early waits, in every thread that goes on to touch a channel
 * or an earlier kernel's data, and in at least one thread in any case. Otherwise it could finish
 * first, and the kernel after it would wait for too little. */
#ifndef SL_FUSE_PDL_H
#define SL_FUSE_PDL_H

#include "../ptx/warp.h"

/* Waits until the stream's previous kernel has finished and its writes have landed. In an ordinary
 * launch it returns at once. The compiler may move a load through a const __restrict__ pointer
 * above it, so keep that qualifier off what earlier kernels write. */
SL_DEVICE void sl_launch_wait(void) { sl_ptx_wait_for_previous_grid(); }

/* Lets the stream's next kernel start, once every block has called this or finished. It publishes
 * nothing, so it may come before this kernel's writes. */
SL_DEVICE void sl_launch_trigger(void) { sl_ptx_launch_next_grid(); }

#endif
