// Kernels that take a tile's steps themselves, as a user's would. They are built with SL_DEBUG.
#ifndef TESTS_CHANNEL_KERNELS_TILE_H
#define TESTS_CHANNEL_KERNELS_TILE_H

#include <sluice/types.h>

#include <cstdint>

#include "tests/support/kernel.h"

// Element i of the f32 sum takes source r, with the weight r + 1, if bit r % 32 of routes[i] is
// set. Then the thread that gets it adds i.
struct Routing {
  sl_channel channel;
  sl_form form;
  const float *in;
  const sl_u32 *routes;
  float *out;
  sl_u64 count;
};
Kernel<Routing> RoutingKernel();

enum class Slip : std::uint8_t {
  kNone,
  kWaitWithoutSending,
  kReceiveBeforeWaiting,
  kReceivePastTheLastRank,
  kRelayWithoutWaiting,
  kNextWithoutRelaying,
  kReduce,  // a slip only in gather
  kLeaveEarly,
  kWalkTwice
};

// Sums f32 in place, for a channel that it takes to have `ranks` ranks and this wire format.
struct Walk {
  sl_channel channel;
  int ranks;
  sl_wire wire;
  sl_form form;
  Slip slip;
  float *data;
  sl_u64 count;
};
Kernel<Walk> WalkKernel();

// Sums one tile of f32 on each of two channels, in place, with both sends first. With `interleaved`
// it also waits for both before it receives from the first.
struct Pair {
  sl_channel first, second;
  const float *weights;  // for each channel, those of the ranks
  bool interleaved;
  float *data;  // for each channel, count values
  sl_u64 count;
};
Kernel<Pair> PairKernel();

#endif
