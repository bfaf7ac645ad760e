// Several collectives on one channel in one launch.
#ifndef TESTS_COLLECTIVES_KERNELS_CHAIN_H
#define TESTS_COLLECTIVES_KERNELS_CHAIN_H

#include <sluice/types.h>

#include <cstdint>

#include "tests/support/kernel.h"

constexpr int kChainRanks = 3;

// kRing passes the data to the next rank, and the others sum it.
enum class Step : std::uint8_t { kOneShot, kTwoShot, kInSwitch, kRing, kTiled, kScanAndRoute };

// Step n reads `count` floats of buffer n % 2 from element 1 on, and writes the other from element
// 0 on. So every thread needs what another has just written.
struct Chain {
  sl_channel channel;
  const Step *steps;
  int length;
  float *buffer[2];
  sl_u64 count;
  sl_ranks *clean;
  int skipper;        // a block that leaves before the first sl_next_call, or -1
  sl_status *status;  // by block: that of its last sl_next_call
};
Kernel<Chain> ChainKernel();

#endif
