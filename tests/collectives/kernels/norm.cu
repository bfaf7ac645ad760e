#include "tests/collectives/kernels/norm.h"
#include "tests/support/device.cuh"

namespace {

template <sl_type kType>
__global__ void __launch_bounds__(1024) RunFused(Fused args) {
  sl_status status = sl_all_reduce_norm(args.channel, args.filter, args.in, args.norm, kType,
                                        args.form, args.channel.wire);
  if (status != SL_OK) atomicExch(reinterpret_cast<unsigned *>(args.fault), status);
}

template <sl_type kType>
__global__ void __launch_bounds__(1024) RunUnfused(Unfused args) {
  __shared__ sl_scratch scratch;
  sl_norm norm = args.norm;
  size_t first = size_t{blockIdx.x} * norm.hidden, at = first * sl_type_bytes(kType);
  auto load = [&](const void *rows, size_t offset, sl_u32 i) {
    return sl_load(static_cast<const char *>(rows) + offset, i, norm.hidden, kType);
  };
  char *residual = static_cast<char *>(norm.residual_out) + at;
  char *out = static_cast<char *>(norm.out) + at;
  for (sl_u32 i = threadIdx.x; i < sl_packs(norm.hidden, kType); i += blockDim.x) {
    sl_store(
        residual, i, norm.hidden, kType,
        sl_add_residual(sl_widen(load(args.sum, at, i), kType), load(norm.residual, at, i), kType));
  }
  float squares = sl_row_squares(residual, norm.hidden, kType, &scratch);
  float factor = sl_rms_factor(squares, norm.hidden, norm.epsilon);
  for (sl_u32 i = threadIdx.x; i < sl_packs(norm.hidden, kType); i += blockDim.x) {
    sl_acc normal = sl_normalize(load(residual, 0, i), load(norm.gain, 0, i), kType, factor);
    sl_store(out, i, norm.hidden, kType, sl_narrow(normal, kType));
  }
  if (norm.codes == nullptr) return;
  size_t scales = norm.scaling == SL_PER_GROUP ? (norm.hidden + SL_E4M3_GROUP - 1) / SL_E4M3_GROUP
                                               : static_cast<size_t>(norm.scaling == SL_PER_TOKEN);
  sl_e4m3_quantize_row(out, static_cast<char *>(norm.codes) + first,
                       norm.scales + (blockIdx.x * scales), norm.hidden, kType, norm.scaling,
                       &scratch);
}

}  // namespace

Kernel<Fused> FusedKernel(sl_type type) {
  return type == SL_F64 ? RunFused<SL_F64> : KERNEL_FOR(type, RunFused);
}

Kernel<Unfused> UnfusedKernel(sl_type type) { return KERNEL_FOR(type, RunUnfused); }
