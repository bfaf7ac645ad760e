// The kit's round kernels: the plain sum, the masked sum, the router, and the router with `if`.
#include <sluice/host.h>
#include <sluice/sluice.h>

#include "bench/kernels/kernels.h"

namespace bench {
namespace {

constexpr int kValues = 4;  // in a pack

// SL_LL8 moves 8 bytes a thread, and the sentinel 16.
template <sl_wire kWire>
__device__ sl_pack Load(const void *in, unsigned i) {
  if (kWire != SL_LL8) return static_cast<const sl_pack *>(in)[i];
  uint2 half = static_cast<const uint2 *>(in)[i];
  return {{half.x, half.y, 0, 0}};
}

template <sl_wire kWire>
__device__ void Store(void *out, unsigned i, sl_pack pack) {
  if (kWire == SL_LL8) {
    static_cast<uint2 *>(out)[i] = {pack.word[0], pack.word[1]};
  } else {
    static_cast<sl_pack *>(out)[i] = pack;
  }
}

using Receiver = sl_pack (*)(sl_round *round, Job job, unsigned i);

template <sl_wire kWire, int kRanks, sl_multicast kMulticast, Receiver kReceive>
__device__ __forceinline__ void Round(sl_channel channel, Job job) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  sl_pack mine = Load<kWire>(job.in, i);
  if (kRanks != kAnyRanks) channel = sl_with_ranks(channel, kRanks);
  if (kMulticast == SL_MULTICAST_OFF) channel = sl_without_multicast(channel);
  sl_round round = sl_begin(channel, i, kWire);
  if (kMulticast == SL_MULTICAST_REQUIRED) sl_require_multicast(&round);
  sl_broadcast(&round, mine);
  Store<kWire>(job.out, i, kReceive(&round, job, i));
  sl_end(&round);
}

__device__ __forceinline__ sl_pack Sum(sl_round *round, Job, unsigned) {
  return sl_narrow(sl_receive_sum(round, sl_ranks_first(SL_MAX_RANKS), SL_F32, nullptr), SL_F32);
}

__device__ __forceinline__ sl_pack MaskedSum(sl_round *round, Job job, unsigned) {
  sl_filter filter = sl_keep_all();
  filter.guarded = true;
  filter.limit = job.limit;
  return sl_narrow(sl_receive_reduce(round, filter, SL_F32, SL_SUM), SL_F32);
}

// The value policy, with or without telemetry.
template <bool kCounts>
__device__ __forceinline__ sl_pack Route(sl_round *round, Job job, unsigned i) {
  sl_router router = sl_router_defaults(SL_F32);
  router.limit = job.limit;
  if (kCounts) {
    __builtin_assume(job.telemetry != nullptr);
    router.telemetry = job.telemetry;
  }
  return sl_receive_routed(round, router, i, job.count, SL_F32);
}

// The same results and telemetry over the same exchange, as one would write them without masks.
// The compiler is free to turn any of these branches into predicates.
template <bool kCounts>
__device__ __forceinline__ sl_pack RouteWithIf(sl_round *round, Job job, unsigned i) {
  sl_telemetry *telemetry = job.telemetry;
  auto inside = [&](int e) { return sl_u64{i} * kValues + e < job.count; };
  if (kCounts && i == 0) {
    sl_ranks live = sl_live(round);
    atomicAdd(&telemetry->values, job.count * (__popcll(live.word[0]) + __popcll(live.word[1])));
  }

  float sum[kValues] = {};
#pragma unroll 1
  for (int first = 0; first < round->ranks; first += SL_BATCH) {
    sl_batch got = sl_receive(round, first);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      if (!got.present[k].keep[0]) continue;
      unsigned bad = 0;
      SL_UNROLL for (int e = 0; e < kValues; e++) {
        if (!inside(e)) continue;
        float x = __uint_as_float(got.pack[k].word[e]);
        if (fabsf(x) <= job.limit) {
          sum[e] += x;
        } else {
          bad++;
        }
      }
      if (kCounts && bad != 0) {
        atomicAdd(&telemetry->bad_per_rank[first + k], bad);
        atomicAdd(&telemetry->dropped, bad);
      }
    }
  }

  sl_pack result;
  SL_UNROLL for (int e = 0; e < kValues; e++) {
    if (!isfinite(sum[e])) {
      sum[e] = 0;
      if (kCounts) atomicAdd(&telemetry->overflowed, 1);
    }
    if (kCounts && round->status != SL_OK && inside(e)) atomicAdd(&telemetry->faulted, 1);
    result.word[e] = __float_as_uint(sum[e]);
  }
  return result;
}

}  // namespace

#define UNICAST(X, ranks)                                                     \
  X(ll8, ranks, Round<SL_LL8, ranks, SL_MULTICAST_OFF, Sum>)                  \
  X(sentinel, ranks, Round<SL_SENTINEL, ranks, SL_MULTICAST_OFF, Sum>)        \
  X(router, ranks, Round<SL_SENTINEL, ranks, SL_MULTICAST_OFF, Route<false>>) \
  X(router_if, ranks, Round<SL_SENTINEL, ranks, SL_MULTICAST_OFF, RouteWithIf<false>>)
#define MULTICAST(X, ranks)                                      \
  X(ll8_mc, ranks, Round<SL_LL8, ranks, SL_MULTICAST_AUTO, Sum>) \
  X(sentinel_mc, ranks, Round<SL_SENTINEL, ranks, SL_MULTICAST_AUTO, Sum>)
#define KERNELS(X)                                                             \
  BENCH_PAIRED_BUILDS(X, UNICAST, MULTICAST)                                   \
  X(ll8_mc_only, 8, Round<SL_LL8, 8, SL_MULTICAST_REQUIRED, Sum>)              \
  X(sentinel_mc_only, 8, Round<SL_SENTINEL, 8, SL_MULTICAST_REQUIRED, Sum>)    \
  X(masked_ll8, 8, Round<SL_LL8, 8, SL_MULTICAST_OFF, MaskedSum>)              \
  X(masked_sentinel, 8, Round<SL_SENTINEL, 8, SL_MULTICAST_OFF, MaskedSum>)    \
  X(router_telemetry, 8, Round<SL_SENTINEL, 8, SL_MULTICAST_OFF, Route<true>>) \
  X(router_telemetry_if, 8, Round<SL_SENTINEL, 8, SL_MULTICAST_OFF, RouteWithIf<true>>)

#define DEFINE(contender, ranks, ...)                                           \
  extern "C" __global__ void contender##_##ranks(sl_channel channel, Job job) { \
    __VA_ARGS__(channel, job);                                                  \
  }
KERNELS(DEFINE)

std::vector<Kernel> RoundKernels() { return {KERNELS(BENCH_LIST_KERNEL)}; }

}  // namespace bench
