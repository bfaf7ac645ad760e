// Several sentinel rounds on each lane.
#include "tests/ordering/kernels/driver.cuh"

DRIVER(DriverArgs args) {
  sl_round round = sl_begin(ChannelOf(args), ThreadIndex(), SL_SENTINEL);
  SL_IMPL_NO_UNROLL for (unsigned i = ThreadIndex();; i += Threads()) {
    sl_broadcast(&round, args.in[i]);
    args.out[i] = ReceiveSum(&round);
    if (i + Threads() >= args.packs) break;
    sl_next(&round);
  }
  sl_end(&round);
}
