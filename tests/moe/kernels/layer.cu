#include "tests/moe/kernels/across_nodes.cuh"
#include "tests/moe/kernels/layer.h"

namespace {

SL_DEVICE sl_u32 Threads() { return gridDim.x * blockDim.x; }

SL_DEVICE sl_u64 RowBytes(const sl_moe &moe, sl_type type) {
  return sl_u64{moe.hidden} * sl_type_bytes(type);
}

// How often the pack is handled, given the mistakes that omit and repeat it.
SL_DEVICE int Times(Slip made, Slip omits, Slip repeats) {
  return static_cast<int>(made != omits) + static_cast<int>(made == repeats);
}

// The codes of pack number index, from a row of e4m3 with no alignment.
SL_DEVICE sl_e4m3 Codes(const sl_moe &moe, const char *row, sl_u32 index) {
  auto elements = static_cast<sl_u32>(sl_elements(moe.type));
  sl_u32 first = index * elements;
  sl_u32 left = first < moe.hidden ? moe.hidden - first : 0;
  sl_pack bytes = sl_load(row + first, 0, min(left, elements), SL_BYTES);
  return {{bytes.word[0], bytes.word[1]}};
}

SL_DEVICE void Send(const Layer &args, sl_moe_call *call) {
  const sl_moe &moe = args.moe;
  sl_u32 groups = (moe.hidden + SL_E4M3_GROUP - 1) / SL_E4M3_GROUP;
  for (sl_u32 n = ThreadIndex(); n < call->tokens * moe.packs; n += Threads()) {
    Slip made = n == 0 ? args.mistake : Slip::kNone;
    sl_u32 token = n / moe.packs;
    sl_u32 i = n % moe.packs;
    if (token < args.idle_tokens && i >= moe.ranks * moe.top_k) {
      n += (moe.packs - 1 - i) / Threads() * Threads();
      continue;
    }
    if (args.mistake == Slip::kOmitsALastSend && n == moe.packs - 1) continue;
    sl_u32 slot = token * moe.top_k;
    sl_moe_route route = sl_moe_plan(call, made == Slip::kSendsATokenTooFar ? call->tokens : token,
                                     args.ids + slot, args.weights + slot);
    const char *row = args.in + (token * RowBytes(moe, moe.fp8 ? SL_BYTES : moe.type));
    sl_u32 index = made == Slip::kSendsAPackTooFar ? moe.packs : i;
    for (int left = Times(made, Slip::kOmitsASend, Slip::kSendsTwice); left > 0; left--) {
      if (moe.fp8 != (made == Slip::kSendsTheOtherFormat)) {
        float scale = args.scales[(token * groups) + (i * sl_elements(moe.type) / SL_E4M3_GROUP)];
        sl_moe_send_fp8(call, &route, index, Codes(moe, row, i), scale, moe.type);
      } else {
        sl_moe_send(call, &route, index, sl_load(row, i, moe.hidden, moe.type));
      }
    }
  }
}

// Expert 0 returns its input bit for bit.
SL_DEVICE sl_pack Expert(const sl_moe &moe, sl_u32 expert, sl_u64 row, sl_u32 i) {
  const char *values = moe.received.rows + (row * moe.received.row_bytes);
  sl_acc x;
  if (moe.fp8) {
    sl_u32 group = i * sl_elements(moe.type) / SL_E4M3_GROUP;
    x = sl_e4m3_dequantize(Codes(moe, values, i),
                           moe.received.scales[(row * moe.received.row_scales) + group]);
  } else {
    sl_pack pack = reinterpret_cast<const sl_pack *>(values)[i];
    if (expert == 0) return pack;
    x = sl_widen(pack, moe.type);
  }
  for (float &value : x.value) value *= static_cast<float>(expert + 1);
  return sl_narrow(x, moe.type);
}

// The last threads go first, so that a pack is returned by another thread than sent it.
SL_DEVICE void Return(const Layer &args, sl_moe_call *call) {
  const sl_moe &moe = args.moe;
  const sl_moe_received &got = moe.received;
  sl_u32 local = 0;
  for (sl_u32 n = Threads() - 1 - ThreadIndex(); n < got.starts[moe.local_experts] * moe.packs;
       n += Threads()) {
    Slip made = n == 0 ? args.mistake : Slip::kNone;
    sl_u32 entry = n / moe.packs;
    sl_u32 i = n % moe.packs;
    while (entry >= got.starts[local + 1]) local++;
    sl_pack result = Expert(moe, moe.first_expert + local, got.row_of[entry], i);
    sl_ticket ticket = got.tickets[entry];
    if (made == Slip::kReturnsForAnotherTicket) ticket = args.other_ticket;
    for (int left = Times(made, Slip::kOmitsAReturn, Slip::kReturnsTwice); left > 0; left--) {
      sl_moe_return(call, ticket, made == Slip::kReturnsAPackTooFar ? moe.packs : i, result);
    }
  }
}

#ifdef ACROSS_NODES
SL_DEVICE void Relay(const Layer &args, sl_moe_call *call) {
  if (args.mistake == Slip::kOmitsTheRelay) return;
  if (args.mistake != Slip::kWaitsForNoEmptyReply || call->tokens != 0) {
    sl_net_moe_relay(call, args.moe.type);
    return;
  }
  for (sl_u32 number = blockIdx.x; number < sl_impl_gateways(&args.moe); number += gridDim.x) {
    sl_impl_put_reply(call, sl_impl_gateway_of(&args.moe, number), SL_F32);
  }
  call->impl.relayed = 1;
}
#endif

SL_DEVICE void Combine(const Layer &args, sl_moe_call *call) {
  const sl_moe &moe = args.moe;
#ifdef ACROSS_NODES
  Relay(args, call);
#endif
  sl_u32 first = args.idle_tokens * moe.packs;
  for (sl_u32 n = first + ThreadIndex(); n < call->tokens * moe.packs; n += Threads()) {
    Slip made = n == 0 ? args.mistake : Slip::kNone;
    sl_u32 token = n / moe.packs;
    sl_u32 i = n % moe.packs;
    for (int left = Times(made, Slip::kOmitsACombine, Slip::kCombinesTwice); left > 0; left--) {
      sl_acc sum = sl_moe_combine(call, made == Slip::kCombinesATokenTooFar ? call->tokens : token,
                                  made == Slip::kCombinesAPackTooFar ? moe.packs : i,
                                  made == Slip::kCombinesAnotherType ? SL_F16 : moe.type);
      sl_store(args.out + (token * RowBytes(moe, moe.type)), i, moe.hidden, moe.type,
               sl_narrow(sum, moe.type));
      args.status[n] = call->status;
    }
  }
}

__global__ void __launch_bounds__(512) RunLayer(Layer args) {
  __builtin_assume(args.moe.type <= SL_BF16);  // which spares the code for the other types
#if __CUDA_ARCH__ >= 900
  if (args.dependent) {
    cudaTriggerProgrammaticLaunchCompletion();
    cudaGridDependencySynchronize();
  }
#endif
  bool begins = (args.steps & kSend) != 0;
  sl_moe_call call = begins ? sl_moe_begin(args.moe, *args.tokens) : sl_moe_resume(args.moe);
  if (begins) Send(args, &call);
  if ((args.steps & kReceive) != 0) sl_moe_receive(&call);
  if ((args.steps & kReturn) != 0) Return(args, &call);
  if ((args.steps & kCombine) != 0) Combine(args, &call);
  if ((args.steps & kEnd) != 0) sl_moe_end(&call);
  if ((args.steps & kBeginNext) == 0) return;
  __syncthreads();  // or the mistake would be a data race too
  sl_moe_begin(args.moe, 0);
}

}  // namespace

Kernel<Layer> LayerKernel() { return RunLayer; }
