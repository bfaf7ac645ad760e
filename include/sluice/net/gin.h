/* Internal: all that the kit's kernels ask of NCCL's GPU-initiated networking (GIN). */
#ifndef SL_NET_GIN_H
#define SL_NET_GIN_H

#include "nccl_api.h"
#include "types.h"

/* A strong signal covers the earlier puts too. A weak one could be counted for the hop before its
 * own, whose data may not have landed. */
#if SL_IMPL_GIN_HAS_SIGNAL_KINDS
typedef ncclGin_StrongSignalInc sl_impl_strong_increment;
#else
typedef ncclGin_SignalInc sl_impl_strong_increment;
#endif

/* A link stays on one context, since a signal covers only the earlier puts of its own. */
SL_DEVICE ncclGin sl_impl_gin(const sl_net *net, sl_u32 link) {
  return ncclGin(*(const ncclDevComm *)net->impl.comm, (int)(link % net->impl.contexts));
}

/* It counts the puts that have come from source on the link. */
SL_DEVICE ncclGinSignal_t sl_impl_signal(const sl_net *net, sl_u32 link, int source) {
  return link * (sl_u32)net->nodes + (sl_u32)source;
}

/* One thread's put along its rail, between two offsets in the window. It releases.
 * It waits while NCCL's ring is full, and no NCCL through 2.32 has a timeout for that. */
SL_DEVICE void sl_impl_gin_put(const sl_net *net, sl_u32 link, int node, sl_u64 to, sl_u64 from,
                               sl_u64 bytes) {
  ncclGin gin = sl_impl_gin(net, link);
  ncclTeam rail = ncclTeamRail(*(const ncclDevComm *)net->impl.comm);
  ncclWindow_t window = (ncclWindow_t)net->impl.window;
  sl_impl_strong_increment signal = {sl_impl_signal(net, link, net->node)};
  if (bytes == 0) {
    gin.signal(rail, node, signal);
  } else {
    gin.put(rail, node, window, to, window, from, bytes, signal);
  }
}

/* The puts that have arrived from a node on the link, modulo 2^32. It acquires.
 * It never waits: the timed waitSignal of 2.32 would see neither an abort nor a fault. */
SL_DEVICE sl_u32 sl_impl_gin_arrivals(const sl_net *net, sl_u32 link, int source) {
  return (sl_u32)sl_impl_gin(net, link).readSignal(sl_impl_signal(net, link, source));
}

#endif
