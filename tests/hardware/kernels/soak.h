// All-reduces that make their own input and check their own output, so the host never slows them.
#ifndef TESTS_HARDWARE_KERNELS_SOAK_H
#define TESTS_HARDWARE_KERNELS_SOAK_H

#include "tests/hardware/kernels/tally.h"
#include "tests/support/kernel.h"

constexpr sl_u32 kSoakCalls = 2;  // in a launch

// The first call of a launch sums `most` floats, and the second any number up to that.
struct Soak {
  sl_channel channel;
  sl_u32 launch;  // its number, from which the values, the length and the delays follow
  sl_u32 most;
  float *in, *out;
  Tally *tally;
};

Kernel<Soak> SentinelRoundsKernel();  // one-shot
Kernel<Soak> LlRoundsKernel();        // two-shot
Kernel<Soak> OneShotTilesKernel();
Kernel<Soak> TwoShotRouterKernel();  // on tiles, with a NaN among the terms of most sums

#endif
