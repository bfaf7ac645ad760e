#include "tests/channel/kernels/rounds.h"
#include "tests/support/device.cuh"

namespace {

constexpr int kProducerLoads = 1000;

template <sl_wire kWire>
__global__ void RunReduce(Reduce args) {
  if (args.dependent) {
    sl_launch_trigger();
    sl_launch_wait();
  }
  sl_u32 lanes = min(args.packs, args.channel.lanes);
  for (sl_u32 lane = ThreadIndex(); lane < lanes; lane += gridDim.x * blockDim.x) {
    sl_round round = sl_begin(args.channel, lane, kWire);
    sl_u32 i = lane;
    for (;; i += lanes) {
      sl_broadcast(&round, args.in[i]);
      sl_acc sum = sl_receive_sum(&round, sl_live(&round), args.type, nullptr);
      args.out[i] = sl_narrow(sum, args.type);
      if (i + lanes >= args.packs) break;
      args.status[i] = sl_next(&round);
    }
    args.status[i] = sl_end(&round);
  }
}

__global__ void RunProduce(Produce args) {
  sl_launch_trigger();

  // Each load's address depends on the load before.
  const volatile sl_u32 *words = args.from->word;
  sl_u32 word = 0;
  for (int i = 0; i < kProducerLoads; i++) word = words[word % 4];

  for (sl_u32 i = ThreadIndex(); i < args.packs; i += gridDim.x * blockDim.x) {
    args.to[i] = args.from[i];
  }
}

SL_DEVICE void EmptyRound(sl_channel channel, sl_u32 lane) {
  sl_round round = sl_begin(channel, lane, channel.wire);
  sl_end(&round);
}

__global__ void RunPoll(Poll args) {
  bool is_late = args.channel.rank == args.late;
  if (is_late) EmptyRound(args.channel, 1);

  sl_round round = sl_begin(args.channel, 0, args.channel.wire);
  args.result->live = sl_live(&round);
  args.result->refused = 0;
  sl_broadcast(&round, {{static_cast<sl_u32>(round.rank) + 1, 0, 0, 0}});
  for (int first = 0; first < round.ranks; first += SL_BATCH) {
    sl_batch got;
    if (!is_late && first <= args.late && args.late < first + SL_BATCH) {
      SL_IMPL_NO_UNROLL for (int i = 0; i < args.early_tries; i++) {
        if (!sl_try_receive(&round, first, &got)) args.result->refused++;
      }
      EmptyRound(args.channel, 1);
    }
    if (args.waits) {
      got = sl_receive(&round, first);
    } else {
      while (!sl_try_receive(&round, first, &got)) continue;
    }
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      args.result->received[first + k] = got.present[k].keep[0] ? got.pack[k].word[0] : 0;
    }
  }
  args.result->status = sl_end(&round);
}

__global__ void RunMisuse(Misuse args) {
  bool twice = args.mistake == Mistake::kBeginAfterEnd || args.mistake == Mistake::kBeginWhileOpen;
  SL_IMPL_NO_UNROLL for (int later = twice ? 1 : 0; later >= 0; later--) {
    sl_round round = sl_begin(args.channel, args.lane, args.channel.wire);
    if (args.mistake == Mistake::kSendPastLastRank) sl_send(&round, round.ranks, sl_pack_zero());
    bool stays_open =
        args.mistake == Mistake::kNoEnd || (args.mistake == Mistake::kBeginWhileOpen && later > 0);
    *args.status = stays_open ? round.status : sl_end(&round);
  }
}

}  // namespace

Kernel<Reduce> ReduceKernel(sl_wire wire) {
  return wire == SL_LL ? RunReduce<SL_LL> : RunReduce<SL_SENTINEL>;
}

Kernel<Produce> ProduceKernel() { return RunProduce; }
Kernel<Poll> PollKernel() { return RunPoll; }
Kernel<Misuse> MisuseKernel() { return RunMisuse; }
