// The all-reduce kernels that are counted and timed. They take two parameters: an sl_channel, a
// Session for NCCL's device API or BareSlots, and then a Job. Tiled and bare ones sum bf16, and the
// others f32.
//
// A round kernel has a thread for each unit of 8 or 16 bytes, and no bounds check. A grid-stride
// kernel takes a buffer of any length with any resident grid, and a tiled kernel with the planned
// one.
#ifndef BENCH_KERNELS_KERNELS_H
#define BENCH_KERNELS_KERNELS_H

#include <cuda_runtime_api.h>
#include <sluice/policy.h>

#include <vector>

namespace bench {

constexpr int kMaxThreads = 256;  // in a block
constexpr int kAnyRanks = 0;      // the kernel learns the rank count at run time

struct Job {
  const void *in;
  void *out;
  sl_u64 count;  // values
  float limit;   // for the kernels that mask
  sl_telemetry *telemetry;
};

// One buffer of the hand-written kernel's slots. They are double-buffered, and a block has a row of
// kMaxThreads words for every source.
struct BareSlots {
  sl_u32 *inbox;
  sl_u32 *outbox[SL_BATCH];  // this rank's row on each rank from the next on, or by multicast
};

__host__ __device__ constexpr unsigned BareSlotWords(int ranks) { return 2 * ranks * kMaxThreads; }

// One build of a contender.
struct Kernel {
  const char *contender;
  int ranks;
  const char *symbol;
  const void *entry;
};

template <typename Function>
const void *EntryOf(Function *kernel) {
  return reinterpret_cast<const void *>(kernel);
}

std::vector<Kernel> RoundKernels();
std::vector<Kernel> SweepKernels();
std::vector<Kernel> TiledKernels();
std::vector<Kernel> NcclKernels();
std::vector<Kernel> LoopKernels();  // with a third parameter: how many times to sum

}  // namespace bench

// The rank counts that a round and its baseline are both built for, so that they know as much.
#define BENCH_PAIRED_BUILDS(X, unicast, multicast) \
  unicast(X, 2) unicast(X, 8) unicast(X, 0) multicast(X, 8) multicast(X, 0)

// For lists of X(contender, ranks, body). The symbol is contender_ranks.
#define BENCH_LIST_KERNEL(contender, ranks, ...) \
  {#contender, ranks, #contender "_" #ranks, EntryOf(contender##_##ranks)},

#endif
