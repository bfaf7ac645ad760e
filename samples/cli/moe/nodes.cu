/* The MoE layer across nodes. Gate, send, experts and combine are those of one node.
 *
 *   ./bazelw run //samples:moe -- --nodes 2 */
#include <sluice/net.h>
#include <sluice/net_nccl.h>
#include <stdio.h>

#include "samples/cli/moe/nodes.h"

#define TYPE (moe.type == SL_F32 ? SL_F32 : moe.type == SL_F16 ? SL_F16 : SL_BF16)

__global__ void receive_across_nodes(sl_moe moe) {
  sl_moe_call call = sl_moe_resume(moe);
  sl_net_moe_receive(&call);
}

__global__ void relay_results(sl_moe moe) {
  sl_moe_call call = sl_moe_resume(moe);
  sl_net_moe_relay(&call, TYPE);
}

__global__ void finish_across_nodes(sl_moe moe, const char *results, char *out) {
  sl_moe_call call = sl_moe_resume(moe);
  sl_net_moe_finish(&call, results, out, TYPE);
}

sl_status team_moe_on_nodes(team *t, const sl_moe_config *config, sl_owner *owners, sl_moe *moes) {
  int first = t->first;
  team_use(t, first);
  sl_status status =
      sl_net_moe_nccl_create_all(t->comm + first, t->held, config, owners + first, moes + first);
  if (status != SL_OK) (void)snprintf(t->error, sizeof t->error, "%s", sl_last_error());
  return status;
}
