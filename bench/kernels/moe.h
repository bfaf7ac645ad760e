// An MoE layer's kernels as an engine writes them, for bf16.
#ifndef BENCH_KERNELS_MOE_H
#define BENCH_KERNELS_MOE_H

#include <sluice/moe_types.h>

namespace bench {

struct MoeJob {
  sl_moe moe;
  sl_u32 tokens;
  const sl_pack *in;  // [token][pack]
  const int *ids;     // [token][choice]
  const float *weights;
  sl_pack *out;
};

// The sends take a block for each token, with a thread for each pack. The combine cuts a token
// along y. give_back needs SL_EXPERT_MAJOR.
struct MoeKernels {
  const void *send, *send_from_memory, *receive, *give_back, *combine;
};

MoeKernels GetMoeKernels();

}  // namespace bench

#endif
