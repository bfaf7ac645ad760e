// The counted-line sum, with a line for each eight threads. A line's last word is not carried.
#include "tests/ordering/kernels/driver.cuh"

DRIVER(DriverArgs args) {
  unsigned i = ThreadIndex();
  sl_round round = sl_begin(ChannelOf(args), i, SL_COUNTED);
  args.out[i] = sl_line_sum(&round, 0, args.in[i], SL_F32);
  sl_end(&round);
}
