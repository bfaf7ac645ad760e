// The sequence-parallel norm, whose slots serve a scatter and then a gather.
#include "tests/ordering/kernels/driver.cuh"

DRIVER(DriverArgs args) {
  args.norm.residual = args.norm.residual_out = args.norm.out = nullptr;
  args.norm.scaling = SL_PER_TOKEN;
  sl_sequence_parallel_norm(ChannelOf(args), sl_keep_all(), args.in, args.norm, {}, SL_F32,
                            SL_SENTINEL);
}
