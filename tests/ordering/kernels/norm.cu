// The fused norm, on rows that two blocks share, with 32 packs each.
#include "tests/ordering/kernels/driver.cuh"

DRIVER(DriverArgs args) {
  args.norm.residual = args.norm.residual_out = nullptr;
  args.norm.scaling = SL_PER_TOKEN;
  sl_all_reduce_norm(WithShortShards(ChannelOf(args), 4), sl_keep_all(), args.in, args.norm, SL_F32,
                     SL_FORM_TWO_SHOT, SL_SENTINEL);
}
