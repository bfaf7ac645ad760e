#include "tests/channel/kernels/steps.h"
#include "tests/support/device.cuh"

namespace {

__global__ void Run(Steps args) {
  sl_u32 lane = ThreadIndex(), lanes = gridDim.x * blockDim.x;
  sl_filter filter = sl_keep_all();
  filter.guarded = true;
  filter.limit = args.limit;
  sl_call call = sl_describe("a name that is too long", args.count, SL_F32, sl_keep_all());
  sl_round round = (args.steps & kBegin) != 0 ? sl_begin(args.channel, lane, SL_SENTINEL)
                                              : sl_resume(args.channel, lane, SL_SENTINEL);
  if ((args.steps & kAgree) != 0) sl_agree(&round, call, lanes);
  sl_require(&round, (args.steps & kRefuse) == 0, SL_BAD_INDEX);

  sl_u32 word = __float_as_uint(static_cast<float>(round.rank + 1));
  if ((args.steps & kSend) != 0 && args.root == -1)
    sl_broadcast(&round, {{word, word, word, word}});
  if ((args.steps & kSend) != 0 && args.root != -1)
    sl_send_to_root(&round, args.root, {{word, word, word, word}});
  if ((args.steps & kAgreeLate) != 0) sl_agree(&round, call, lanes);
  if ((args.steps & kPause) != 0) sl_pause(&round);
  if ((args.steps & kSum) != 0) {
    sl_acc sum = sl_receive_reduce(&round, filter, SL_F32, SL_SUM);
    sl_pack result = sl_relay(&round, sl_narrow(sum, SL_F32));
    if (round.status == SL_OK) args.sums[lane] = __uint_as_float(result.word[3]);
  }
  if ((args.steps & kTake) != 0)
    args.sums[lane] =
        __uint_as_float(sl_receive_from(&round, static_cast<int>(args.count)).word[3]);
  if ((args.steps & kEnd) != 0) sl_end(&round);
}

}  // namespace

Kernel<Steps> StepsKernel() { return Run; }
