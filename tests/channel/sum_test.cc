// Sums over a channel are masked, weighted and added in rank order.
#include <cmath>

#include "tests/channel/kernels/exchange.h"
#include "tests/support/call.h"

namespace {

using Input = std::function<sl_pack(int rank, sl_u32 lane)>;

// Runs a kernel with a thread for each lane, and expects the same packs from it on every rank.
// fill completes the kernel's arguments, on the rank's device.
template <class Args, class Fill>
void ExpectOnEveryRank(const TestChannel &channel, Kernel<Args> kernel, const Input &input,
                       const std::vector<sl_pack> &want, Fill fill) {
  auto lanes = static_cast<sl_u32>(want.size());
  KernelCall call(channel, kernel);
  for (int rank : call.everyone()) {
    std::vector<sl_pack> packs(lanes);
    for (sl_u32 lane = 0; lane < lanes; lane++) packs[lane] = input(rank, lane);
    call.Prepare(rank, (lanes + 31) / 32, 32);
    call.args(rank) =
        fill(channel[rank], call.ArrayOf(packs), call.template BlankArray<sl_pack>(lanes));
  }
  call.RunAll();
  channel.ExpectNoFault();
  for (int rank : call.everyone())
    ASSERT_EQ(call.Read(rank, &Args::out), want) << "on rank " << rank;
}

// Empty weights are passed as null.
void ExpectReceiveSum(const TestChannel &channel, sl_type type, const Input &input,
                      const std::vector<int> &sources, const std::vector<float> &weights,
                      const std::vector<sl_pack> &want) {
  SCOPED_TRACE(Name(type));
  std::vector<DeviceArray<float>> tables;
  auto lanes = static_cast<sl_u32>(want.size());
  ExpectOnEveryRank(channel, SumKernel(channel.wire()), input, want,
                    [&](sl_channel handle, const sl_pack *in, sl_pack *out) {
                      const float *table =
                          weights.empty() ? nullptr : tables.emplace_back(weights).get();
                      return Sum{handle, in, out, lanes, type, SetOf(sources), table};
                    });
}

// The fp32 sum in rank order of the values up to limit, rounded once.
std::vector<sl_pack> HostSum(sl_u32 lanes, sl_type type, const Input &input,
                             const std::vector<int> &sources, const std::vector<float> &weights,
                             float limit = kInf) {
  std::vector<sl_pack> sums(lanes);
  for (sl_u32 lane = 0; lane < lanes; lane++) {
    for (int e = 0; e < sl_elements(type); e++) {
      float sum = 0;
      for (int rank : sources) {
        float value = Element(input(rank, lane), e, type);
        if (std::fabs(value) <= limit) sum = std::fma(weights[rank], value, sum);
      }
      SetElement(sums[lane], e, type, sum);
    }
  }
  return sums;
}

// Every third rank is left out, and its values and its weight are NaN.
void ExpectWeightedSumOfSomeRanks(const TestChannel &channel, sl_u32 lanes, sl_type type) {
  std::vector<int> sources;
  std::vector<float> weights(channel.ranks(), kNaN);
  for (int rank = 0; rank < channel.ranks(); rank++) {
    if (rank % 3 == 1) continue;
    sources.push_back(rank);
    weights[rank] = Ordinary(Hash(rank));
  }
  Input input = [type](int rank, sl_u32 lane) {
    return rank % 3 == 1 ? PackOf({kNaN, kInf}, type) : OrdinaryPack(Hash(rank, lane), type);
  };
  ExpectReceiveSum(channel, type, input, sources, weights,
                   HostSum(lanes, type, input, sources, weights));
}

using Sums = LinkAndWireTest;

TEST_P(Sums, OnlyChosenSourcesCountEachByItsWeight) {
  TestChannel channel = AtMost(8, 33);
  for (sl_type type : kTypes) ExpectWeightedSumOfSomeRanks(channel, 33, type);
}

TEST_P(Sums, NullWeightsAreOneAndSourcesPastTheLastRankAreIgnored) {
  TestChannel channel = AtMost(3, 4);
  for (sl_type type : kTypes) {
    Input input = [type](int rank, sl_u32 lane) { return OrdinaryPack(Hash(rank, lane), type); };
    ExpectReceiveSum(channel, type, input, FirstRanks(SL_MAX_RANKS), {},
                     HostSum(4, type, input, FirstRanks(channel.ranks()), {1, 1, 1}));
  }
}

TEST_P(Sums, NoSourceGivesZero) {
  ExpectReceiveSum(AtMost(3, 1), SL_F32, [](int, sl_u32) { return PackOf({kNaN}, SL_F32); }, {}, {},
                   {sl_pack{}});
}

TEST_P(Sums, AddInRankOrderOnEveryRankAtEverySize) {
  TestChannel channel = Exactly(4, 65);
  const std::array<float, 4> values = {1e8F, 1, -1e8F, 1};
  for (size_t lanes : {1, 32, 65}) {
    ExpectReceiveSum(
        channel, SL_F32, [&](int rank, sl_u32) { return PackOf({values[rank]}, SL_F32); },
        FirstRanks(4), {}, std::vector<sl_pack>(lanes, PackOf({1}, SL_F32)));
  }
}

INSTANTIATE_TEST_SUITE_P(, Sums, LinkAndWireTest::Params(), ByName());

using SumsByRanks = RankCountTest;

TEST_P(SumsByRanks, MatchTheHostBitForBit) { ExpectWeightedSumOfSomeRanks(Open(2), 2, SL_F32); }

INSTANTIATE_TEST_SUITE_P(, SumsByRanks, RankCountTest::Params({1, 9, 32, 72, 128}), ByName());

using GuardedSumExample = testing::TestWithParam<Link>;

TEST_P(GuardedSumExample, LeavesOutWhatIsNanOrTooLarge) {
  constexpr sl_u32 kPacks = 45;
  constexpr float kWeight = 0.3F;
  int ranks = UpTo(8, GetParam());
  TestChannel channel(Cluster(GetParam(), ranks), SL_SENTINEL, 64);
  Input input = [](int rank, sl_u32 lane) {
    const std::array<float, 4> bad = {kNaN, -kInf, 2e4F, FromBits(0xFFFFFFFF)};
    sl_pack pack = OrdinaryPack(Hash(rank, lane), SL_BF16);
    SetElement(pack, static_cast<int>(Hash(lane, rank) % 8), SL_BF16, bad[lane % 4]);
    if (lane % 5 == 0) pack.word[rank % 4] = 0xFFFFFFFF;
    return pack;
  };
  std::vector<float> weights(ranks, kWeight);
  ExpectOnEveryRank(channel, GuardedSumKernel(), input,
                    HostSum(kPacks, SL_BF16, input, FirstRanks(ranks), weights, 1e4F),
                    [](sl_channel handle, const sl_pack *in, sl_pack *out) {
                      return GuardedSum{handle, in, out, kPacks, kWeight};
                    });
}

INSTANTIATE_TEST_SUITE_P(, GuardedSumExample, testing::ValuesIn(kLinks), ByName());

}  // namespace
