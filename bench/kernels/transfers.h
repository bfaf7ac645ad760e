// The kernels of the one-way calls, in bf16, which are only counted.
#ifndef BENCH_KERNELS_TRANSFERS_H
#define BENCH_KERNELS_TRANSFERS_H

#include <sluice/types.h>

#include <vector>

#include "bench/kernels/kernels.h"

namespace bench {

// Each takes an sl_channel and this. send_receive is a ring, and the root of broadcast is rank 0.
struct TransferJob {
  const void *in;
  void *out;
  sl_u64 count;          // for all_to_all_v, the capacity and the distance between chunks
  const sl_u64 *tables;  // for all_to_all_v: counts sent, counts received, the offsets of both
};

std::vector<Kernel> TransferKernels();

}  // namespace bench

#endif
