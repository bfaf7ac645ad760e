#include "tests/collectives/kernels/steps.h"
#include "tests/support/device.cuh"

namespace {

SL_DEVICE sl_pack Follow(Script script, sl_round *round, int root, sl_pack mine) {
  const sl_pack batch[SL_BATCH] = {};
  if (script == Script::kSkipABatch) {
    sl_send_batch(round, SL_BATCH, batch);
  } else if (script == Script::kSumIntegers) {
    sl_broadcast(round, mine);
    return sl_narrow(sl_receive_sum(round, sl_live(round), SL_I32, nullptr), SL_I32);
  } else if (script != Script::kSumWithoutLines) {
    sl_send_to_root(round, root, mine);
  }
  if (script == Script::kReceiveOffTheRoot && !round->collects) sl_receive(round, 0);
  if (script == Script::kSendAfterSendingToTheRoot) sl_send(round, 0, mine);
  if (script == Script::kPauseAfterRelaying) {
    sl_relay(round, mine);
    sl_pause(round);
  }
  return script == Script::kRelayWithoutReceiving ? sl_relay(round, mine) : mine;
}

__global__ void RunScript(Scripted args) {
  sl_pack mine = args.data[0];
  sl_round round = sl_begin(args.channel, 0, args.channel.wire);
  for (int n = 0; n < args.rounds; n++) {
    args.data[1 + n] = Follow(args.script, &round, n % round.ranks, mine);
    sl_next(&round);
  }
  sl_broadcast(&round, mine);
  args.data[1 + args.rounds] =
      sl_narrow(sl_receive_sum(&round, sl_live(&round), SL_F32, nullptr), SL_F32);
  *args.status = sl_end(&round);
}

SL_DEVICE void SumByTurns(sl_round round, Scripted args) {
  for (int n = 0; n <= args.rounds; n++) {
    if (n > 0) sl_next(&round);
    if (n % 2 == 0) {
      sl_broadcast(&round, args.data[0]);
    } else {
      sl_send_to_root(&round, sl_root_of(&round, n, args.rounds + 1), args.data[0]);
    }
    sl_acc sum = sl_receive_sum(&round, sl_live(&round), SL_F32, nullptr);
    args.data[1 + n] = sl_relay(&round, sl_narrow(sum, SL_F32));
  }
  *args.status = sl_end(&round);
}

template <sl_wire kWire>
__global__ void ConstantRanks(Scripted args) {
  SumByTurns(sl_begin(sl_without_multicast(sl_with_ranks(args.channel, kConstantRanks)), 0, kWire),
             args);
}

template <sl_wire kWire>
__global__ void Multicast(Scripted args) {
  sl_round round = sl_begin(args.channel, 0, kWire);
  sl_require_multicast(&round);
  SumByTurns(round, args);
}

__global__ void Signal(Signalled args) {
  sl_round round = sl_begin(args.channel, threadIdx.x, args.channel.wire);
  for (int n = 0; n < args.rounds; n++) {
    if (n > 0) sl_next(&round);
    sl_u32 index = (2 * threadIdx.x) + (n % 2);
    sl_pack pack = {{0, 0, 0, static_cast<sl_u32>((n * 1000) + round.rank)}};
    sl_peer_store(args.window, (round.rank + 1) % round.ranks, index, pack, SL_U32,
                  sl_mask_if(true));
    sl_signal(&round);
    if (sl_wait(&round) != SL_OK) break;
    args.seen[(n * blockDim.x) + threadIdx.x] =
        sl_peer_load(args.window, round.rank, index, SL_U32, sl_mask_if(true)).word[3];
  }
  sl_end(&round);
}

SL_DEVICE void Apply(WideCase &c, sl_type type) {
  sl_mask keep = MaskOf(c.keep);
  c.within = BitsOf(sl_within(c.pack, type, c.limit), type);
  c.finite = BitsOf(sl_finite(c.pack, type), type);
  c.product = sl_narrow(sl_mask_mul(c.pack, type, keep, 3), type);
  sl_peer_add(c.window, 1, 0, c.pack, type, keep);
  sl_peer_store(c.window, 1, 1, c.pack, type, keep);
  c.sum = sl_multicast_sum(c.window, 2, type, keep);
}

__global__ void Wide(Cases<WideCase> cases) {
  if (ThreadIndex() >= cases.count) return;
  WideCase &c = cases.all[ThreadIndex()];
  Apply(c, c.type);
}

__global__ void SharedTables(Floats args) {
  __shared__ sl_u64 tables[3];
  tables[0] = 2, tables[1] = 1, tables[2] = 4;
  sl_all_to_all_v(sl_with_ranks(args.channel, 1), sl_keep_all(), args.data, {tables, tables + 1},
                  args.data, {tables, tables + 2}, 2, SL_F32, SL_SENTINEL);
}

__global__ void SixteenRanks(Floats args) {
  sl_round round = sl_begin(sl_with_ranks(args.channel, 16), 0, SL_SENTINEL);
  sl_broadcast(&round, sl_pack_zero());
  sl_end(&round);
}

}  // namespace

Kernel<Scripted> ScriptedKernel() { return RunScript; }
Kernel<Scripted> ConstantRanksKernel(sl_wire wire) {
  return wire == SL_LL8 ? ConstantRanks<SL_LL8> : ConstantRanks<SL_SENTINEL>;
}

Kernel<Scripted> MulticastKernel(sl_wire wire) {
  return wire == SL_LL8 ? Multicast<SL_LL8> : Multicast<SL_SENTINEL>;
}

Kernel<Floats> SharedTablesKernel() { return SharedTables; }
Kernel<Floats> SixteenRanksKernel() { return SixteenRanks; }
Kernel<Signalled> SignalledKernel() { return Signal; }
Kernel<Cases<WideCase>> WideKernel() { return Wide; }
