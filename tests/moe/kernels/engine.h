// An MoE layer as an engine calls it: one kernel before a library's GEMM, and one after.
#ifndef TESTS_MOE_KERNELS_ENGINE_H
#define TESTS_MOE_KERNELS_ENGINE_H

#include <sluice/moe_types.h>

#include "tests/support/kernel.h"

// What sl_quantize gave for one pack.
struct QuantizedPack {
  sl_u32 codes[2];
  sl_u32 scale;
};

struct Engine {
  sl_moe moe;
  sl_u32 tokens;
  const sl_pack *in;     // [token][moe.sent_packs]
  const long long *ids;  // [token][choice]
  const float *weights;
  bool quantizes;
  sl_format format;
  QuantizedPack *quantized;  // as in
  bool reverses;             // the packs within a warp, so that no thread holds the choice it sends
  const char *results;
  char *out;
};

Kernel<Engine> DispatchKernel();
Kernel<Engine> FinishKernel();

#endif
