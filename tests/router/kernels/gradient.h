// sl_route_gradient for f16, in place.
#ifndef TESTS_ROUTER_KERNELS_GRADIENT_H
#define TESTS_ROUTER_KERNELS_GRADIENT_H

#include <sluice/policy.h>

#include "tests/support/kernel.h"

struct Gradient {
  sl_channel channel;
  sl_router router;
  const sl_pack *in;
  sl_pack *data;  // the output's gradient, and then the input's
  sl_u64 count;
  sl_algorithm algorithm;
};

Kernel<Gradient> GradientKernel();

#endif
