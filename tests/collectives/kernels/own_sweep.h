// Collectives that a user writes from the public calls that the kit's own are written on.
#ifndef TESTS_COLLECTIVES_KERNELS_OWN_SWEEP_H
#define TESTS_COLLECTIVES_KERNELS_OWN_SWEEP_H

#include <sluice/types.h>

#include <cstdint>

#include "tests/support/kernel.h"

enum class Receive : std::uint8_t { kOne, kSum, kChunks, kTwice };

// A one-way sweep of floats. With Receive::kChunks it scatters and gathers.
struct OwnOneWay {
  sl_channel channel;
  sl_ranks to, from;
  const sl_u64 *to_counts, *from_counts;
  sl_u64 capacity;
  sl_algorithm algorithm;
  Receive receive;
  const float *in;
  float *out;
};
Kernel<OwnOneWay> OwnOneWayKernel();

enum class Misuse : std::uint8_t {
  kInSwitchSend,
  kPauseWithFewLanes,
  kFail,
  kFailAsMoe,
  kRequireOk,
  kNoOneWayReceive,
  kOneWayIntegers,
  kScatterIntegers,
  kGatherIntegers
};

// A sweep of two packs by one thread.
struct MisusedSweep {
  sl_channel channel;
  Misuse misuse;
  sl_pack *data;
};
Kernel<MisusedSweep> MisusedSweepKernel();

#endif
