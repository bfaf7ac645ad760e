// What the drivers share on the device.
#ifndef TESTS_ORDERING_KERNELS_DRIVER_CUH
#define TESTS_ORDERING_KERNELS_DRIVER_CUH

#include "tests/ordering/kernels/driver.h"
#include "tests/support/device.cuh"

#define DRIVER extern "C" __global__ void driver

SL_DEVICE unsigned Threads() { return gridDim.x * blockDim.x; }

// A constant number of ranks halves the time to compile.
SL_DEVICE sl_channel ChannelOf(const DriverArgs &args) {
  return sl_with_ranks(args.net.channel, kRanks);
}

// A plan's block takes longer over a round than the simulator delays any store. This cuts a shard
// down to 2^shift packs, for a block with a thread for each of its pieces.
SL_DEVICE sl_channel WithShortShards(sl_channel channel, sl_u32 shift) {
  channel.impl.tiling.shift = shift;
  channel.impl.tiling.threads = 4U << shift;
  return channel;
}

SL_DEVICE sl_pack ReceiveSum(sl_round *round) {
  return sl_narrow(sl_receive_sum(round, sl_ranks_first(kRanks), SL_F32, nullptr), SL_F32);
}

#endif
