// sl_next_call, between collectives that share a channel and a launch.
#include "tests/collectives/kernels/chain.h"

#include <array>

#include "tests/support/call.h"

namespace {

constexpr size_t kCount = 1501;
constexpr unsigned kBlocks = 2;

using Buffers = std::array<std::vector<float>, 2>;

Buffers Start(int rank) {
  Buffers buffers = {std::vector<float>(kCount + 1), std::vector<float>(kCount + 1)};
  for (size_t i = 0; i <= kCount; i++) buffers[0][i] = static_cast<float>(Hash(rank, i) % 16);
  return buffers;
}

// The values stay integers below 2^24, so the order of addition does not matter.
std::vector<Buffers> Expected(const std::vector<Step> &steps) {
  std::vector<Buffers> all = {Start(0), Start(1), Start(2)};
  for (size_t n = 0; n < steps.size(); n++) {
    for (int rank = 0; rank < kChainRanks; rank++) {
      for (size_t i = 0; i < kCount; i++) {
        auto in = [&](int source) { return all[source % kChainRanks][n % 2][i + 1]; };
        all[rank][1 - (n % 2)][i] = steps[n] == Step::kRing ? in(rank + 2) : in(0) + in(1) + in(2);
      }
    }
  }
  return all;
}

class ChainCall : public KernelCall<Chain> {
 public:
  ChainCall(const TestChannel &channel, const std::vector<Step> &steps, int skipper = -1)
      : KernelCall(channel, ChainKernel()) {
    for (int rank : everyone()) {
      Prepare(rank, kBlocks, TileThreads(kChainRanks));
      if (shape(rank).blocks.x < kBlocks) Skip("needs two resident blocks for each rank");
      args(rank) = {channel[rank],
                    ArrayOf(steps),
                    static_cast<int>(steps.size()),
                    {ArrayOf(Start(rank)[0]), ArrayOf(Start(rank)[1])},
                    kCount,
                    BlankArray<sl_ranks>(1),
                    skipper,
                    BlankArray<sl_status>(kBlocks)};
    }
  }

  std::vector<sl_status> Statuses(int rank) const { return Read(rank, &Chain::status); }

  Buffers Result(int rank) const {
    return {ReadArray<float>(rank, args(rank).buffer[0]),
            ReadArray<float>(rank, args(rank).buffer[1])};
  }
};

class Chains : public testing::TestWithParam<Link> {
 protected:
  // Rounds take two passes, and every kind of call has work for both blocks.
  static TestChannel Open(sl_u32 timeout_ms) {
    sl_config config = WithTiles(Config(300, SL_SENTINEL, SL_MULTICAST_AUTO, timeout_ms), kBlocks);
    config.switch_bytes = 1;
    return {Cluster(GetParam(), kChainRanks), config};
  }
};

TEST_P(Chains, EachCallTakesUpWhatTheLastOneWrote) {
  const std::vector<Step> steps = {
      Step::kOneShot, Step::kTwoShot, Step::kRing,         Step::kRing,         Step::kInSwitch,
      Step::kTiled,   Step::kTiled,   Step::kScanAndRoute, Step::kScanAndRoute, Step::kOneShot};
  std::vector<Buffers> expected = Expected(steps);
  TestChannel channel = Open(kPatientMs);
  for (int launch = 0; launch < 2; launch++) {
    ChainCall call(channel, steps);
    call.RunAll();
    channel.ExpectNoFault();
    for (int rank = 0; rank < kChainRanks; rank++) {
      EXPECT_EQ(call.Result(rank), expected[rank]);
      EXPECT_EQ(call.Statuses(rank), std::vector(kBlocks, SL_OK));
    }
  }
}

TEST_P(Chains, ABlockThatNeverArrivesIsNamedAndAResetMendsTheBarrier) {
  TestChannel channel = Open(kHastyMs);
  ChainCall broken(channel, {Step::kTiled}, 1);
  broken.RunAll();
  EXPECT_EQ(broken.Statuses(0)[0], SL_TIMEOUT);
  EXPECT_TRUE(channel.Faulted(0, SL_TIMEOUT, "rank 0: a block did not reach sl_next_call"));

  ResetTo(channel, FirstRanks(kChainRanks));
  const std::vector<Step> steps = {Step::kTiled, Step::kTiled};
  ChainCall mended(channel, steps);
  mended.RunAll();
  EXPECT_EQ(mended.Result(0), Expected(steps)[0]);
  channel.ExpectNoFault();
}

TEST_P(Chains, ALatePeerIsNamedThoughABlockWaitsAtTheBarrier) {
  TestChannel channel = Open(kHastyMs);
  // Only block 0 has a staging buffer.
  ChainCall call(channel, {Step::kInSwitch, Step::kOneShot});
  call.RunOn({0, 1});
  EXPECT_EQ(call.Statuses(0), std::vector(kBlocks, SL_TIMEOUT));
  EXPECT_EQ(call.Result(0), Start(0));
  EXPECT_EQ(channel.Missing(0), std::vector{2});
  EXPECT_TRUE(Mentions(sl_last_error(), "the wait passed its deadline"));
}

INSTANTIATE_TEST_SUITE_P(, Chains, testing::ValuesIn(kLinks), ByName());

}  // namespace
