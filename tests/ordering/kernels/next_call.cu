// Calls in one launch. Each sums what another block has written, on the lane that it has just used.
#include "tests/ordering/kernels/driver.cuh"

DRIVER(DriverArgs args) {
  sl_channel channel = ChannelOf(args);
  SL_IMPL_NO_UNROLL for (unsigned first = 0; first < args.packs; first += Threads()) {
    unsigned own = first + ThreadIndex(), other = first + Threads() - 1 - ThreadIndex();
    args.out[own] = args.in[own];
    sl_next_call(channel);
    sl_round round = sl_begin(channel, ThreadIndex(), SL_SENTINEL);
    sl_broadcast(&round, args.out[other]);
    args.out[other] = ReceiveSum(&round);
    sl_end(&round);
  }
}
