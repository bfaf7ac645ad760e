/* Making a network over NCCL. Include net_nccl.h. */
#ifndef SL_NCCL_NET_H
#define SL_NCCL_NET_H

#include "../net/hop.h"
#include "create.h"

/* NCCL's shortest default ring holds 32 puts to a peer. A link may have two under way, and a third
 * that has arrived but is not yet retired. */
#define SL_IMPL_LINKS_PER_CONTEXT 8

#define SL_IMPL_MOST_THREADS 1024
#define SL_IMPL_MOST_BOX_BYTES (1U << 30)
#define SL_IMPL_BYTES_PER_THREAD (4 * SL_PACK_BYTES) /* eight sums and their weights, in fp32 */
#define SL_IMPL_BOX_ALIGNMENT 128

/* NCCL 2.28 hands out signals as their last user left them. */
static __global__ void sl_impl_clear_signals(sl_net net) {
  for (sl_u32 link = 0; link < net.links; link++) {
    sl_impl_gin(&net, link).resetSignal(sl_impl_signal(&net, link, (int)threadIdx.x));
  }
}

SL_IMPL_HOST sl_status sl_impl_net_check(const sl_net_config *config, int nodes, int node_ranks) {
  const struct {
    const char *name;
    sl_u32 value, most;
  } sizes[] = {{"config.links", config->links, SL_NET_MAX_LINKS},
               {"config.threads", config->threads, SL_IMPL_MOST_THREADS},
               {"config.inbox_bytes", config->inbox_bytes, SL_IMPL_MOST_BOX_BYTES},
               {"config.outbox_bytes", config->outbox_bytes, SL_IMPL_MOST_BOX_BYTES},
               {"the number of nodes", (sl_u32)nodes, SL_MAX_NODES},
               {"the number of ranks in a node", (sl_u32)node_ranks, SL_MAX_RANKS}};
  for (size_t i = 0; i < sizeof sizes / sizeof sizes[0]; i++) {
    if (sizes[i].value <= sizes[i].most) continue;
    return sl_impl_fail(SL_INVALID, "%s is %u, and a network takes at most %u", sizes[i].name,
                        sizes[i].value, sizes[i].most);
  }
  if (config->wire == SL_SENTINEL || config->wire == SL_LL) return SL_OK;
  return sl_impl_fail(SL_INVALID, "config.wire is %d: a network takes SL_SENTINEL or SL_LL",
                      (int)config->wire);
}

SL_IMPL_HOST sl_u32 sl_impl_box_bytes(sl_u32 asked, sl_u32 threads) {
  sl_u32 least = threads * SL_IMPL_BYTES_PER_THREAD + SL_IMPL_LEAD_PREFIX_PACKS * SL_PACK_BYTES;
  return (sl_u32)sl_impl_round_up(asked < least ? least : asked, SL_IMPL_BOX_ALIGNMENT);
}

/* An owner's handle, given the members that are the same on every rank. */
SL_IMPL_HOST sl_net sl_impl_net_of(const sl_net *shape, const sl_owner *owner) {
  const sl_impl_nccl_slots *slots = (const sl_impl_nccl_slots *)owner->impl.slots;
  char *local = (char *)owner->channel.impl.faults.control + owner->impl.extent.local_region_at;
  sl_net net = *shape;
  net.channel = owner->channel;
  net.node = owner->impl.node;
  net.impl.comm = local;
  net.impl.window = slots->window;
  net.impl.boxes_at = owner->impl.extent.region_at;
  net.impl.epochs = (sl_u32 *)(local + sizeof(ncclDevComm));
  return net;
}

/* Local. The vote that follows puts this before any peer's first signal. */
SL_IMPL_HOST sl_status sl_impl_net_finish(const void *shape, void *setup) {
  const sl_impl_rank_setup *j = (const sl_impl_rank_setup *)setup;
  const ncclDevComm *comm = &j->slots->device_comm;
  j->owner->impl.node = j->rank / j->owner->channel.ranks;
  if (j->region->nodes == 1) return SL_OK;

  sl_net net = sl_impl_net_of((const sl_net *)shape, j->owner);
  if (comm->ginContextCount < net.impl.contexts) {
    return sl_impl_fail(SL_INVALID, "config.links is %u, and NCCL's GIN contexts serve only %u",
                        net.links, (sl_u32)comm->ginContextCount * SL_IMPL_LINKS_PER_CONTEXT);
  }
  const char *purpose = "clear the network's signals";
  void *argument = &net;
  sl_status status = sl_impl_copy_now((void *)net.impl.comm, comm, 0, sizeof *comm, purpose);
  SL_IMPL_STEP(status,
               sl_impl_cuda(cudaLaunchKernel((const void *)sl_impl_clear_signals, dim3(1),
                                             dim3((unsigned)net.nodes), &argument, 0, j->stream),
                            purpose));
  SL_IMPL_STEP(status, sl_impl_cuda(cudaStreamSynchronize(j->stream), purpose));
  return status;
}

