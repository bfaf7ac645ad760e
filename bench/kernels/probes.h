// The kernels that measure the machine, and the one that starts a timed replay.
#ifndef BENCH_KERNELS_PROBES_H
#define BENCH_KERNELS_PROBES_H

#include <sluice/types.h>

namespace bench {

constexpr size_t kLineBytes = 128;
constexpr unsigned kBounceLines = 16;  // and then a line that counts the bounces so far

// In mapped host memory.
struct StartSignal {
  unsigned ticket;   // the host has queued this replay on every rank
  unsigned expired;  // a rank gave up waiting for that
};

// Each with its parameters.
struct ProbeKernels {
  const void *empty;
  const void *start;       // sl_channel, StartSignal *, unsigned ticket
  const void *chase;       // const void *first, unsigned steps, const void **last
  const void *ping_pong;   // char *own, char *peer, unsigned bounces, bool serves
  const void *delay;       // sl_u64 nanoseconds, sl_u64 *step
  const void *copy;        // const sl_pack *in, sl_pack *out
  const void *accumulate;  // const sl_pack *sum, const sl_pack *in, sl_pack *out, float limit
};

ProbeKernels Probes();

}  // namespace bench

#endif
