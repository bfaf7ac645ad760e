#include "tests/collectives/kernels/chain.h"
#include "tests/support/device.cuh"

namespace {

SL_DEVICE void Take(Step step, sl_channel channel, const float *in, float *out, const Chain &args) {
  sl_filter all = sl_keep_all();
  if (step == Step::kOneShot || step == Step::kTwoShot) {
    sl_all_reduce(channel, all, in, out, args.count, SL_F32, SL_SUM,
                  step == Step::kOneShot ? SL_ONE_SHOT : SL_TWO_SHOT, SL_SENTINEL);
  } else if (step == Step::kInSwitch) {
    sl_all_reduce(channel, all, in, out, args.count, SL_F32, SL_SUM, SL_IN_SWITCH, SL_SENTINEL);
  } else if (step == Step::kRing) {
    sl_send_receive(channel, all, in, (channel.rank + 1) % kChainRanks, out,
                    (channel.rank + kChainRanks - 1) % kChainRanks, args.count, SL_F32,
                    SL_SENTINEL);
  } else if (step == Step::kTiled) {
    sl_all_reduce_tiled(channel, all, in, out, args.count, SL_F32, SL_SUM, SL_FORM_TWO_SHOT,
                        SL_SENTINEL);
  } else {
    sl_router router = {};
    router.policy = SL_DROP_RANK;
    router.limit = 1e30F;
    router.clean = args.clean;
    sl_route_scan(channel, router, in, args.count, SL_F32, SL_SENTINEL);
    sl_next_call(channel);
    sl_route_tiled(channel, router, in, out, args.count, SL_F32, SL_FORM_ONE_SHOT, SL_SENTINEL);
  }
}

__global__ void RunChain(Chain args) {
  sl_channel channel = sl_with_ranks(args.channel, kChainRanks);
  for (int n = 0; n < args.length; n++) {
    Take(args.steps[n], channel, args.buffer[n % 2] + 1, args.buffer[1 - (n % 2)], args);
    if (static_cast<int>(blockIdx.x) == args.skipper) return;
    sl_status status = sl_next_call(channel);
    if (threadIdx.x == blockDim.x - 1) args.status[blockIdx.x] = status;
  }
}

}  // namespace

Kernel<Chain> ChainKernel() { return RunChain; }
