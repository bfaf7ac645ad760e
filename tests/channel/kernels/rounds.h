// Kernels for the hazard tests. They are built plain, with fast math, and with SL_DEBUG.
#ifndef TESTS_CHANNEL_KERNELS_ROUNDS_H
#define TESTS_CHANNEL_KERNELS_ROUNDS_H

#include <sluice/types.h>

#include <cstdint>

#include "tests/support/kernel.h"

// An all-reduce in which pack i takes lane i % lanes. Any resident grid works, and in may be out.
struct Reduce {
  sl_channel channel;
  const sl_pack *in;
  sl_pack *out;
  sl_status *status;  // of each pack's round
  sl_u32 packs;
  sl_type type;
  bool dependent;  // lets the next kernel start at once, and waits for the one before
};
Kernel<Reduce> ReduceKernel(sl_wire wire);

// Lets the next kernel start at once, and only much later copies the packs.
struct Produce {
  const sl_pack *from;
  sl_pack *to;
  sl_u32 packs;
};
Kernel<Produce> ProduceKernel();

// One thread's round on lane 0, in which each rank broadcasts {rank + 1, 0, 0, 0}.
// The late rank begins it only after a round on lane 1, which the others join only after
// early_tries calls of sl_try_receive on its batch.
struct Polled {
  sl_ranks live;
  sl_status status;
  int refused;                    // of the early tries
  sl_u32 received[SL_MAX_RANKS];  // each source's first word, or 0 if it is absent
};

struct Poll {
  sl_channel channel;
  int late;  // or -1
  int early_tries;
  bool waits;  // sl_receive, instead of a loop around sl_try_receive
  Polled *result;
};
Kernel<Poll> PollKernel();

// One thread gets a round wrong, and leaves the status of the last round that it began.
enum class Mistake : std::uint8_t { kSendPastLastRank, kBeginAfterEnd, kBeginWhileOpen, kNoEnd };

struct Misuse {
  sl_channel channel;
  sl_u32 lane;
  Mistake mistake;
  sl_status *status;
};
Kernel<Misuse> MisuseKernel();

#endif
