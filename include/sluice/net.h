/* All-reduce and the ingress router across nodes, from inside one kernel. It needs nvcc and NCCL,
 * and sluice.h does not include it. net_nccl.h makes the network, net/hop.h has its puts and waits,
 * and net/moe.h has routed tokens.
 *
 *   __global__ void sum(sl_net net, __half *grads, sl_u64 count) {
 *     sl_net_all_reduce(net, sl_keep_all(), grads, grads, count, SL_F16, SL_SUM, SL_SENTINEL);
 *   }
 *
 * A buffer is cut into tiles of up to net.threads packs, whose roots take turns among the ranks of
 * a node. A tile is one round through its root, with a hop between the receive and the relay:
 *
 *   ranks of the node -> root -> the roots of the other nodes -> ranks of each node
 *                             fp32
 *
 * Each root adds its node's ranks in order, and then the nodes in order, so all get the same bits.
 *
 * Every thread of the grid makes the call, in blocks of net.threads threads. Any grid works whose
 * blocks are all resident (sl_grid), even a different one on each rank. sl_next_call(net.channel)
 * goes between two calls in one launch. */
#ifndef SL_NET_H
#define SL_NET_H

#include "net/collectives.h"
#include "net/moe.h"
#include "sluice.h"

#endif
