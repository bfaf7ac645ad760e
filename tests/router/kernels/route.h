// Kernels around the ingress router's entry points.
#ifndef TESTS_ROUTER_KERNELS_ROUTE_H
#define TESTS_ROUTER_KERNELS_ROUTE_H

#include <sluice/policy.h>

#include "tests/support/kernel.h"

struct Route {
  sl_channel channel;
  sl_router router;
  const void *in;
  void *out;
  sl_u64 count;
  sl_type type;
  sl_algorithm algorithm;
  sl_status *fault;  // written by each thread whose call does not return SL_OK
};

Kernel<Route> RouteKernel(sl_type type, sl_wire wire);

// It takes the wire format at run time, and the algorithm as a form.
Kernel<Route> TiledRouteKernel(sl_type type);

// These two take type and wire format at run time.
Kernel<Route> ScanKernel();

// sl_receive_routed with a lane for each pack, which holds NaN or numbers past count. out takes
// whole packs.
Kernel<Route> RoutePackKernel();

#endif
