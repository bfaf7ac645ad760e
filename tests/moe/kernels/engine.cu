#include "tests/moe/kernels/across_nodes.cuh"
#include "tests/moe/kernels/engine.h"

namespace {

// A block takes a token at a time, and each of its warps plans it.
__global__ void Dispatch(Engine args) {
  const sl_moe &moe = args.moe;
  __builtin_assume(moe.type <= SL_BF16);
  sl_moe_call call = sl_moe_begin(moe, args.tokens);
  for (sl_u32 token = blockIdx.x; token < call.tokens; token += gridDim.x) {
    sl_u32 lane = threadIdx.x % 32;
    sl_u32 choice = (token * moe.top_k) + lane;
    sl_moe_route route = sl_moe_plan_warp(&call, token, lane < moe.top_k ? args.ids[choice] : 0,
                                          lane < moe.top_k ? args.weights[choice] : 1);
    for (sl_u32 i = threadIdx.x ^ (args.reverses ? 31 : 0); i < moe.sent_packs; i += blockDim.x) {
      sl_u32 at = (token * moe.sent_packs) + i;
      if (args.quantizes) {
        sl_quantized q = sl_quantize(sl_widen(args.in[at], moe.type), moe.type, args.format, 4);
        args.quantized[at] = {{q.word[0], q.word[1]}, q.scale};
        sl_moe_send_quantized(&call, &route, i, q, moe.type, args.format);
      } else {
        sl_moe_send(&call, &route, i, args.in[at]);
      }
    }
  }
  sl_moe_receive(&call);
}

__global__ void Finish(Engine args) {
  __builtin_assume(args.moe.type <= SL_BF16);
  sl_moe_call call = sl_moe_resume(args.moe);
  sl_moe_finish(&call, args.results, args.out, args.moe.type);
}

}  // namespace

Kernel<Engine> DispatchKernel() { return Dispatch; }
Kernel<Engine> FinishKernel() { return Finish; }
