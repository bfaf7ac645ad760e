/* The host's side of a channel: planning a launch, status, abort, reset and teardown, and channels
 * over plain memory. C11 or C++, with the CUDA runtime. nccl.h makes channels over a communicator.
 *
 *   sl_config config = {.lanes = 1024};
 *   sl_owner owners[8];
 *   sl_loopback_create(8, &config, owners);
 *   kernel<<<blocks, threads, 0, streams[r]>>>(owners[r].channel);    for each rank r
 *   sl_check(&owners[r], NULL);                                       once it has finished
 *   sl_destroy(&owners[r]);
 *
 * A call that fails leaves nothing allocated, and sl_last_error names the cause. */
#ifndef SL_HOST_H
#define SL_HOST_H

#include "fuse/gate_types.h"
#include "host/check.h"
#include "host/grid.h"
#include "host/loopback.h"
#include "pack/filter_types.h"
#include "router/types.h"

#endif
