#include "tests/collectives/kernels/own_sweep.h"
#include "tests/support/device.cuh"

namespace {

__global__ void RunOneWay(OwnOneWay args) {
  sl_one_way way =
      sl_one_way_over(args.channel, {args.to, args.to_counts}, {args.from, args.from_counts},
                      args.capacity, SL_F32, args.channel.wire);
  while (way.sweep.index < way.sweep.packs && args.receive == Receive::kChunks) {
    sl_round round = sl_one_way_scatter(&way, sl_keep_all(), args.in, nullptr);
    sl_one_way_gather(&way, &round, args.out, nullptr);
    sl_sweep_end(&way.sweep, &round);
  }
  while (way.sweep.index < way.sweep.packs) {
    sl_pack pack = sl_load(args.in, way.sweep.index, args.capacity, SL_F32);
    sl_round round = sl_one_way_begin(&way);
    sl_one_way_send(&way, &round, pack, args.algorithm);
    if (args.receive != Receive::kSum) pack = sl_one_way_receive(&way, &round);
    if (args.receive != Receive::kOne)
      pack = sl_one_way_reduce(&way, &round, sl_keep_all(), SL_SUM);
    if (round.status == SL_OK) sl_store(args.out, way.sweep.index, args.capacity, SL_F32, pack);
    sl_sweep_end(&way.sweep, &round);
  }
}

__global__ void RunMisused(MisusedSweep args) {
  if (args.misuse == Misuse::kFail) sl_fail(args.channel, SL_INVALID);
  sl_sweep sweep = sl_sweep_over(args.channel, 2, SL_SENTINEL);
  while (sweep.index < sweep.packs) {
    sl_round round = sl_sweep_begin(&sweep);
    sl_require(&round, args.misuse != Misuse::kRequireOk, SL_OK);
    sl_sweep_send(&sweep, &round, sl_pack_zero(),
                  args.misuse == Misuse::kInSwitchSend ? SL_IN_SWITCH : SL_ONE_SHOT);
    if (args.misuse == Misuse::kPauseWithFewLanes) {
      sl_sweep_pause(&sweep, &round);
    } else {
      sl_sweep_end(&sweep, &round);
    }
  }
}

}  // namespace

Kernel<OwnOneWay> OwnOneWayKernel() { return RunOneWay; }
Kernel<MisusedSweep> MisusedSweepKernel() { return RunMisused; }
