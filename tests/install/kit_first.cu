// The kit before its neighbours. With kit_last.cu this is a program that sums bf16 over all GPUs.
// clang-format off
#include "every_header.h"

#include <cub/block/block_reduce.cuh>
#include <cuda_bf16.h>
#include <nccl_device.h>
// clang-format on

#include <cstdio>
#include <cstdlib>

namespace {

constexpr int kCount = 50, kMostRanks = 8;

// Element i of a rank is rank + i, but for a NaN that the last rank has in place of its first.
__global__ void Fill(sl_net net, __nv_bfloat16 *data) {
  int rank = (net.node * net.channel.ranks) + net.channel.rank, i = static_cast<int>(threadIdx.x);
  bool spoiled = i == 0 && rank + 1 == net.nodes * net.channel.ranks;
  data[i] = spoiled ? __ushort_as_bfloat16(0x7FC0) : __int2bfloat16_rn(rank + i);
}

__global__ void Route(sl_net net, __nv_bfloat16 *data) {
  sl_net_route(net, sl_router_defaults(SL_BF16), data, data, kCount, SL_BF16, SL_SENTINEL);
}

void Need(bool success, const char *cause) {
  if (success) return;
  (void)std::fprintf(stderr, "error: %s\n", cause);
  std::exit(1);
}

void Need(cudaError_t result) { Need(result == cudaSuccess, cudaGetErrorString(result)); }
void Need(sl_status status) { Need(status == SL_OK, sl_last_error()); }

}  // namespace

// With any argument it needs no GPU: a call fails in the other file, and this one tells why.
int main(int argc, char **) {
  if (argc > 1) Need(create_nets(nullptr, 0, nullptr, nullptr));

  int ranks = 0;
  ncclComm_t comms[kMostRanks];
  sl_owner owners[kMostRanks];
  sl_net nets[kMostRanks];
  __nv_bfloat16 *data[kMostRanks];
  Need(cudaGetDeviceCount(&ranks));
  if (ranks > kMostRanks) ranks = kMostRanks;
  Need(ncclCommInitAll(comms, ranks, nullptr) == ncclSuccess, "NCCL made no communicator");
  Need(create_nets(comms, ranks, owners, nets));

  unsigned blocks = 0;
  for (int rank = 0; rank < ranks; rank++) {
    Need(cudaSetDevice(rank));
    Need(cudaMalloc(&data[rank], kCount * sizeof *data[rank]));
    Need(sl_grid(reinterpret_cast<const void *>(Route), static_cast<int>(nets[rank].threads), 0,
                 nets[rank].channel.lanes, 1, &blocks));
    Fill<<<1, kCount>>>(nets[rank], data[rank]);
  }
  for (int rank = 0; rank < ranks; rank++) {
    Need(cudaSetDevice(rank));
    Route<<<blocks, nets[rank].threads>>>(nets[rank], data[rank]);
  }
  for (int rank = 0; rank < ranks; rank++) {
    Need(cudaSetDevice(rank));
    Need(cudaDeviceSynchronize());
    Need(sl_check(&owners[rank], nullptr));
    std::printf("node %d: %g\n", nets[rank].node, block_sum(data[rank], kCount));
  }
  return 0;
}
