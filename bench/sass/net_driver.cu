// Sums halves over all GPUs on a network with the default configuration, and checks the result, for
// the simulator to count:
//
//   net_driver COUNT...
#include <cuda_fp16.h>
#include <sluice/net.h>
#include <sluice/net_nccl.h>

#include <vector>

#include "samples/common.h"

extern "C" __global__ void net_all_reduce(sl_net net, __half *data, sl_u64 count) {
  sl_net_all_reduce(net, sl_keep_all(), data, data, count, SL_F16, SL_SUM, SL_SENTINEL);
}

namespace {

void Sum(world *w, const std::vector<sl_net> &nets, size_t count) {
  std::vector<__half> values(count, __float2half(1));
  size_t bytes = count * sizeof(__half);
  std::vector<__half *> data(w->ranks);
  for (int rank = 0; rank < w->ranks; rank++)
    data[rank] = static_cast<__half *>(device_array(w, rank, values.data(), bytes));
  for (int rank = 0; rank < w->ranks; rank++) {
    const sl_net &net = nets[rank];
    use_rank(w, rank);
    net_all_reduce<<<net.links * net.channel.ranks, net.threads, 0, w->stream[rank]>>>(
        net, data[rank], count);
    CHECK_CUDA(cudaGetLastError());
  }
  world_wait(w);
  for (int rank = 0; rank < w->ranks; rank++) {
    copy(w, rank, values.data(), data[rank], bytes);
    for (__half value : values) {
      if (__half2float(value) != static_cast<float>(w->ranks)) FAIL(1, "the result is wrong");
    }
  }
}

}  // namespace

int main(int argc, char **argv) {
  world w = world_open(count_gpus());
  sl_net_config config = {};
  std::vector<sl_owner> owners(w.ranks);
  std::vector<sl_net> nets(w.ranks);
  CHECK_SLUICE(sl_net_nccl_create_all(w.comm, w.ranks, &config, owners.data(), nets.data()));
  for (int i = 1; i < argc; i++) Sum(&w, nets, std::strtoul(argv[i], nullptr, 10));
  for (sl_owner &owner : owners) CHECK_SLUICE(sl_check(&owner, nullptr));
}
