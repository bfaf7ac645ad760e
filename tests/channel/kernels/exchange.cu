#include "tests/channel/kernels/exchange.h"
#include "tests/support/device.cuh"

namespace {

__global__ void RunGuardedSum(GuardedSum args) {
  sl_u32 i = ThreadIndex();
  if (i >= args.packs) return;
  sl_round round = sl_begin(args.channel, i, SL_SENTINEL);
  sl_broadcast(&round, args.in[i]);

  sl_acc sum = sl_acc_zero();
  for (int first = 0; first < round.ranks; first += SL_BATCH) {
    sl_batch got = sl_receive(&round, first);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      sl_mask keep = sl_and(got.present[k], sl_within(got.pack[k], SL_BF16, 1e4F));
      sum = sl_mask_fma(sum, got.pack[k], SL_BF16, keep, args.weight);
    }
  }
  args.out[i] = sl_narrow(sum, SL_BF16);
  sl_end(&round);
}

// Sends and receives row number `row` of the arrays.
SL_DEVICE void ExchangeRow(sl_round *round, const Exchange &args, size_t row) {
  const sl_pack *in = args.in + (row * round->ranks);
  if (args.broadcast) {
    sl_broadcast(round, in[0]);
  } else {
    for (int peer = round->ranks - 1; peer >= 0; peer--) {
      if (sl_ranks_has(args.peers, peer)) sl_send(round, peer, in[peer]);
    }
  }

  // Each load's address depends on the load before.
  const volatile sl_u32 *words = in->word;
  sl_u32 word = 0;
  for (int i = 0; i < args.delay; i++) word = words[word % 4];

  Received *received = args.received + (row * args.batches * SL_BATCH);
  for (int first = 0; first < args.batches * SL_BATCH; first += SL_BATCH) {
    sl_batch got = sl_receive(round, first);
    SL_UNROLL for (int k = 0; k < SL_BATCH; k++) {
      received[first + k].pack = got.pack[k];
      received[first + k].present = BitsOf(got.present[k], SL_F16);
    }
  }
}

template <sl_wire kWire>
__global__ void RunExchange(Exchange args) {
  for (sl_u32 lane = ThreadIndex(); lane < args.lanes; lane += gridDim.x * blockDim.x) {
    sl_round round = sl_begin(args.channel, lane, kWire);
    size_t row = lane;
    for (int left = args.rounds - 1;; left--, row += args.lanes) {
      ExchangeRow(&round, args, row);
      if (left == 0) break;
      args.status[row] = sl_next(&round);
    }
    args.status[row] = sl_end(&round);
  }
}

template <sl_wire kWire>
__global__ void RunSum(Sum args) {
  sl_u32 lane = ThreadIndex();
  if (lane >= args.lanes) return;
  sl_round round = sl_begin(args.channel, lane, kWire);
  sl_broadcast(&round, args.in[lane]);
  args.out[lane] =
      sl_narrow(sl_receive_sum(&round, args.sources, args.type, args.weights), args.type);
  sl_end(&round);
}

__global__ void RunScript(Script args) {
  sl_round round = sl_begin(args.channel, args.lane, args.wire);
  for (int i = 0; i < args.count; i++) {
    Step step = args.steps[i];
    if (step.verb == Verb::kSend) sl_send(&round, step.argument, sl_pack_zero());
    if (step.verb == Verb::kBroadcast) sl_broadcast(&round, sl_pack_zero());
    if (step.verb == Verb::kReceive) sl_receive(&round, step.argument);
  }
  *args.status = sl_end(&round);
}

}  // namespace

Kernel<GuardedSum> GuardedSumKernel() { return RunGuardedSum; }

Kernel<Exchange> ExchangeKernel(sl_wire wire) {
  return wire == SL_LL ? RunExchange<SL_LL> : RunExchange<SL_SENTINEL>;
}

Kernel<Sum> SumKernel(sl_wire wire) { return wire == SL_LL ? RunSum<SL_LL> : RunSum<SL_SENTINEL>; }

Kernel<Script> ScriptKernel() { return RunScript; }
