// The router across nodes, with telemetry.
#include <sluice/net.h>

#include "tests/ordering/kernels/driver.cuh"

DRIVER(DriverArgs args) {
  args.net.channel = ChannelOf(args);
  args.router.policy = SL_DROP_VALUE;
  args.router.mean = false;
  sl_net_route(args.net, args.router, args.in, args.out, Floats(args.packs), SL_F32, SL_SENTINEL);
}
