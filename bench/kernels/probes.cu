#include <sluice/sluice.h>

#include "bench/kernels/kernels.h"
#include "bench/kernels/probes.h"

namespace bench {
namespace {

constexpr sl_u64 kPatienceNs = 5000000000;
constexpr unsigned kPollsPerCheck = 256;

__device__ __forceinline__ sl_u64 Now() {
  sl_u64 now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Returns whether the word took the value in time. A prompt wait never reads the clock.
__device__ __forceinline__ bool Await(const volatile unsigned *word, unsigned value) {
  sl_u64 since = 0;
  for (;;) {
#pragma unroll 1
    for (unsigned polls = 0; polls < kPollsPerCheck; polls++) {
      if (*word == value) return true;
    }
    sl_u64 now = Now();
    if (since == 0 || now < since) since = now;
    if (now - since > kPatienceNs) return false;
  }
}

__global__ void Empty() {}

// Holds the stream until the host has queued every rank's work, and ends in a barrier.
__global__ void Start(sl_channel channel, StartSignal *signal, unsigned ticket) {
  if (!Await(&signal->ticket, ticket)) signal->expired = 1;
  sl_round round = sl_begin(channel, 0, SL_SENTINEL);
  sl_broadcast(&round, sl_pack_zero());
  sl_end(&round);
}

// A volatile load passes L1 by, as a poll does.
__global__ void Chase(const void *at, unsigned steps, const void **last) {
  for (unsigned step = 0; step < steps; step++) at = *static_cast<const void *const volatile *>(at);
  *last = at;
}

__device__ volatile unsigned *Line(char *flags, unsigned line) {
  return reinterpret_cast<unsigned *>(flags + line * kLineBytes);
}

// Each bounce has a new number, so nothing is ever cleared. The count stands still after a timeout.
__global__ void PingPong(char *own, char *peer, unsigned bounces, bool serves) {
  unsigned before = *Line(own, kBounceLines);
  for (unsigned ball = before + 1; ball <= before + bounces; ball++) {
    volatile unsigned *there = Line(peer, ball % kBounceLines);
    if (serves) *there = ball;
    if (!Await(Line(own, ball % kBounceLines), ball)) return;
    if (!serves) *there = ball;
  }
  *Line(own, kBounceLines) = before + bounces;
}

// Spins for so long, and keeps the smallest step that the clock has taken.
__global__ void Delay(sl_u64 nanoseconds, sl_u64 *step) {
  sl_u64 start = Now(), least = ~0ULL;
  for (sl_u64 last = start; last - start < nanoseconds;) {
    sl_u64 now = Now();
    if (now > last) least = min(least, now - last);
    last = now;
  }
  *step = least;
}

__global__ void Copy(const sl_pack *in, sl_pack *out) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i];
}

__global__ void Accumulate(const sl_pack *sum, const sl_pack *in, sl_pack *out, float limit) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  sl_pack value = in[i];
  sl_mask keep = sl_within(value, SL_F32, limit);
  out[i] = sl_narrow(sl_mask_fma(sl_widen(sum[i], SL_F32), value, SL_F32, keep, 1.0f), SL_F32);
}

}  // namespace

ProbeKernels Probes() {
  return {EntryOf(Empty), EntryOf(Start), EntryOf(Chase),     EntryOf(PingPong),
          EntryOf(Delay), EntryOf(Copy),  EntryOf(Accumulate)};
}

}  // namespace bench
