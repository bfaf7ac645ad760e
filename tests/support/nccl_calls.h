// The calls that need NCCL's device headers, which only nvcc compiles, and slowly.
#ifndef TESTS_SUPPORT_NCCL_CALLS_H
#define TESTS_SUPPORT_NCCL_CALLS_H

#include <nccl.h>
#include <sluice/host.h>
#include <sluice/moe_host.h>
#include <sluice/net_types.h>

#include <memory>

struct ncclDevComm;

// sl_nccl_create, sl_nccl_create_all and sl_nccl_window.
sl_status NcclCreate(ncclComm_t comm, const sl_config *config, sl_owner *owner);
sl_status NcclCreateAll(const ncclComm_t *comms, int count, const sl_config *config,
                        sl_owner *owners);
sl_status NcclWindow(const ncclDevComm *device_comm, ncclWindow_t window, size_t offset,
                     sl_window *view);

// sl_moe_nccl_create, and the create_all of MoE and of a network.
sl_status MoeNcclCreate(ncclComm_t comm, const sl_moe_config *config, sl_owner *owner, sl_moe *moe);
sl_status MoeNcclCreateAll(const ncclComm_t *comms, int count, const sl_moe_config *config,
                           sl_owner *owners, sl_moe *moes);
sl_status NetMoeNcclCreateAll(const ncclComm_t *comms, int count, const sl_moe_config *config,
                              sl_owner *owners, sl_moe *moes);
sl_status NetNcclCreateAll(const ncclComm_t *comms, int count, const sl_net_config *config,
                           sl_owner *owners, sl_net *nets);

// Collective: a device communicator as a user would make it, or null if NCCL refuses.
std::shared_ptr<ncclDevComm> MakeDeviceComm(ncclComm_t comm, bool multicast);

#endif
