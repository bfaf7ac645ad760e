#include "tests/pack/kernels/arithmetic.h"
#include "tests/support/device.cuh"

namespace {

__device__ sl_acc AccOf(Floats floats) {
  sl_acc acc = sl_acc_zero();
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) acc.value[e] = floats.value[e];
  return acc;
}

__device__ Floats FloatsOf(sl_acc acc) {
  Floats floats;
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) floats.value[e] = acc.value[e];
  return floats;
}

template <sl_type kType>
__global__ void Convert(Cases<ConvertCase> cases) {
  if (ThreadIndex() >= cases.count) return;
  ConvertCase &c = cases.all[ThreadIndex()];
  c.widened = FloatsOf(sl_widen(c.pack, kType));
  c.narrowed = sl_narrow(AccOf(c.floats), kType);
}

template <sl_type kType>
__global__ void Mask(Cases<MaskCase> cases) {
  if (ThreadIndex() >= cases.count) return;
  MaskCase &c = cases.all[ThreadIndex()];
  sl_mask a = MaskOf(c.a);
  sl_mask b = MaskOf(c.b);
  c.if_a = BitsOf(sl_mask_if(c.a != 0), kType);
  c.inside = BitsOf(sl_inside(c.index, c.count, kType), kType);
  c.within = BitsOf(sl_within(c.pack, kType, c.limit), kType);
  c.finite = BitsOf(sl_finite(c.pack, kType), kType);
  c.a_and_b = BitsOf(sl_and(a, b), kType);
  c.a_or_b = BitsOf(sl_or(a, b), kType);
  c.not_a = BitsOf(sl_not(a), kType);
  c.count_a = sl_count(a, kType);
  c.any_a = sl_any(a, kType) ? 1 : 0;
  c.all_a = sl_all(a, kType) ? 1 : 0;
  c.selected = sl_select(c.pack, c.otherwise, kType, a);
}

template <sl_type kType>
__global__ void Accum(Cases<AccumCase> cases) {
  if (ThreadIndex() >= cases.count) return;
  AccumCase &c = cases.all[ThreadIndex()];
  sl_mask keep = MaskOf(c.keep);
  sl_mask every = sl_mask_if(true);
  c.fma = FloatsOf(sl_mask_fma(AccOf(c.sum), c.pack, kType, keep, c.weight));
  c.mul = FloatsOf(sl_mask_mul(c.pack, kType, keep, c.weight));
  c.tally = FloatsOf(sl_mask_tally(AccOf(c.total), kType, keep, c.weight));
  c.mean = FloatsOf(sl_mean(AccOf(c.sum), AccOf(c.total), kType));
  c.mul_then_tally = FloatsOf(
      sl_mask_tally(sl_mask_mul(c.pack, kType, every, c.weight), kType, every, c.sum.value[0]));
}

__global__ void Ranks(Cases<RanksCase> cases) {
  if (ThreadIndex() >= cases.count) return;
  RanksCase &c = cases.all[ThreadIndex()];
  c.first = sl_ranks_first(c.number);
  c.with = sl_ranks_with(c.a, c.number);
  c.without = sl_ranks_without(c.a, c.number);
  c.both = sl_ranks_and(c.a, c.b);
  c.has = sl_ranks_has(c.a, c.number) ? 1 : 0;
}

template <sl_type kType>
__global__ void Buffer(Cases<BufferCase> cases) {
  if (ThreadIndex() >= cases.count) return;
  BufferCase &c = cases.all[ThreadIndex()];
  c.loaded = sl_load(c.from, c.index, c.count, kType);
  sl_store(c.to, c.index, c.count, kType, c.pack);
}

}  // namespace

Kernel<Cases<ConvertCase>> ConvertKernel(sl_type type) { return KERNEL_FOR(type, Convert); }
Kernel<Cases<MaskCase>> MaskKernel(sl_type type) { return KERNEL_FOR(type, Mask); }
Kernel<Cases<AccumCase>> AccumKernel(sl_type type) { return KERNEL_FOR(type, Accum); }
Kernel<Cases<RanksCase>> RanksKernel() { return Ranks; }
Kernel<Cases<BufferCase>> BufferKernel(sl_type type) { return KERNEL_FOR(type, Buffer); }
