// With ACROSS_NODES, a kernel of one node gets the calls of several.
#ifndef TESTS_MOE_KERNELS_ACROSS_NODES_CUH
#define TESTS_MOE_KERNELS_ACROSS_NODES_CUH

#include "tests/support/device.cuh"

#ifdef ACROSS_NODES
#include <sluice/net.h>
#define sl_moe_receive sl_net_moe_receive
#define sl_moe_finish sl_net_moe_finish
#endif

#endif
