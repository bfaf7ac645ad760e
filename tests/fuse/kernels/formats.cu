#include "tests/fuse/kernels/formats.h"
#include "tests/support/device.cuh"

namespace {

__global__ void RunFormat(Cases<FormatCase> cases) {
  if (ThreadIndex() >= cases.count) return;
  FormatCase &c = cases.all[ThreadIndex()];
  sl_acc values = sl_acc_zero();
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) values.value[e] = c.values[e];
  sl_quantized q = {{c.word[0], c.word[1]}, c.scale};
  if (c.quantizes) q = sl_quantize(values, c.type, c.format, c.global_scale);
  c.word[0] = q.word[0], c.word[1] = q.word[1], c.scale = q.scale;
  values = sl_dequantize(q, c.type, c.format, c.global_scale);
  SL_UNROLL for (int e = 0; e < SL_MAX_ELEMENTS; e++) c.dequantized[e] = values.value[e];
}

}  // namespace

Kernel<Cases<FormatCase>> FormatKernel() { return RunFormat; }
