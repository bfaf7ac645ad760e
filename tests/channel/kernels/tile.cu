#define SL_DEBUG

#include "tests/channel/kernels/tile.h"
#include "tests/support/device.cuh"

namespace {

__global__ void __launch_bounds__(1024) RunRouting(Routing args) {
  sl_tile tile = sl_tile_first(args.channel, args.count, SL_F32, args.form, args.channel.wire);
  for (; tile.open; sl_tile_next(&tile)) {
    sl_tile_send(&tile, sl_tile_load(&tile, args.in));
    sl_u32 route = tile.sum_index < args.count ? args.routes[tile.sum_index] : 0;
    sl_acc sum = sl_acc_zero();
    if (sl_tile_wait(&tile)) {
      for (int first = 0; first < tile.ranks; first += SL_BATCH) {
        sl_batch got = sl_tile_receive(&tile, first);
        SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
          sl_mask routed = sl_mask_if((route >> (first + k) % 32 & 1) != 0);
          sum = sl_mask_fma(sum, got.pack[k], SL_F32, sl_and(got.present[k], routed),
                            static_cast<float>(first + k + 1));
        }
      }
    }
    sl_acc result = sl_widen(sl_tile_relay(&tile, sl_narrow(sum, SL_F32)), SL_F32);
    sl_u64 index = args.form == SL_FORM_SCATTER ? tile.sum_index : tile.index;
    SL_UNROLL for (int e = 0; e < 4; e++) {
      if (tile.inside.keep[e])
        args.out[index + e] = result.value[e] + static_cast<float>(index + e);
    }
  }
}

__global__ void __launch_bounds__(1024) RunWalk(Walk args) {
  Slip slip = args.slip;
  SL_IMPL_NO_UNROLL for (int walks = slip == Slip::kWalkTwice ? 2 : 1; walks > 0; walks--) {
    sl_tile tile = sl_tile_first(sl_with_ranks(args.channel, args.ranks), args.count, SL_F32,
                                 args.form, args.wire);
    for (; tile.open; sl_tile_next(&tile)) {
      if (slip != Slip::kWaitWithoutSending) sl_tile_send(&tile, sl_tile_load(&tile, args.data));
      if (slip == Slip::kLeaveEarly) return;
      if (slip == Slip::kReceiveBeforeWaiting) sl_tile_receive(&tile, 0);
      if (slip == Slip::kReceivePastTheLastRank || slip == Slip::kNextWithoutRelaying)
        sl_tile_wait(&tile);
      if (slip == Slip::kReceivePastTheLastRank) sl_tile_receive(&tile, SL_BATCH);
      if (slip == Slip::kNextWithoutRelaying) continue;
      bool relays = slip == Slip::kReceivePastTheLastRank || slip == Slip::kRelayWithoutWaiting;
      sl_pack result = relays ? sl_tile_relay(&tile, sl_pack_zero())
                              : sl_tile_reduce(&tile, sl_keep_all(), SL_SUM);
      sl_tile_store(&tile, args.data, result);
    }
  }
}

__global__ void RunPair(Pair args) {
  sl_tile a = sl_tile_first(args.first, args.count, SL_F32, SL_FORM_ONE_SHOT, SL_SENTINEL);
  sl_tile b = sl_tile_first(args.second, args.count, SL_F32, SL_FORM_ONE_SHOT, SL_SENTINEL);
  sl_tile_send(&a, sl_tile_load(&a, args.data));
  sl_tile_send(&b, sl_tile_load(&b, args.data + args.count));
  if (args.interleaved) {
    sl_tile_wait(&a);
    sl_tile_wait(&b);
    sl_tile_receive(&a, 0);
    return;
  }
  sl_filter filter = sl_keep_all();
  filter.weights = args.weights;
  sl_tile_store(&a, args.data, sl_tile_reduce(&a, filter, SL_SUM));
  filter.weights += a.ranks;
  sl_tile_store(&b, args.data + args.count, sl_tile_reduce(&b, filter, SL_SUM));
  sl_tile_next(&a);
  sl_tile_next(&b);
}

}  // namespace

Kernel<Routing> RoutingKernel() { return RunRouting; }
Kernel<Pair> PairKernel() { return RunPair; }
Kernel<Walk> WalkKernel() { return RunWalk; }
