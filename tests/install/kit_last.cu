// The kit after its neighbours. See kit_first.cu.
// clang-format off
#include <cub/block/block_reduce.cuh>
#include <cuda_bf16.h>
#include <nccl.h>
#include <nccl_device.h>

#include "every_header.h"
// clang-format on

namespace {

constexpr int kThreads = 32;

__global__ void BlockSum(const void *values, int count, float *total) {
  using Reduce = cub::BlockReduce<float, kThreads>;
  __shared__ Reduce::TempStorage scratch;
  sl_acc mine = sl_widen(sl_load(values, threadIdx.x, count, SL_BF16), SL_BF16);
  float sum = 0;
  for (float value : mine.value) sum += value;
  sum = Reduce(scratch).Sum(sum);
  if (threadIdx.x == 0) *total = sum;
}

}  // namespace

sl_status create_nets(const ncclComm_t *comms, int ranks, sl_owner *owners, sl_net *nets) {
  sl_net_config config = {};
  config.links = 1;
  config.threads = 4;
  return sl_net_nccl_create_all(comms, ranks, &config, owners, nets);
}

// Of at most 256 values on the current device, or -1.
float block_sum(const void *bf16_values, int count) {
  float *on_device = nullptr, total = -1;
  if (cudaMalloc(&on_device, sizeof total) != cudaSuccess) return total;
  BlockSum<<<1, kThreads>>>(bf16_values, count, on_device);
  cudaMemcpy(&total, on_device, sizeof total, cudaMemcpyDeviceToHost);
  cudaFree(on_device);
  return total;
}
