#include <sluice/sluice.h>

#include "bench/kernels/transfers.h"

namespace bench {

extern "C" __global__ void send_receive_0(sl_channel channel, TransferJob job) {
  int to = (channel.rank + 1) % channel.ranks,
      from = (channel.rank + channel.ranks - 1) % channel.ranks;
  sl_send_receive(channel, sl_keep_all(), job.in, to, job.out, from, job.count, SL_BF16,
                  SL_SENTINEL);
}

extern "C" __global__ void broadcast_0(sl_channel channel, TransferJob job) {
  sl_broadcast_from(channel, sl_keep_all(), job.in, job.out, 0, job.count, SL_BF16, SL_ONE_SHOT,
                    SL_SENTINEL);
}

extern "C" __global__ void all_to_all_v_0(sl_channel channel, TransferJob job) {
  const sl_u64 *received = job.tables + channel.ranks, *offsets = received + channel.ranks;
  sl_all_to_all_v(channel, sl_keep_all(), job.in, {job.tables, offsets}, job.out,
                  {received, offsets}, job.count, SL_BF16, SL_SENTINEL);
}

std::vector<Kernel> TransferKernels() {
  return {BENCH_LIST_KERNEL(send_receive, 0, ) BENCH_LIST_KERNEL(broadcast, 0, )
              BENCH_LIST_KERNEL(all_to_all_v, 0, )};
}

}  // namespace bench
