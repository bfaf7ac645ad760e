// Kernels on a network, and its creation, which needs nvcc too.
#ifndef TESTS_NET_KERNELS_NET_H
#define TESTS_NET_KERNELS_NET_H

#include <nccl.h>
#include <sluice/host.h>
#include <sluice/net_types.h>

#include <cstdint>

#include "tests/support/kernel.h"

sl_status CreateNets(const ncclComm_t *comms, int count, const sl_net_config *config,
                     sl_owner *owners, sl_net *nets);

// In place, on a sentinel channel unless the kernel says otherwise.
struct BufferArgs {
  sl_net net;
  sl_filter filter;
  sl_op op;
  sl_router router;
  void *data;
  sl_u64 count;
  float *shard;
};

extern const Kernel<BufferArgs> kSumF16;     // With no filter.
extern const Kernel<BufferArgs> kReduceF32;  // With the filter and the operation.
extern const Kernel<BufferArgs> kSumOverLL;  // In bf16.
extern const Kernel<BufferArgs> kSumIntegers;
extern const Kernel<BufferArgs> kRouteF32;
extern const Kernel<BufferArgs> kToShardF32, kFromShardF32;

// What a kernel of rows does wrong.
enum class Flaw : std::uint8_t {
  kNone,
  kNoFlush,               // It refills its outbox straight after the put.
  kNoAcknowledgement,     // Node 0, which is sent nothing, does not wait for the others.
  kEarlyAcknowledgement,  // It reads a hop's inboxes after the next hop's puts.
  kBadLink,
  kOwnNode,
  kNoSuchNode,
  kTwice,
  kAfterWait,
  kPastInbox,
  kPastOutbox,
};

constexpr sl_u32 kRowWords = 40;

// Block b takes link b. In each hop a node sends each higher node a row of RowWords words, which
// may be none, and so node 0 only sends.
struct RowArgs {
  sl_net net;
  Flaw flaw;
  sl_u32 hops;
  sl_u32 *got;  // [link][hop][source][kRowWords]
};

extern const Kernel<RowArgs> kRows;

SL_IMPL_ANYWHERE sl_u32 RowWords(sl_u32 hop, int from, int to) {
  return from < to ? (hop * 7 + from * 13 + to * 3) % 5 * (kRowWords / 4) : 0;
}

SL_IMPL_ANYWHERE sl_u32 RowWord(int rail, sl_u32 link, sl_u32 hop, int from, int to, sl_u32 word) {
  return ((((rail * 32 + link) * 32 + hop) * 16 + from) * 16 + to) * 64 + word;
}

#endif
