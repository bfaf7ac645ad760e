#include <sluice/net.h>
#include <sluice/net_nccl.h>
#include <sluice/shards.h>

#include "tests/net/kernels/net.h"

namespace {

__global__ void SumF16(BufferArgs a) {
  sl_net_all_reduce(a.net, sl_keep_all(), a.data, a.data, a.count, SL_F16, SL_SUM, SL_SENTINEL);
}

__global__ void SumOverLL(BufferArgs a) {
  sl_net_all_reduce(a.net, sl_keep_all(), a.data, a.data, a.count, SL_BF16, SL_SUM, SL_LL);
}

__global__ void ReduceF32(BufferArgs a) {
  sl_net_all_reduce(a.net, a.filter, a.data, a.data, a.count, SL_F32, a.op, SL_SENTINEL);
}

__global__ void SumIntegers(BufferArgs a) {
  sl_net_all_reduce(a.net, sl_keep_all(), a.data, a.data, a.count, SL_I32, SL_SUM, SL_SENTINEL);
}

__global__ void RouteF32(BufferArgs a) {
  a.router.policy = SL_DROP_ELEMENT;
  a.router.mean = true;
  sl_net_route(a.net, a.router, a.data, a.data, a.count, SL_F32, SL_SENTINEL);
}

__global__ void ToShardF32(BufferArgs a) {
  sl_route_to_shard(a.net.channel, sl_router_defaults(SL_F32), a.net.node, a.data, a.shard, a.count,
                    SL_F32, SL_SENTINEL);
}

__global__ void FromShardF32(BufferArgs a) {
  sl_route_from_shard(a.net.channel, sl_router_defaults(SL_F32), a.net.node, a.shard, a.data,
                      a.count, SL_F32, SL_SENTINEL);
}

__device__ __forceinline__ void SendRows(const RowArgs &a, sl_hop *hop, sl_u32 turn) {
  const sl_net &net = a.net;
  auto *outbox = static_cast<sl_u32 *>(sl_hop_outbox(hop));
  for (int to = net.node + 1; to < net.nodes; to++) {
    sl_u32 words = RowWords(turn, net.node, to);
    sl_u32 at = a.flaw == Flaw::kNoFlush ? 0 : to * kRowWords;
    if (words == 0) continue;
    for (sl_u32 w = threadIdx.x; w < words; w += blockDim.x) {
      outbox[at + w] = RowWord(net.channel.rank, blockIdx.x, turn, net.node, to, w);
    }
    sl_hop_put(hop, to, at * sizeof(sl_u32), words * sizeof(sl_u32));
  }
}

__device__ __forceinline__ void ReadRows(const RowArgs &a, const sl_hop *hop, sl_u32 turn) {
  for (int from = 0; from < a.net.node; from++) {
    const auto *inbox = static_cast<const sl_u32 *>(sl_hop_inbox(hop, from));
    sl_u32 *got = a.got + (size_t{(blockIdx.x * a.hops + turn) * a.net.nodes + from} * kRowWords);
    for (sl_u32 w = threadIdx.x; w < RowWords(turn, from, a.net.node); w += blockDim.x) {
      got[w] = inbox[w];
    }
  }
}

__device__ __forceinline__ void Misuse(const RowArgs &a, sl_hop *hop) {
  int node = (a.net.node + 1) % a.net.nodes;
  if (a.flaw == Flaw::kOwnNode) node = a.net.node;
  if (a.flaw == Flaw::kNoSuchNode) node = a.net.nodes;
  if (a.flaw == Flaw::kAfterWait) sl_hop_wait(hop);
  for (int puts = a.flaw == Flaw::kTwice ? 2 : 1; puts > 0; puts--) {
    sl_hop_put(hop, node, a.flaw == Flaw::kPastOutbox ? a.net.outbox_bytes - 3 : 0,
               a.flaw == Flaw::kPastInbox ? a.net.inbox_bytes + 1 : 4);
  }
}

__global__ void Rows(RowArgs a) {
  bool late = a.flaw == Flaw::kEarlyAcknowledgement;
  sl_hop before = {};
  for (sl_u32 turn = 0; turn < a.hops; turn++) {
    sl_hop hop = sl_hop_begin(a.net, a.flaw == Flaw::kBadLink ? a.net.links : blockIdx.x, SL_OK);
    if (a.flaw > Flaw::kBadLink) Misuse(a, &hop);
    SendRows(a, &hop, turn);
    if (a.flaw == Flaw::kNoAcknowledgement && a.net.node == 0) {
      sl_hop_put_rest(&hop, 0, 0);
      hop.impl.waited = true;  // No public call can leave the wait out.
    }
    if (sl_hop_wait(&hop) == SL_OK) {
      if (late && turn > 0) ReadRows(a, &before, turn - 1);
      if (!late || turn + 1 == a.hops) ReadRows(a, &hop, turn);
    }
    before = hop;
    sl_hop_end(&hop);
  }
}

}  // namespace

const Kernel<BufferArgs> kSumF16 = SumF16, kReduceF32 = ReduceF32, kSumIntegers = SumIntegers;
const Kernel<BufferArgs> kRouteF32 = RouteF32, kToShardF32 = ToShardF32,
                         kFromShardF32 = FromShardF32;
const Kernel<BufferArgs> kSumOverLL = SumOverLL;
const Kernel<RowArgs> kRows = Rows;

sl_status CreateNets(const ncclComm_t *comms, int count, const sl_net_config *config,
                     sl_owner *owners, sl_net *nets) {
  return sl_net_nccl_create_all(comms, count, config, owners, nets);
}
