#include "tests/fuse/kernels/epilogue.h"
#include "tests/support/device.cuh"

namespace {

__global__ void RunFp8(Cases<Fp8Case> cases) {
  if (ThreadIndex() >= cases.count) return;
  Fp8Case &c = cases.all[ThreadIndex()];
  sl_acc values = sl_acc_zero();
  sl_e4m3 codes;
  memcpy(values.value, c.values, sizeof c.values);
  memcpy(&codes, c.codes, sizeof codes);

  sl_e4m3 narrowed = sl_impl_e4m3_narrow(values), quantized = sl_e4m3_quantize(values, c.scale);
  sl_acc widened = sl_impl_e4m3_widen(codes), dequantized = sl_e4m3_dequantize(codes, c.scale);
  memcpy(c.narrowed, &narrowed, sizeof narrowed);
  memcpy(c.quantized, &quantized, sizeof quantized);
  memcpy(c.widened, widened.value, sizeof c.widened);
  memcpy(c.dequantized, dequantized.value, sizeof c.dequantized);
  c.peak = sl_peak(values, SL_BF16);
  c.peak_of_four = sl_peak(values, SL_F32);
  c.own_scale = sl_e4m3_scale(c.peak);
}

SL_DEVICE unsigned ThreadInBlock() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

SL_DEVICE unsigned BlockThreads() { return blockDim.x * blockDim.y * blockDim.z; }

__global__ void RunFold(Fold args) {
  __shared__ sl_scratch scratch;
  FoldCase &c = args.cases[ThreadInBlock()];
  c.sum = sl_block_sum(c.value, &scratch);
  c.max = sl_block_max(c.value, &scratch);
  c.wide_sum = sl_block_sum_f64(c.wide, &scratch);
  if ((ThreadInBlock() | (args.width - 1)) >= BlockThreads()) return;
  c.team_sum = sl_warp_sum(c.value, args.width);
  c.team_max = sl_warp_max(c.value, args.width);
}

template <sl_type kType>
__global__ void RunEpilogue(Epilogue args) {
  __shared__ sl_scratch scratch;
  auto load = [&](const void *row, sl_u32 i) { return sl_load(row, i, args.count, kType); };
  auto each_pack = [&](auto work) {
    SL_IMPL_NO_UNROLL for (sl_u32 i = ThreadInBlock(); i < sl_packs(args.count, kType);
                           i += BlockThreads()) work(i);
  };

  float squares = 0;
  each_pack([&](sl_u32 i) {
    sl_acc sum = sl_widen(load(args.sum, i), kType);
    sl_pack residual = sl_add_residual(sum, load(args.residual, i), kType);
    sl_store(args.residual, i, args.count, kType, residual);
    squares = sl_add_squares(squares, residual, kType);
  });
  float factor = sl_rms_factor(sl_block_sum(squares, &scratch), args.count, args.epsilon);
  each_pack([&](sl_u32 i) {
    sl_acc normal = sl_normalize(load(args.residual, i), load(args.gain, i), kType, factor);
    sl_store(args.out, i, args.count, kType, sl_narrow(normal, kType));
  });

  sl_e4m3_quantize_row(args.out, args.codes, args.scales, args.count, kType,
                       args.per_group ? SL_PER_GROUP : SL_PER_TOKEN, &scratch);
  __syncthreads();
  each_pack([&](sl_u32 i) {
    float scale = args.scales[args.per_group ? i * sl_elements(kType) / SL_E4M3_GROUP : 0];
    sl_acc values = sl_e4m3_dequantize(sl_e4m3_load(args.codes, i, args.count, kType), scale);
    sl_store(args.restored, i, args.count, kType, sl_narrow(values, kType));
  });
}

}  // namespace

Kernel<Cases<Fp8Case>> Fp8Kernel() { return RunFp8; }
Kernel<Fold> FoldKernel() { return RunFold; }
Kernel<Epilogue> EpilogueKernel(sl_type type) { return KERNEL_FOR(type, RunEpilogue); }
