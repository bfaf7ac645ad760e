// An LL sweep whose lanes send by unicast in some rounds and by multicast in others. Every second
// pack takes three rounds with sl_next, so both ways from round to round are driven.
#include "tests/ordering/kernels/driver.cuh"

SL_DEVICE sl_pack Sum(sl_round *round, sl_pack pack, bool unicast) {
  if (unicast) {
    for (int peer = 0; peer < kRanks; peer++) sl_send(round, peer, pack);
  } else {
    sl_broadcast(round, pack);
  }
  return ReceiveSum(round);
}

DRIVER(DriverArgs args) {
  sl_sweep sweep = sl_sweep_over(ChannelOf(args), args.packs, SL_LL);
  while (sweep.index < sweep.packs) {
    unsigned pass = static_cast<unsigned>(sweep.index) / Threads();
    sl_round round = sl_sweep_begin(&sweep);
    SL_IMPL_NO_UNROLL for (unsigned step = 0;; step++) {
      args.out[sweep.index] = Sum(&round, args.in[sweep.index], (pass + step) % 3 == 0);
      if (step == pass % 2 * 2) break;
      sl_next(&round);
    }
    sl_sweep_end(&sweep, &round);
  }
}
