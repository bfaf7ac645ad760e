/* Networks over an NCCL communicator that spans nodes. Like nccl.h, it needs nvcc.
 *
 *   sl_net_config config = {};
 *   sl_owner owner;
 *   sl_net net;
 *   if (sl_net_nccl_create(comm, &config, &owner, &net) != SL_OK) puts(sl_last_error());
 *
 * Kernels take the sl_net. The sl_owner is for sl_check, sl_abort and sl_destroy. */
#ifndef SL_NET_NCCL_H
#define SL_NET_NCCL_H

#include "nccl.h"
#include "nccl/net.h"
#include "nccl/net_moe.h"

#endif
