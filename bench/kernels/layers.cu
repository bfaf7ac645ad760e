#include <sluice/sluice.h>

#include "bench/kernels/kernels.h"
#include "bench/kernels/layers.h"

namespace bench {
namespace {

__device__ __forceinline__ void Fused(sl_channel channel, NormJob job, sl_form form) {
  sl_all_reduce_norm(channel, sl_keep_all(), job.in, job.norm, SL_BF16, form, SL_SENTINEL);
}

// A block for each token, with a thread for each pack. In loopback it must fit beside the other
// ranks' next all-reduce, which waits for it.
__global__ void __launch_bounds__(kPacks, 4) Norm(NormJob job) {
  __shared__ sl_scratch scratch;
  unsigned i = blockIdx.x * kPacks + threadIdx.x;
  sl_pack gain = static_cast<const sl_pack *>(job.norm.gain)[threadIdx.x];
  sl_pack residual = sl_add_residual(sl_widen(job.sum[i], SL_BF16),
                                     static_cast<const sl_pack *>(job.norm.residual)[i], SL_BF16);
  static_cast<sl_pack *>(job.norm.residual_out)[i] = residual;
  float squares = sl_block_sum(sl_add_squares(0, residual, SL_BF16), &scratch);
  float factor = sl_rms_factor(squares, kHidden, kEpsilon);
  static_cast<sl_pack *>(job.norm.out)[i] =
      sl_narrow(sl_normalize(residual, gain, SL_BF16, factor), SL_BF16);
}

// This thread's pack in a slice of a token.
__device__ unsigned PackOf(unsigned slice) { return slice % kSlices * kMoeThreads + threadIdx.x; }

// A block for each slice.
__global__ void Send(MoeJob job) {
  unsigned token = blockIdx.x / kSlices, pack = PackOf(blockIdx.x);
  sl_pack mine = job.in[token * kPacks + pack];
  sl_moe_call call = sl_moe_begin(job.moe, job.tokens);
  sl_moe_route route =
      sl_moe_plan(&call, token, job.ids + token * kTopK, job.weights + token * kTopK);
  sl_moe_send(&call, &route, pack, mine);
}

__global__ void Receive(MoeJob job) {
  sl_moe_call call = sl_moe_resume(job.moe);
  sl_moe_receive(&call);
}

// Each local expert has an equal share of the blocks, and multiplies by its id + 1.
__global__ void Expert(MoeJob job) {
  sl_moe_call call = sl_moe_resume(job.moe);
  sl_moe_received got = job.moe.received;
  unsigned expert = blockIdx.x % kLocalExperts, start = got.starts[expert];
  auto factor = static_cast<float>(job.moe.first_expert + expert + 1);
  for (unsigned slice = blockIdx.x / kLocalExperts; slice < got.counts[expert] * kSlices;
       slice += gridDim.x / kLocalExperts) {
    unsigned entry = start + slice / kSlices, pack = PackOf(slice);
    sl_pack x = reinterpret_cast<const sl_pack *>(got.rows)[got.row_of[entry] * kPacks + pack];
    sl_acc y = sl_mask_mul(x, SL_BF16, sl_mask_if(true), factor);
    sl_moe_return(&call, got.tickets[entry], pack, sl_narrow(y, SL_BF16));
  }
}

__global__ void Combine(MoeJob job) {
  sl_moe_call call = sl_moe_resume(job.moe);
  for (unsigned slice = blockIdx.x; slice < job.tokens * kSlices; slice += gridDim.x) {
    unsigned token = slice / kSlices, pack = PackOf(slice);
    job.out[token * kPacks + pack] =
        sl_narrow(sl_moe_combine(&call, token, pack, SL_BF16), SL_BF16);
  }
  sl_moe_end(&call);
}

}  // namespace

extern "C" __global__ void norm_one_shot_8(sl_channel channel, NormJob job) {
  Fused(sl_with_ranks(channel, 8), job, SL_FORM_ONE_SHOT);
}

extern "C" __global__ void norm_two_shot_8(sl_channel channel, NormJob job) {
  Fused(sl_with_ranks(channel, 8), job, SL_FORM_TWO_SHOT);
}

extern "C" __global__ void norm_one_shot_0(sl_channel channel, NormJob job) {
  Fused(channel, job, SL_FORM_ONE_SHOT);
}

extern "C" __global__ void __launch_bounds__(1024)
    norm_two_shot_0(sl_channel channel, NormJob job) {
  Fused(channel, job, SL_FORM_TWO_SHOT);
}

LayerKernels Layers(int ranks) {
  return {EntryOf(ranks == 8 ? norm_one_shot_8 : norm_one_shot_0),
          EntryOf(ranks == 8 ? norm_two_shot_8 : norm_two_shot_0),
          EntryOf(Norm),
          EntryOf(Send),
          EntryOf(Receive),
          EntryOf(Expert),
          EntryOf(Combine)};
}

}  // namespace bench