/* Fills in *net the members that are the same on every rank. A refusal is in the region's status,
 * for the ranks to vote on.
 *
 *   symmetric  | link 0's boxes | link 1's ... |
 *   local      | ncclDevComm | epochs | */
SL_IMPL_HOST sl_impl_region sl_impl_net_region(const sl_net_config *config, int nodes,
                                               int node_ranks, const void *result, sl_net *net) {
  sl_impl_region region = sl_impl_empty_region(SL_IMPL_NET);
  memset(net, 0, sizeof *net);
  region.nodes = nodes;
  if (config == NULL || result == NULL) {
    region.status = sl_impl_fail(SL_INVALID, "config or the place for the result is null");
    return region;
  }
  region.status = sl_impl_net_check(config, nodes, node_ranks);
  if (region.status != SL_OK) return region;

  net->nodes = nodes;
  net->links = config->links == 0 ? SL_IMPL_NET_DEFAULT_LINKS : config->links;
  net->threads = config->threads == 0 ? SL_IMPL_NET_DEFAULT_THREADS : config->threads;
  net->inbox_bytes = sl_impl_box_bytes(config->inbox_bytes, net->threads);
  net->outbox_bytes = sl_impl_box_bytes(config->outbox_bytes, net->threads);
  net->impl.contexts = (net->links - 1) / SL_IMPL_LINKS_PER_CONTEXT + 1;

  region.config.lanes = net->links * (sl_u32)node_ranks * net->threads;
  region.config.wire = config->wire;
  region.config.multicast = node_ranks == 1 ? SL_MULTICAST_OFF : config->multicast;
  region.config.timeout_ms = config->timeout_ms;

  const sl_impl_setting settings[] = {{"config.links", net->links},
                                      {"config.threads", net->threads},
                                      {"config.inbox_bytes", net->inbox_bytes},
                                      {"config.outbox_bytes", net->outbox_bytes}};
  memcpy(region.settings, settings, sizeof settings);
  region.symmetric_bytes = net->links * sl_impl_link_bytes(net);
  region.local_bytes = sizeof(ncclDevComm) + net->links * sizeof(sl_u32);
  region.signals = (int)net->links * nodes;
  region.contexts = (int)net->impl.contexts;
  region.finish = sl_impl_net_finish;
  region.context = net;
  if (nodes > 1) region.kernel = (const void *)sl_impl_clear_signals;
  return region;
}

/* After a failure it leaves one node, so that the ranks can still vote on that. */
SL_IMPL_HOST sl_status sl_impl_count_nodes(const ncclComm_t *comms, int count, int *nodes,
                                           int *node_ranks) {
  int ranks = 1;
  ncclComm_t first = comms != NULL && count > 0 ? comms[0] : NULL;
  sl_status status = sl_impl_count_ranks(first, &ranks);
  SL_IMPL_STEP(status, sl_impl_check_nccl_version()); /* an old library has no teams */
  int team = status == SL_OK ? ncclTeamLsa(first).nRanks : 0;
  *node_ranks = team < 1 ? ranks : team;
  *nodes = ranks / *node_ranks;
  return status;
}

/* sl_net_nccl_create for a thread that drives several ranks of one communicator: owners[i] and
 * nets[i] are made over comms[i]. */
SL_IMPL_HOST sl_status sl_net_nccl_create_all(const ncclComm_t *comms, int count,
                                              const sl_net_config *config, sl_owner *owners,
                                              sl_net *nets) {
  int nodes = 1, node_ranks = 1;
  sl_status known = sl_impl_count_nodes(comms, count, &nodes, &node_ranks);

  sl_net shape;
  sl_impl_region region = sl_impl_net_region(config, nodes, node_ranks, nets, &shape);
  SL_IMPL_STEP(region.status, known);
  sl_status status = sl_impl_nccl_create(comms, count, &region, owners);
  for (int i = 0; nets != NULL && i < count && count <= SL_MAX_RANKS; i++) {
    memset(&nets[i], 0, sizeof nets[i]);
    if (status == SL_OK) nets[i] = sl_impl_net_of(&shape, &owners[i]);
  }
  return status;
}

/* sl_nccl_create for a network, with the same rules: every rank calls it with the same config, and
 * either all succeed or all return the same cause. Without GIN that is SL_UNSUPPORTED, and shards.h
 * has the way round. A communicator of one node needs no GIN. */
SL_IMPL_HOST sl_status sl_net_nccl_create(ncclComm_t comm, const sl_net_config *config,
                                          sl_owner *owner, sl_net *net) {
  return sl_net_nccl_create_all(&comm, 1, config, owner, net);
}

#endif
