#include "tests/collectives/kernels/decode.h"
#include "tests/support/device.cuh"

namespace {

SL_DEVICE void Report(sl_status *fault, sl_status status) {
  if (status != SL_OK) atomicExch(reinterpret_cast<unsigned *>(fault), status);
}

template <sl_type kType>
__global__ void MergeToAll(Merging args) {
  Report(args.fault, sl_merge_attention(args.channel, args.merge, kType, args.channel.wire));
}

template <sl_type kType>
__global__ void MergeToOwners(Merging args) {
  Report(args.fault,
         sl_merge_attention_scatter(args.channel, args.merge, kType, args.channel.wire));
}

__global__ void MergeByHand(Merging args) {
  sl_merge merge = args.merge;
  auto packs = static_cast<unsigned>(args.packs);
  if (threadIdx.x > packs) return;
  size_t at = (size_t{blockIdx.x} * packs) + threadIdx.x;
  sl_pack mine = threadIdx.x < packs ? static_cast<const sl_pack *>(merge.partial)[at] : sl_pack{};
  mine = sl_merge_pack(mine, merge.partial_lse[blockIdx.x], args.packs);
  size_t lane = at + blockIdx.x + (threadIdx.x == packs ? args.stray : 0);
  sl_round round = sl_begin(args.channel, lane, args.channel.wire);
  for (int peer = 0; peer < round.ranks && !args.silent; peer++) sl_send(&round, peer, mine);
  sl_merged merged = sl_receive_merge(&round, args.packs, SL_BF16, merge.base);
  if (round.status == SL_OK) {
    if (threadIdx.x < packs)
      static_cast<sl_pack *>(merge.out)[at] = sl_narrow(merged.output, SL_BF16);
    if (threadIdx.x == packs) merge.lse[blockIdx.x] = merged.lse;
  }
  Report(args.fault, sl_end(&round));
}

SL_DEVICE Best Plain(sl_candidate candidate) { return {candidate.value, candidate.id}; }

__global__ void Choose(Choosing args) {
  __shared__ sl_scratch scratch;
  sl_candidate best = sl_no_candidate();
  for (unsigned i = threadIdx.x; i < args.count; i += blockDim.x) {
    Best next = args.candidates[(blockIdx.x * args.count) + i];
    best = sl_argmax(best, {next.value, next.id});
  }
  if (args.width != 0) args.of_team[ThreadIndex()] = Plain(sl_warp_argmax(best, args.width));
  best = sl_block_argmax(best, &scratch);
  args.of_block[ThreadIndex()] = Plain(best);
  if (threadIdx.x != 0) return;

  sl_round round = sl_begin(args.channel, blockIdx.x, args.channel.wire);
  sl_agree(&round, sl_describe("argmax", gridDim.x, SL_F32, sl_keep_all()), gridDim.x);
  args.of_ranks[blockIdx.x] = Plain(sl_round_argmax(&round, best));
  Report(args.fault, sl_end(&round));
}

__global__ void GatherStrided(Gathering args) {
  sl_filter filter = sl_keep_all();
  filter.sources = args.sources;
  Report(args.fault, sl_all_gather_strided(args.channel, filter, args.in, args.out, args.rows,
                                           args.columns, SL_BF16, args.channel.wire));
}

}  // namespace

Kernel<Merging> MergeKernel(Merger merger, sl_type type) {
  if (type == SL_F64) return MergeToAll<SL_F64>;
  if (merger == Merger::kByHand) return MergeByHand;
  if (merger == Merger::kToAll) return type == SL_F32 ? MergeToAll<SL_F32> : MergeToAll<SL_BF16>;
  return type == SL_F16 ? MergeToOwners<SL_F16> : MergeToOwners<SL_BF16>;
}

Kernel<Choosing> ArgmaxKernel() { return Choose; }

Kernel<Gathering> StridedKernel() { return GatherStrided; }
