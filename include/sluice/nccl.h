/* Channels and windows over NCCL 2.28.7 to 2.32. It needs nvcc and is slow to compile, so include
 * it in the one file that does the set-up.
 *
 *   sl_make_plan(&workload, workload.max_bytes, &plan);
 *   sl_owner owner;
 *   if (sl_nccl_create(comm, &plan.config, &owner) != SL_OK) puts(sl_last_error()); */
#ifndef SL_NCCL_H
#define SL_NCCL_H

#include "host.h"
#include "nccl/create.h"

#endif
