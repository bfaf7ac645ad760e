// The kernels of two layers in bf16: an all-reduce with residual add and RMSNorm, and an MoE.
#ifndef BENCH_KERNELS_LAYERS_H
#define BENCH_KERNELS_LAYERS_H

#include <sluice/host.h>
#include <sluice/moe_types.h>

namespace bench {

constexpr unsigned kHidden = 4096;        // values in a token
constexpr unsigned kPacks = kHidden / 8;  // and threads in a block of the unfused norm
constexpr float kEpsilon = 1e-6f;

// The residual is not updated in place, so that a call can be repeated.
struct NormJob {
  const sl_pack *in;
  sl_pack *sum;  // between the two kernels that are not fused
  sl_norm norm;
};

constexpr unsigned kTopK = 8, kLocalExperts = 8;
constexpr unsigned kMoeThreads = 128, kSlices = kPacks / kMoeThreads;  // blocks for a token

struct MoeJob {
  sl_moe moe;
  unsigned tokens;
  const int *ids;
  const float *weights;
  const sl_pack *in;
  sl_pack *out;
};

struct LayerKernels {
  const void *one_shot, *two_shot;                // fused: sl_channel, NormJob
  const void *norm;                               // after an all-reduce: NormJob
  const void *send, *receive, *expert, *combine;  // MoeJob
};

LayerKernels Layers(int ranks);

}  // namespace bench

#endif
