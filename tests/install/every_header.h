/* The headers that, between them, include all of the kit. */
#ifndef TESTS_INSTALL_EVERY_HEADER_H
#define TESTS_INSTALL_EVERY_HEADER_H

#include <sluice/filter.h>
#include <sluice/moe_nccl.h>
#include <sluice/moe_types.h>
#include <sluice/net.h>
#include <sluice/net_nccl.h>
#include <sluice/net_types.h>
#include <sluice/policy.h>
#include <sluice/shards.h>
#include <sluice/sluice.h>
#include <sluice/types.h>

/* From kit_last.cu. */
sl_status create_nets(const ncclComm_t *comms, int ranks, sl_owner *owners, sl_net *nets);
float block_sum(const void *bf16_values, int count);

#endif
