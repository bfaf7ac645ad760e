// One run of a one-way call, for the simulator to count.
#ifndef BENCH_SASS_TRANSFERS_H
#define BENCH_SASS_TRANSFERS_H

#include "bench/harness/harness.h"
#include "bench/kernels/transfers.h"

namespace bench {

// Runs the kernel on the harness's longest message, and requires the right result. Returns the
// payload: the bytes that the ranks have for others, where a broadcast's count once.
size_t RunTransfer(Harness &harness, const Kernel &kernel, size_t *symmetric_bytes);

}  // namespace bench

#endif
