/* Making the buffers for routed tokens over NCCL. Include moe_nccl.h. */
#ifndef SL_NCCL_MOE_H
#define SL_NCCL_MOE_H

#include "../host/moe.h"
#include "create.h"

/* sl_moe_nccl_create for a thread that drives several ranks of one communicator: owners[i] and
 * moes[i] are made over comms[i]. */
SL_IMPL_HOST sl_status sl_moe_nccl_create_all(const ncclComm_t *comms, int count,
                                              const sl_moe_config *config, sl_owner *owners,
                                              sl_moe *moes) {
  int ranks = 1;
  sl_status counted = sl_impl_count_ranks(comms != NULL && count > 0 ? comms[0] : NULL, &ranks);
  sl_impl_region region = sl_impl_moe_region(config, 1, ranks, moes);
  SL_IMPL_STEP(region.status, counted);
  sl_status status = sl_impl_nccl_create(comms, count, &region, owners);
  return sl_impl_moe_fill_handles(status, config, owners, count, moes);
}

/* sl_nccl_create for routed tokens, with the same rules: every rank calls it with the same config,
 * and either all succeed or all return the same cause. */
SL_IMPL_HOST sl_status sl_moe_nccl_create(ncclComm_t comm, const sl_moe_config *config,
                                          sl_owner *owner, sl_moe *moe) {
  return sl_moe_nccl_create_all(&comm, 1, config, owner, moe);
}

#endif
