// The two-shot router: a sweep of several passes, after which the last block gathers the counts.
#include "tests/ordering/kernels/driver.cuh"

DRIVER(DriverArgs args) {
  args.router.policy = SL_DROP_VALUE;
  args.router.mean = false;
  sl_route(ChannelOf(args), args.router, args.in, args.out, Floats(args.packs), SL_F32, SL_TWO_SHOT,
           SL_SENTINEL);
}
