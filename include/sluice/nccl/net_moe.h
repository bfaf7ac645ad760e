/* Making the buffers for routed tokens over the nodes of a cluster. Include net_nccl.h. */
#ifndef SL_NCCL_NET_MOE_H
#define SL_NCCL_NET_MOE_H

#include "../host/moe.h"
#include "net.h"

/* sl_net_moe_nccl_create for a thread that drives several ranks of one communicator: owners[i] and
 * moes[i] are made over comms[i]. */
SL_IMPL_HOST sl_status sl_net_moe_nccl_create_all(const ncclComm_t *comms, int count,
                                                  const sl_moe_config *config, sl_owner *owners,
                                                  sl_moe *moes) {
  static_assert(sizeof(ncclDevComm) <= SL_IMPL_MOE_COMM_BYTES, "it starts the local memory");
  int nodes = 1, node_ranks = 1;
  sl_status known = sl_impl_count_nodes(comms, count, &nodes, &node_ranks);

  sl_impl_region region = sl_impl_moe_region(config, nodes, node_ranks, moes);
  SL_IMPL_STEP(region.status, known);
  sl_net shape = {};
  shape.nodes = region.nodes;
  shape.links = SL_IMPL_MOE_LINKS;
  shape.impl.contexts = 1;
  region.signals = SL_IMPL_MOE_LINKS * region.nodes;
  region.contexts = 1;
  region.finish = region.nodes > 1 ? sl_impl_net_finish : NULL;
  region.context = &shape;
  if (region.nodes > 1) region.kernel = (const void *)sl_impl_clear_signals;

  sl_status status = sl_impl_nccl_create(comms, count, &region, owners);
  status = sl_impl_moe_fill_handles(status, config, owners, count, moes);
  for (int i = 0; status == SL_OK && i < count; i++) {
    sl_net net = sl_impl_net_of(&shape, &owners[i]);
    moes[i].impl.comm = net.impl.comm;
    moes[i].impl.window = net.impl.window;
  }
  return status;
}

/* sl_moe_nccl_create over a communicator that may span nodes, of up to SL_MAX_RANKS ranks in all.
 * Several nodes need GIN, and have no teams and no sl_reset. */
SL_IMPL_HOST sl_status sl_net_moe_nccl_create(ncclComm_t comm, const sl_moe_config *config,
                                              sl_owner *owner, sl_moe *moe) {
  return sl_net_moe_nccl_create_all(&comm, 1, config, owner, moe);
}

#endif
