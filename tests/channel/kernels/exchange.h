// Kernels that use a channel's primitives.
#ifndef TESTS_CHANNEL_KERNELS_EXCHANGE_H
#define TESTS_CHANNEL_KERNELS_EXCHANGE_H

#include <sluice/types.h>

#include <cstdint>

#include "tests/support/kernel.h"

// The manual's example: the weighted sum of the bf16 values up to 1e4, on the sentinel format.
struct GuardedSum {
  sl_channel channel;
  const sl_pack *in;
  sl_pack *out;
  sl_u32 packs;
  float weight;
};
Kernel<GuardedSum> GuardedSumKernel();

struct Received {
  sl_pack pack;
  sl_u32 present;  // a bit for each of 8 elements
};

// Rounds on the first `lanes` lanes, which record all that arrives. Any resident grid works.
struct Exchange {
  sl_channel channel;
  const sl_pack *in;   // [round][lane][peer]; a broadcast sends peer 0's
  Received *received;  // [round][lane][source], with sources rounded up to whole batches
  sl_status *status;   // [round][lane]
  sl_u32 lanes;
  int rounds;
  bool broadcast;
  sl_ranks peers;  // sent to, unless broadcast
  int batches;     // received; the others are left to the kit
  int delay;       // loads between the sends and the first receive
};
Kernel<Exchange> ExchangeKernel(sl_wire wire);

// One round of sl_broadcast and sl_receive_sum, with a thread for each lane.
struct Sum {
  sl_channel channel;
  const sl_pack *in;
  sl_pack *out;
  sl_u32 lanes;
  sl_type type;
  sl_ranks sources;
  const float *weights;
};
Kernel<Sum> SumKernel(sl_wire wire);

// One thread makes any sequence of calls in one round, right or wrong.
enum class Verb : std::uint8_t { kSend, kBroadcast, kReceive };

struct Step {
  Verb verb;
  int argument;  // the peer, or the batch's first source
};

struct Script {
  sl_channel channel;
  sl_u32 lane;
  sl_wire wire;
  const Step *steps;
  int count;
  sl_status *status;
};
Kernel<Script> ScriptKernel();

#endif
