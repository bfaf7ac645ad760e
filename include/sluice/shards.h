/* The ingress router across nodes without GIN: the kit inside each node, and the host's all-reduce
 * along the rails. It needs nothing from NCCL, and sluice.h does not include it.
 *
 *   sl_route_to_shard(channel, router, node, in, shard, count, type, wire);      one kernel
 *   ncclAllReduce(shard, shard, sl_shard_floats(router, count, type, channel.ranks),
 *                 ncclFloat, ncclSum, rail, stream);
 *   sl_route_from_shard(channel, router, node, shard, out, count, type, wire);   another
 *
 * The channel is over one node, and `rail` over the ranks that have the same place in theirs.
 * Weights and telemetry go by rank in the cluster. Each rank's telemetry gets only its own share:
 * add them up over the cluster, as 64-bit integers, to read it. Both calls are made as a sweep is
 * (channel/sweep.h), and SL_DROP_RANK and SL_DROP_ALL need sl_route_scan on the channel before
 * them.
 *
 *   a shard  | faults | sums | kept weights, for a mean | marks, if a bad value drops others |
 *
 * Every part is fp32 and adds up over the nodes. */
#ifndef SL_SHARDS_H
#define SL_SHARDS_H

#include "router/shards.h"

#endif
