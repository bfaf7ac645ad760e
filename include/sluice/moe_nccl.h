/* Buffers for routed tokens over NCCL. Like nccl.h, it needs nvcc and is slow to compile.
 *
 *   sl_owner owner;
 *   sl_moe moe;
 *   if (sl_moe_nccl_create(comm, &config, &owner, &moe) != SL_OK) puts(sl_last_error()); */
#ifndef SL_MOE_NCCL_H
#define SL_MOE_NCCL_H

#include "moe_host.h"
#include "nccl.h"
#include "nccl/moe.h"

#endif
