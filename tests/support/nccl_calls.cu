#include <sluice/moe_nccl.h>
#include <sluice/nccl.h>
#include <sluice/net_nccl.h>

#include "tests/support/nccl_calls.h"

sl_status NcclCreate(ncclComm_t comm, const sl_config *config, sl_owner *owner) {
  return sl_nccl_create(comm, config, owner);
}

sl_status NcclCreateAll(const ncclComm_t *comms, int count, const sl_config *config,
                        sl_owner *owners) {
  return sl_nccl_create_all(comms, count, config, owners);
}

sl_status NcclWindow(const ncclDevComm *device_comm, ncclWindow_t window, size_t offset,
                     sl_window *view) {
  return sl_nccl_window(device_comm, window, offset, view);
}

sl_status MoeNcclCreate(ncclComm_t comm, const sl_moe_config *config, sl_owner *owner,
                        sl_moe *moe) {
  return sl_moe_nccl_create(comm, config, owner, moe);
}

sl_status MoeNcclCreateAll(const ncclComm_t *comms, int count, const sl_moe_config *config,
                           sl_owner *owners, sl_moe *moes) {
  return sl_moe_nccl_create_all(comms, count, config, owners, moes);
}

sl_status NetMoeNcclCreateAll(const ncclComm_t *comms, int count, const sl_moe_config *config,
                              sl_owner *owners, sl_moe *moes) {
  return sl_net_moe_nccl_create_all(comms, count, config, owners, moes);
}

sl_status NetNcclCreateAll(const ncclComm_t *comms, int count, const sl_net_config *config,
                           sl_owner *owners, sl_net *nets) {
  return sl_net_nccl_create_all(comms, count, config, owners, nets);
}

std::shared_ptr<ncclDevComm> MakeDeviceComm(ncclComm_t comm, bool multicast) {
#ifdef NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER
  ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
#else
  ncclDevCommRequirements needs = {};
#endif
  needs.lsaMultimem = multicast;
  ncclDevComm made = {};
  if (ncclDevCommCreate(comm, &needs, &made) != ncclSuccess) return nullptr;
  return {new ncclDevComm(made), [comm](ncclDevComm *device_comm) {
            (void)ncclDevCommDestroy(comm, device_comm);
            delete device_comm;
          }};
}
