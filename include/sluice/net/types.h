/* A network's configuration and handle. Include net_types.h. */
#ifndef SL_IMPL_NET_TYPES_H
#define SL_IMPL_NET_TYPES_H

#include "../channel/types.h"

#define SL_NET_MAX_LINKS 32 /* in sl_net_config */
#define SL_IMPL_NET_DEFAULT_LINKS 8
#define SL_IMPL_NET_DEFAULT_THREADS 256
#define SL_IMPL_LEAD_PREFIX_PACKS 9 /* before the data of tile 0: agree.h */

/* A network's sizes. Zero is every member's default. */
typedef struct sl_net_config {
  sl_u32
      links; /* hops that one rank can have under way: by default 8, which take one GIN context */
  sl_u32 threads; /* in each block of sl_net_all_reduce and sl_net_route; by default 256 */

  /* For hops of your own. Both are raised to what those two need, which is 64 bytes a thread
   * and 144 more. */
  sl_u32 inbox_bytes;  /* the longest put */
  sl_u32 outbox_bytes; /* what all the puts of a hop are taken from */

  sl_wire wire; /* these three are as in sl_config, for the channel inside the node; the format is
 SL_SENTINEL or SL_LL */
  sl_multicast multicast;
  sl_u32 timeout_ms;
} sl_net_config;

/* One rank's handle on a network. It never changes: pass it to kernels by value.
 * Its rank in the cluster is node * channel.ranks + channel.rank. */
typedef struct sl_net {
  sl_channel channel; /* over this node's ranks, with a lane for each thread, link and rank */
  int node;
  int nodes;
  sl_u32 links, threads, inbox_bytes, outbox_bytes;
  struct {
    const void *comm; /* an ncclDevComm in device memory, since NCCL indexes it at run time */
    void *window;     /* the ncclWindow_t of the channel's symmetric memory */
    sl_u64 boxes_at;  /* in that window */
    sl_u32 *epochs;   /* the hops that each link has completed */
    sl_u32 contexts;
  } impl;
} sl_net;

#endif
