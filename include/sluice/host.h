/* The host's side of a channel: planning a launch, status, abort, reset and teardown, and channels
 * over plain memory. C11 or C++, with the CUDA runtime. nccl.h makes channels over a communicator.
 *
 *   sl_workload work = {.ranks = 8, .max_bytes = 16384, .kernel = kernel, .sharers = 8};
 *   sl_make_plan(&work, 16384, &plan);
 *   sl_owner owners[8];
 *   sl_loopback_create(8, &plan.config, owners);
 *   for each rank r:
 *     kernel<<<plan.blocks, plan.threads, 0, streams[r]>>>(owners[r].channel);
 *   for each rank r, once all have finished:
 *     sl_check(&owners[r], NULL);
 *     sl_destroy(&owners[r]);
 *
 * A call that fails leaves nothing allocated, and sl_last_error names the cause. */
#ifndef SL_HOST_H
#define SL_HOST_H

#include "collectives/merge_types.h"
#include "fuse/gate_types.h"
#include "fuse/norm_types.h"
#include "host/check.h"
#include "host/grid.h"
#include "host/loopback.h"
#include "host/plan.h"
#include "host/pointers.h"
#include "host/waits.h"
#include "pack/filter_types.h"
#include "router/types.h"

#endif
