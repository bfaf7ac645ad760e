// sl_all_reduce over a whole buffer, by each algorithm.
#include <sluice/sluice.h>

#include "bench/kernels/kernels.h"

namespace bench {

#define KERNELS(X)                           \
  X(one_shot, 0, SL_ONE_SHOT, SL_SENTINEL)   \
  X(two_shot, 0, SL_TWO_SHOT, SL_SENTINEL)   \
  X(in_switch, 0, SL_IN_SWITCH, SL_SENTINEL) \
  X(atomic, 0, SL_ATOMIC, SL_COUNTED)

#define DEFINE(contender, ranks, algorithm, wire)                                                \
  extern "C" __global__ void contender##_##ranks(sl_channel channel, Job job) {                  \
    sl_all_reduce(channel, sl_keep_all(), job.in, job.out, job.count, SL_F32, SL_SUM, algorithm, \
                  wire);                                                                         \
  }
KERNELS(DEFINE)

std::vector<Kernel> SweepKernels() { return {KERNELS(BENCH_LIST_KERNEL)}; }

}  // namespace bench
