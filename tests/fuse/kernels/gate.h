// A kernel in which each warp gates one token, with settings that are known only at run time.
#ifndef TESTS_FUSE_KERNELS_GATE_H
#define TESTS_FUSE_KERNELS_GATE_H

#include <sluice/fuse/gate_types.h>

#include "tests/support/kernel.h"

struct Picked {
  int id;
  float weight;
  sl_status status;
};

struct Gating {
  sl_gate gate;
  const void *logits;  // a row for each token
  sl_type type;
  bool stages;     // copies its at most 64 f32 logits to shared memory, in a block of one warp
  Picked *picked;  // for each thread
};
Kernel<Gating> GateKernel();

#endif
