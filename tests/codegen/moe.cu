// The kernels of docs/guides/moe.md, and each half on its own.
#include <sluice/sluice.h>

SL_DEVICE void send_all(sl_moe_call *call, const sl_moe *moe, const sl_pack *in, const int *ids,
                        const float *weights) {
  for (sl_u32 t = blockIdx.x; t < call->tokens; t += gridDim.x) {
    sl_u32 choices = t * moe->top_k;
    sl_moe_route route = sl_moe_plan(call, t, ids + choices, weights + choices);
    for (sl_u32 i = threadIdx.x; i < moe->packs; i += blockDim.x) {
      sl_moe_send(call, &route, i, in[t * moe->packs + i]);
    }
  }
}

extern "C" __global__ void moe_dispatch(sl_moe moe, const sl_u32 *tokens, const sl_pack *in,
                                        const int *ids, const float *weights) {
  sl_moe_call call = sl_moe_begin(moe, *tokens);
  send_all(&call, &moe, in, ids, weights);
  sl_moe_receive(&call);
}

extern "C" __global__ void moe_send(sl_moe moe, const sl_u32 *tokens, const sl_pack *in,
                                    const int *ids, const float *weights) {
  sl_moe_call call = sl_moe_begin(moe, *tokens);
  send_all(&call, &moe, in, ids, weights);
}

extern "C" __global__ void moe_return(sl_moe moe, const sl_pack *results) {
  sl_moe_call call = sl_moe_resume(moe);
  sl_moe_return(&call, moe.received.tickets[blockIdx.x], threadIdx.x, results[threadIdx.x]);
}

extern "C" __global__ void moe_finish(sl_moe moe, const void *results, void *out) {
  sl_moe_call call = sl_moe_resume(moe);
  sl_moe_finish(&call, results, out, SL_BF16);
}

extern "C" __global__ void moe_combine(sl_moe moe, sl_pack *out) {
  sl_moe_call call = sl_moe_resume(moe);
  for (sl_u32 t = blockIdx.x; t < call.tokens; t += gridDim.x) {
    for (sl_u32 i = threadIdx.x; i < moe.packs; i += blockDim.x) {
      out[t * moe.packs + i] = sl_narrow(sl_moe_combine(&call, t, i, SL_BF16), SL_BF16);
    }
  }
  sl_moe_end(&call);
}
