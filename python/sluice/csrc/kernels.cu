/* The kernels for one type, which -DTYPE names. Each is one call of the kit. */
#include <sluice/sluice.h>

#include "group.h"

#ifndef TYPE
#define TYPE SL_F32
#endif

#define ARGUMENTS sl_channel channel, sluice_call call, sl_ranks *clean

SL_DEVICE sl_u64 count_of(const sluice_call *call) {
  return call->in[0].bytes / (sl_u64)sl_type_bytes(TYPE);
}

SL_DEVICE sl_router router_of(const sluice_call *call, sl_ranks *clean) {
  sl_router router = {(sl_policy)call->policy,
                      call->mean != 0,
                      call->limit,
                      (const float *)call->in[1].data,
                      (sl_telemetry *)call->out[1].data,
                      clean};
  return router;
}

SL_DEVICE void all_reduce(sl_channel channel, const sluice_call *call, sl_form form) {
  sl_all_reduce_tiled(channel, sl_keep_all(), call->in[0].data, call->out[0].data, count_of(call),
                      TYPE, SL_SUM, form, SL_SENTINEL);
}

SL_DEVICE void route(ARGUMENTS, sl_form form) {
  sl_route_tiled(channel, router_of(&call, clean), call.in[0].data, call.out[0].data,
                 count_of(&call), TYPE, form, SL_SENTINEL);
}

SL_DEVICE void gradient(ARGUMENTS, sl_algorithm algorithm) {
  sl_route_gradient(channel, router_of(&call, clean), call.in[0].data, call.in[2].data,
                    call.out[0].data, count_of(&call), TYPE, algorithm, SL_SENTINEL);
}

SL_DEVICE void rms_norm(sl_channel channel, const sluice_call *call, sl_form form) {
  sl_norm norm = {};
  norm.tokens = call->tokens;
  norm.hidden = call->width;
  norm.epsilon = call->epsilon;
  norm.residual = call->in[1].data;
  norm.gain = call->in[2].data;
  norm.out = call->out[0].data;
  norm.residual_out = call->out[1].data;
  sl_norm_options options = {};
  options.gain_is_f32 = call->gain_is_f32 != 0;
  options.gain_plus_one = call->gain_plus_one != 0;
  sl_all_reduce_norm_with(channel, sl_keep_all(), call->in[0].data, norm, options, TYPE, form,
                          SL_SENTINEL);
}

SL_DEVICE sl_merge merge_of(const sluice_call *call) {
  sl_merge merge = {call->tokens,      call->heads,
                    call->width,       (sl_base)call->base,
                    call->in[0].data,  (const float *)call->in[1].data,
                    call->out[0].data, (float *)call->out[1].data};
  return merge;
}

/* A tile's block grows with the ranks, to 1024 threads. The one-shot norm stops at 8 ranks. */
#define TILED static __global__ void __launch_bounds__(1024)

TILED all_reduce_1(sl_channel channel, sluice_call call) {
  all_reduce(channel, &call, SL_FORM_ONE_SHOT);
}
TILED all_reduce_2(sl_channel channel, sluice_call call) {
  all_reduce(channel, &call, SL_FORM_TWO_SHOT);
}
TILED route_1(ARGUMENTS) { route(channel, call, clean, SL_FORM_ONE_SHOT); }
TILED route_2(ARGUMENTS) { route(channel, call, clean, SL_FORM_TWO_SHOT); }
static __global__ void norm_1(sl_channel channel, sluice_call call) {
  rms_norm(channel, &call, SL_FORM_ONE_SHOT);
}
TILED norm_2(sl_channel channel, sluice_call call) { rms_norm(channel, &call, SL_FORM_TWO_SHOT); }
static __global__ void gradient_1(ARGUMENTS) { gradient(channel, call, clean, SL_ONE_SHOT); }
static __global__ void gradient_2(ARGUMENTS) { gradient(channel, call, clean, SL_TWO_SHOT); }

static __global__ void scan(ARGUMENTS) {
  sl_route_scan(channel, router_of(&call, clean), call.in[0].data, count_of(&call), TYPE,
                SL_SENTINEL);
}

static __global__ void merge(sl_channel channel, sluice_call call) {
  sl_merge_attention(channel, merge_of(&call), TYPE, SL_SENTINEL);
}

static __global__ void merge_scatter(sl_channel channel, sluice_call call) {
  sl_merge_attention_scatter(channel, merge_of(&call), TYPE, SL_SENTINEL);
}

#ifdef SL_PEER_POINTERS /* which has no MoE */
#define MOE_KERNEL(name) NULL
#else
#define MOE_KERNEL(name) (const void *)(name)

SL_DEVICE void send_quantized(sl_moe_call *call, const sl_moe_route *route, sl_u32 index,
                              sl_pack pack, sl_format format) {
  sl_moe_send_quantized(call, route, index, sl_quantize(sl_widen(pack, TYPE), TYPE, format, 0),
                        TYPE, format);
}

/* A block takes a token at a time. The handle's moe.received points at the call's outputs. */
static __global__ void dispatch(sl_moe moe, sluice_call call) {
  sl_moe_call layer = sl_moe_begin(moe, call.tokens);
  for (sl_u32 token = blockIdx.x; token < layer.tokens; token += gridDim.x) {
    sl_u32 choice = token * moe.top_k + min(threadIdx.x % warpSize, moe.top_k - 1);
    long long id = call.ids_are_64_bit ? ((const long long *)call.in[2].data)[choice]
                                       : ((const int *)call.in[2].data)[choice];
    sl_moe_route route =
        sl_moe_plan_warp(&layer, token, id, ((const float *)call.in[1].data)[choice]);
    for (sl_u32 i = threadIdx.x; i < moe.packs; i += blockDim.x) {
      sl_pack pack = sl_load(call.in[0].data, (sl_u64)token * moe.packs + i, count_of(&call), TYPE);
      if (moe.received.row_scales == 0) {
        sl_moe_send(&layer, &route, i, pack);
      } else if (moe.fp8) {
        send_quantized(&layer, &route, i, pack, SL_FP8_F32);
      } else {
        send_quantized(&layer, &route, i, pack, SL_FP8_UE8M0);
      }
    }
  }
  sl_moe_receive(&layer);
}

static __global__ void combine(sl_moe moe, sluice_call call) {
  sl_moe_call layer = sl_moe_resume(moe);
  sl_moe_finish(&layer, call.in[0].data, call.out[0].data, TYPE);
}
#endif

#define NAMED(type) kernels_##type
#define TABLE(type) NAMED(type)

const kernel_table TABLE(TYPE) = {{(const void *)all_reduce_1, (const void *)all_reduce_2},
                                  {(const void *)route_1, (const void *)route_2},
                                  {(const void *)gradient_1, (const void *)gradient_2},
                                  {(const void *)norm_1, (const void *)norm_2},
                                  {(const void *)merge, (const void *)merge_scatter},
                                  {MOE_KERNEL(dispatch), NULL},
                                  {MOE_KERNEL(combine), NULL},
                                  {(const void *)scan, NULL}};
