#include "tests/collectives/kernels/norm_formats.h"
#include "tests/support/device.cuh"

namespace {

__global__ void __launch_bounds__(1024) RunAllReduce(Formatted args) {
  sl_status status = sl_all_reduce_norm_with(args.channel, args.filter, args.in, args.norm,
                                             args.options, args.type, args.form, args.channel.wire);
  if (status != SL_OK) atomicExch(reinterpret_cast<unsigned *>(args.fault), status);
}

__global__ void __launch_bounds__(1024) RunSequenceParallel(Formatted args) {
  sl_status status = sl_sequence_parallel_norm(args.channel, args.filter, args.in, args.norm,
                                               args.options, args.type, args.channel.wire);
  if (status != SL_OK) atomicExch(reinterpret_cast<unsigned *>(args.fault), status);
}

__global__ void RunFactors(Factors args) {
  __shared__ sl_scratch scratch;
  size_t at = size_t{blockIdx.x} * args.hidden * sl_type_bytes(args.type);
  float squares =
      sl_row_squares(static_cast<const char *>(args.rows) + at, args.hidden, args.type, &scratch);
  if (threadIdx.x == 0)
    args.factors[blockIdx.x] = sl_rms_factor(squares, args.hidden, args.epsilon);
}

}  // namespace

Kernel<Formatted> FormattedKernel(sl_form form) {
  return form == SL_FORM_SCATTER ? RunSequenceParallel : RunAllReduce;
}

Kernel<Factors> FactorsKernel() { return RunFactors; }
