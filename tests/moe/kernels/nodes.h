// What the tests across nodes need of nvcc, besides the layer and the engine.
#ifndef TESTS_MOE_KERNELS_NODES_H
#define TESTS_MOE_KERNELS_NODES_H

#include "samples/cli/lib/team.h"
#include "tests/support/kernel.h"

// Begins a call with no tokens, and calls sl_moe_receive.
Kernel<sl_moe> OneNodeKernel();

sl_status CreateOnNodes(team *t, const sl_moe_config *config, sl_owner *owners, sl_moe *moes);

#endif
