// More tiles than slots, with a pack for each rank.
#include "tests/ordering/kernels/driver.cuh"

DRIVER(DriverArgs args) {
  sl_all_reduce_tiled(WithShortShards(ChannelOf(args), 0), sl_keep_all(), args.in, args.out,
                      Floats(args.packs), SL_F32, SL_SUM, SL_FORM_TWO_SHOT, SL_SENTINEL);
}
