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
  sl_channel channel = sl_with_ranks(args.channel, 1);
  if (args.misuse == Misuse::kFail) sl_fail(channel, SL_INVALID);
  if (args.misuse == Misuse::kFailAsMoe) sl_fail(channel, SL_BAD_INDEX);
  if (args.misuse == Misuse::kNoOneWayReceive || args.misuse == Misuse::kOneWayIntegers) {
    sl_flow self = {sl_ranks_first(1), nullptr};
    sl_type type = args.misuse == Misuse::kOneWayIntegers ? SL_I32 : SL_F32;
    sl_one_way way = sl_one_way_over(channel, self, self, 1, type, SL_SENTINEL);
    sl_round round = sl_one_way_begin(&way);
    sl_one_way_send(&way, &round, sl_pack_zero(), SL_ONE_SHOT);
    sl_sweep_end(&way.sweep, &round);
    return;
  }
  sl_sweep sweep = sl_sweep_over(channel, 2, SL_SENTINEL);
  if (args.misuse == Misuse::kScatterIntegers) {
    sl_round round = sl_sweep_scatter(&sweep, sl_keep_all(), args.data, 8, SL_I32);
    sl_sweep_end(&sweep, &round);
  }
  while (sweep.index < sweep.packs) {
    sl_round round = sl_sweep_begin(&sweep);
    sl_require(&round, args.misuse != Misuse::kRequireOk, SL_OK);
    sl_sweep_send(&sweep, &round, sl_pack_zero(),
                  args.misuse == Misuse::kInSwitchSend ? SL_IN_SWITCH : SL_ONE_SHOT);
    if (args.misuse == Misuse::kGatherIntegers)
      sl_sweep_gather(&sweep, &round, args.data, 8, SL_I32);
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
