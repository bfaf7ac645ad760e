#include <sluice/sluice.h>

#include "bench/kernels/moe.h"

using bench::MoeJob;

#define KERNEL extern "C" __global__ void __launch_bounds__(1024)

KERNEL moe_send(MoeJob job) {
  sl_u32 token = blockIdx.x, lane = threadIdx.x % 32;
  sl_u32 choice = token * job.moe.top_k + min(lane, job.moe.top_k - 1);
  sl_pack pack = job.in[token * job.moe.packs + threadIdx.x];
  int id = job.ids[choice];
  float weight = job.weights[choice];
  sl_moe_call call = sl_moe_begin(job.moe, job.tokens);
  sl_moe_route route = sl_moe_plan_warp(&call, token, id, weight);
  sl_moe_send(&call, &route, threadIdx.x, pack);
}

KERNEL moe_send_from_memory(MoeJob job) {
  sl_u32 token = blockIdx.x, first = token * job.moe.top_k;
  sl_pack pack = job.in[token * job.moe.packs + threadIdx.x];
  sl_moe_call call = sl_moe_begin(job.moe, job.tokens);
  sl_moe_route route = sl_moe_plan(&call, token, job.ids + first, job.weights + first);
  sl_moe_send(&call, &route, threadIdx.x, pack);
}

KERNEL moe_receive(MoeJob job) {
  sl_moe_call call = sl_moe_resume(job.moe);
  sl_moe_receive(&call);
}

// The experts return what they received, so its rows are the results.
extern "C" __global__ void moe_give_back(MoeJob job) {
  sl_moe_call call = sl_moe_resume(job.moe);
  sl_moe_return_all(&call, job.moe.received.rows, SL_BF16);
}

extern "C" __global__ void moe_combine(MoeJob job) {
  sl_u32 token = blockIdx.x, index = blockIdx.y * blockDim.x + threadIdx.x;
  sl_moe_call call = sl_moe_resume(job.moe);
  sl_acc sum = sl_moe_combine(&call, token, index, SL_BF16);
  job.out[token * job.moe.packs + index] = sl_narrow(sum, SL_BF16);
  sl_moe_end(&call);
}

bench::MoeKernels bench::GetMoeKernels() {
  auto entry = [](void (*kernel)(MoeJob)) { return reinterpret_cast<const void *>(kernel); };
  return {entry(moe_send), entry(moe_send_from_memory), entry(moe_receive), entry(moe_give_back),
          entry(moe_combine)};
}
