// Many one-shot all-reduces in one launch, whose time owes little to the launch.
#include <sluice/sluice.h>

#include "bench/kernels/kernels.h"

namespace bench {
namespace {

template <int kRanks>
__device__ __forceinline__ void Loop(sl_channel channel, Job job, unsigned repeats) {
  channel = sl_with_ranks(channel, kRanks);
#pragma unroll 1
  do {
    sl_all_reduce_tiled(channel, sl_keep_all(), job.in, job.out, job.count, SL_BF16, SL_SUM,
                        SL_FORM_ONE_SHOT, SL_SENTINEL);
  } while (--repeats != 0 && sl_next_call(channel) == SL_OK);
}

}  // namespace

#define KERNELS(X) X(tiled_loop, 2, ) X(tiled_loop, 8, )

#define DEFINE(contender, ranks, ...)                                                             \
  extern "C" __global__ void contender##_##ranks(sl_channel channel, Job job, unsigned repeats) { \
    Loop<ranks>(channel, job, repeats);                                                           \
  }
KERNELS(DEFINE)

std::vector<Kernel> LoopKernels() { return {KERNELS(BENCH_LIST_KERNEL)}; }

}  // namespace bench
