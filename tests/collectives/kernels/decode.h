// The attention merge, argmax and the strided all-gather. Each thread that does not end with SL_OK
// writes its status to `fault`.
#ifndef TESTS_COLLECTIVES_KERNELS_DECODE_H
#define TESTS_COLLECTIVES_KERNELS_DECODE_H

#include <sluice/host.h>

#include <cstdint>

#include "tests/support/kernel.h"

struct Merging {
  sl_channel channel;
  sl_merge merge;
  int packs;    // for kByHand: of a team
  bool silent;  // for kByHand: this rank sends nothing
  sl_status *fault;
  unsigned stray = 0;  // for kByHand: by how much the log-sum-exp misses its lane
};

// kByHand is sl_receive_merge in a kernel of its own: a block for each head, sent to every rank by
// sl_send.
enum class Merger : std::uint8_t { kToAll, kToOwners, kByHand };

// Has bf16 for every merger, f32 to all and f16 to owners. SL_F64 gives a kernel that is refused.
Kernel<Merging> MergeKernel(Merger merger, sl_type type);

struct Best {
  float value;
  int id;
};

// A block for each row. A thread takes every blockDim.x-th candidate.
struct Choosing {
  sl_channel channel;
  const Best *candidates;  // [rows][count]
  unsigned count;
  int width;                 // of a warp's teams, or 0 for none
  Best *of_team, *of_block;  // for each thread
  Best *of_ranks;            // for each row
  sl_status *fault;
};
Kernel<Choosing> ArgmaxKernel();

struct Gathering {
  sl_channel channel;
  const void *in;
  void *out;
  sl_u32 rows;
  sl_u64 columns;
  sl_ranks sources;
  sl_status *fault;
};

// Of bf16.
Kernel<Gathering> StridedKernel();

#endif
