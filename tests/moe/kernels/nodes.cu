#include <sluice/net_nccl.h>
#include <sluice/sluice.h>

#include "tests/moe/kernels/nodes.h"

namespace {

__global__ void ReceiveAsOnOneNode(sl_moe moe) {
  sl_moe_call call = sl_moe_begin(moe, 0);
  sl_moe_receive(&call);
}

}  // namespace

Kernel<sl_moe> OneNodeKernel() { return ReceiveAsOnOneNode; }

sl_status CreateOnNodes(team *t, const sl_moe_config *config, sl_owner *owners, sl_moe *moes) {
  return sl_net_moe_nccl_create_all(t->comm, t->ranks, config, owners, moes);
}
