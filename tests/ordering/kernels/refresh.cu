// LL rounds, of which a lane's first two have a root. The test makes those refresh their flags.
#include "tests/ordering/kernels/driver.cuh"

DRIVER(DriverArgs args) {
  sl_round round = sl_begin(ChannelOf(args), ThreadIndex(), SL_LL);
  SL_IMPL_NO_UNROLL for (unsigned i = ThreadIndex();; i += Threads()) {
    if (i < 2 * Threads()) {
      sl_send_to_root(&round, 0, args.in[i]);
    } else {
      sl_broadcast(&round, args.in[i]);
    }
    args.out[i] = sl_relay(&round, ReceiveSum(&round));
    if (i + Threads() >= args.packs) break;
    sl_next(&round);
  }
  sl_end(&round);
}
