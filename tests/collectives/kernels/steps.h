// Kernels that use the steps from which the collectives are built.
#ifndef TESTS_COLLECTIVES_KERNELS_STEPS_H
#define TESTS_COLLECTIVES_KERNELS_STEPS_H

#include <sluice/types.h>

#include <cstdint>

#include "tests/support/kernel.h"

enum class Script : std::uint8_t {
  kRelayWithoutReceiving,  // the root relays its own pack
  kEndWithoutRelaying,
  kReceiveOffTheRoot,
  kSendAfterSendingToTheRoot,
  kSkipABatch,
  kPauseAfterRelaying,
  kSumIntegers,
  kSumWithoutLines  // on a counted channel
};

// Each of a lane's rounds follows the script, and then one more sums the packs as f32.
struct Scripted {
  sl_channel channel;
  Script script;
  int rounds;
  sl_pack *data;  // this rank's pack, then each round's result
  sl_status *status;
};
Kernel<Scripted> ScriptedKernel();

// In each round, thread t writes pack t of the next rank's window, and after a signal reads its
// own.
struct Signalled {
  sl_channel channel;
  sl_window window;  // two packs for each thread
  int rounds;
  sl_u32 *seen;  // by round and thread: the round times 1000 plus the writer's rank
};
Kernel<Signalled> SignalledKernel();

// Sums f32 packs in every round, of one hop and of two by turns, by a kernel that takes the channel
// to have kConstantRanks ranks and no multicast.
constexpr int kConstantRanks = 3;
Kernel<Scripted> ConstantRanksKernel(sl_wire wire);

// The same for any number of ranks, by a kernel that requires multicast.
Kernel<Scripted> MulticastKernel(sl_wire wire);

struct Floats {
  sl_channel channel;
  float *data;
};

// On one rank, an all-to-all-v that moves data[1] and data[2] to data[4] and data[5].
Kernel<Floats> SharedTablesKernel();

// One round by a kernel that takes the channel to have 16 ranks.
Kernel<Floats> SixteenRanksKernel();

// What the primitives make of the types that are not added in fp32.
struct WideCase {
  sl_type type;
  sl_window window;  // two ranks of three packs: one to add to, one to store to, one to sum
  sl_pack pack;
  sl_u32 keep;
  float limit;
  sl_u32 within, finite;
  sl_pack product, sum;
};
Kernel<Cases<WideCase>> WideKernel();

#endif
