// The fused norm, and the unfused steps that it must equal.
#ifndef TESTS_COLLECTIVES_KERNELS_NORM_H
#define TESTS_COLLECTIVES_KERNELS_NORM_H

#include <sluice/host.h>

#include "tests/support/kernel.h"

struct Fused {
  sl_channel channel;
  sl_filter filter;
  const void *in;
  sl_norm norm;
  sl_form form;
  sl_status *fault;  // written by each thread whose call does not return SL_OK
};

// SL_F64 gives a kernel that is refused.
Kernel<Fused> FusedKernel(sl_type type);

// A block of any size for each token. Every pointer of norm but codes and scales must be set.
struct Unfused {
  const void *sum;
  sl_norm norm;
};
Kernel<Unfused> UnfusedKernel(sl_type type);

#endif
