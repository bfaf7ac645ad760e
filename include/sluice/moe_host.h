/* The host's side of routed tokens: sizing, and buffers over plain memory. C11 or C++, with the
 * CUDA runtime. moe_nccl.h makes them over a communicator.
 *
 *   sl_moe_config config = {.max_tokens = 128, .hidden = 7168, .experts = 256, .top_k = 8,
 *                           .type = SL_BF16};
 *   sl_moe_loopback_create(8, &config, owners, moes);
 *
 * Kernels take the sl_moe. The sl_owner is for sl_check, sl_abort, sl_reset and sl_destroy. */
#ifndef SL_MOE_HOST_H
#define SL_MOE_HOST_H

#include "host.h"
#include "host/moe.h"

#endif
