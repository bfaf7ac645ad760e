#include "tests/hardware/kernels/soak.h"
#include "tests/support/device.cuh"

namespace {

SL_DEVICE sl_u32 Mix(sl_u32 a, sl_u32 b) {
  sl_u32 bits = ((a * 0x9E3779B9U) + b) * 0x85EBCA6BU;
  return (bits ^ bits >> 15) * 0xC2B2AE35U;
}

// The terms of one sum: whole numbers in arithmetic progression, so the sum is exact and cheap.
struct Terms {
  __device__ Terms(sl_u32 call, sl_u32 index, sl_u32 ranks, bool with_nan) : ranks(ranks) {
    sl_u32 bits = Mix(call, index);
    first = bits >> 17;
    step = 1 + (bits >> 10 & 127);
    bad = with_nan ? (bits & 1023) * (ranks + 1) >> 10 : ranks;
  }

  __device__ sl_u32 Good(sl_u32 rank) const { return first + (rank * step); }
  __device__ float Of(sl_u32 rank) const {
    return rank == bad ? NAN : static_cast<float>(Good(rank));
  }

  __device__ float Sum() const {
    sl_u32 all = (ranks * first) + (ranks * (ranks - 1) / 2 * step);
    return static_cast<float>(bad < ranks ? all - Good(bad) : all);
  }

  sl_u32 ranks, first, step;
  sl_u32 bad;  // the rank that has a NaN, or none
};

template <class Reduce>
SL_DEVICE void Run(const Soak &args, bool with_nan, Reduce reduce) {
  constexpr sl_u32 kLongestDelayNs = 16384;
  sl_u32 rank = args.channel.rank, ranks = args.channel.ranks, threads = gridDim.x * blockDim.x;
  Tally tally = {};
#pragma unroll 1
  for (sl_u32 n = 0; n < kSoakCalls; n++) {
    sl_u32 call = (args.launch * kSoakCalls) + n;
    sl_u32 count = n == 0 ? args.most : Mix(call, 0) % args.most >> (Mix(call, 1) >> 28);
    for (sl_u32 i = ThreadIndex(); i < count; i += threads) {
      args.in[i] = Terms(call, i, ranks, with_nan).Of(rank);
    }
    if (sl_next_call(args.channel) != SL_OK) break;

    // One warp in eight comes late, so that its peers get a round ahead of it.
    sl_u32 lot = Mix(Mix(call, rank), ThreadIndex() / warpSize);
    if (lot >> 29 == 0) __nanosleep(lot % kLongestDelayNs);
    reduce(count);
    if (sl_next_call(args.channel) != SL_OK) break;

    for (sl_u32 i = ThreadIndex(); i < count; i += threads) {
      tally.checked++;
      tally.wrong += args.out[i] != Terms(call, i, ranks, with_nan).Sum();
    }
  }
  Add(args.tally, tally);
}

template <sl_algorithm kAlgorithm, sl_wire kWire>
__global__ void Rounds(Soak args) {
  Run(args, false, [&](sl_u32 count) {
    sl_all_reduce(args.channel, sl_keep_all(), args.in, args.out, count, SL_F32, SL_SUM, kAlgorithm,
                  kWire);
  });
}

__global__ void OneShotTiles(Soak args) {
  Run(args, false, [&](sl_u32 count) {
    sl_all_reduce_tiled(args.channel, sl_keep_all(), args.in, args.out, count, SL_F32, SL_SUM,
                        SL_FORM_ONE_SHOT, SL_SENTINEL);
  });
}

__global__ void TwoShotRouter(Soak args) {
  Run(args, true, [&](sl_u32 count) {
    sl_route_tiled(args.channel, sl_router_defaults(SL_F32), args.in, args.out, count, SL_F32,
                   SL_FORM_TWO_SHOT, SL_SENTINEL);
  });
}

}  // namespace

Kernel<Soak> SentinelRoundsKernel() { return Rounds<SL_ONE_SHOT, SL_SENTINEL>; }
Kernel<Soak> LlRoundsKernel() { return Rounds<SL_TWO_SHOT, SL_LL>; }
Kernel<Soak> OneShotTilesKernel() { return OneShotTiles; }
Kernel<Soak> TwoShotRouterKernel() { return TwoShotRouter; }
