// Each thread stores its pack to every rank's window, and loads every rank's after a signal.
#include "tests/ordering/kernels/driver.cuh"

DRIVER(DriverArgs args) {
  unsigned i = ThreadIndex();
  sl_round round = sl_begin(ChannelOf(args), i, SL_SENTINEL);
  sl_multicast_store(args.window, (i * kRanks) + round.rank, args.in[i], true);
  sl_signal(&round);
  sl_wait(&round);
  sl_acc sum = sl_acc_zero();
  for (int source = 0; source < kRanks; source++) {
    sl_pack pack =
        sl_peer_load(args.window, round.rank, (i * kRanks) + source, SL_F32, sl_mask_if(true));
    sum = sl_mask_fma(sum, pack, SL_F32, sl_mask_if(true), 1);
  }
  args.out[i] = sl_narrow(sum, SL_F32);
  sl_end(&round);
}
