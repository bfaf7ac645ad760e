// One-thread rounds on a few lanes, of which a launch runs the steps that it is given.
#ifndef TESTS_CHANNEL_KERNELS_STEPS_H
#define TESTS_CHANNEL_KERNELS_STEPS_H

#include <sluice/types.h>

#include "tests/support/kernel.h"

// In this order. A launch that does not begin its rounds resumes them.
constexpr unsigned kBegin = 1;
constexpr unsigned kAgree = 2;
constexpr unsigned kRefuse = 4;  // by sl_require
constexpr unsigned kSend = 8;
constexpr unsigned kAgreeLate = 16;
constexpr unsigned kPause = 32;
constexpr unsigned kSum = 64;
constexpr unsigned kTake = 128;  // the pack of rank number `count`
constexpr unsigned kEnd = 256;

// Thread i has lane i, and sends its rank + 1 in every element.
struct Steps {
  sl_channel channel;
  unsigned steps;
  int root;  // or -1 for one hop
  float limit;
  sl_u32 count;  // for sl_agree
  float *sums;   // by lane
};
Kernel<Steps> StepsKernel();

#endif
