// sl_next_call, between collectives that share a channel and a launch.
#include "tests/collectives/kernels/chain.h"

#include <array>

#include "tests/support/test_channel.h"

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

struct Outcome {
  Buffers buffers;
  std::vector<sl_status> status;
};

class Chains : public testing::TestWithParam<Link> {
 protected:
  // Rounds take two passes, and every kind of call has work for both blocks.
  static TestChannel Open(sl_u32 timeout_ms) {
    sl_config config = WithTiles(Config(300, SL_SENTINEL, SL_MULTICAST_AUTO, timeout_ms), kBlocks);
    config.switch_bytes = 1;
    return {Cluster(GetParam(), kChainRanks), config};
  }

  static std::vector<Outcome> Run(const TestChannel &channel, const std::vector<Step> &steps,
                                  int skipper = -1, int absent = -1) {
    struct Memory {
      DeviceArray<Step> steps;
      DeviceArray<float> even, odd;
      DeviceArray<sl_ranks> clean;
      DeviceArray<sl_status> status;
    };
    const Cluster &cluster = channel.cluster();
    std::vector<Memory> memory;
    Shape shape;
    for (int rank = 0; rank < kChainRanks; rank++) {
      shape = cluster.Fit(rank, ChainKernel(), kBlocks, TileThreads(kChainRanks));
      if (shape.blocks.x < kBlocks) Skip("needs two resident blocks for each rank");
      memory.push_back({DeviceArray(steps), DeviceArray(Start(rank)[0]),
                        DeviceArray(Start(rank)[1]), DeviceArray<sl_ranks>(1),
                        DeviceArray<sl_status>(kBlocks)});
    }
    for (int rank = 0; rank < kChainRanks; rank++) {
      const Memory &m = memory[rank];
      Chain args = {channel[rank],
                    m.steps.get(),
                    static_cast<int>(steps.size()),
                    {m.even.get(), m.odd.get()},
                    kCount,
                    m.clean.get(),
                    skipper,
                    m.status.get()};
      if (rank != absent) cluster.Launch(rank, ChainKernel(), shape, args);
    }
    cluster.Wait();
    std::vector<Outcome> outcomes;
    outcomes.reserve(kChainRanks);
    for (const Memory &m : memory)
      outcomes.push_back({{m.even.Read(), m.odd.Read()}, m.status.Read()});
    return outcomes;
  }
};

TEST_P(Chains, EachCallTakesUpWhatTheLastOneWrote) {
  const std::vector<Step> steps = {
      Step::kOneShot, Step::kTwoShot, Step::kRing,         Step::kRing,         Step::kInSwitch,
      Step::kTiled,   Step::kTiled,   Step::kScanAndRoute, Step::kScanAndRoute, Step::kOneShot};
  std::vector<Buffers> expected = Expected(steps);
  TestChannel channel = Open(kPatientMs);
  for (int launch = 0; launch < 2; launch++) {
    std::vector<Outcome> got = Run(channel, steps);
    channel.ExpectNoFault();
    for (int rank = 0; rank < kChainRanks; rank++) {
      EXPECT_EQ(got[rank].buffers, expected[rank]);
      EXPECT_EQ(got[rank].status, std::vector(kBlocks, SL_OK));
    }
  }
}

TEST_P(Chains, ABlockThatNeverArrivesIsNamedAndAResetMendsTheBarrier) {
  TestChannel channel = Open(kHastyMs);
  EXPECT_EQ(Run(channel, {Step::kTiled}, 1)[0].status[0], SL_TIMEOUT);
  EXPECT_EQ(channel.Fault(0).status, SL_TIMEOUT);
  EXPECT_TRUE(Mentions(sl_last_error(), "rank 0: a block did not reach sl_next_call"));

  ResetTo(channel, FirstRanks(kChainRanks));
  const std::vector<Step> steps = {Step::kTiled, Step::kTiled};
  EXPECT_EQ(Run(channel, steps)[0].buffers, Expected(steps)[0]);
  channel.ExpectNoFault();
}

TEST_P(Chains, ALatePeerIsNamedThoughABlockWaitsAtTheBarrier) {
  TestChannel channel = Open(kHastyMs);
  // Only block 0 has a staging buffer.
  Outcome got = Run(channel, {Step::kInSwitch, Step::kOneShot}, -1, 2)[0];
  EXPECT_EQ(got.status, std::vector(kBlocks, SL_TIMEOUT));
  EXPECT_EQ(got.buffers, Start(0));
  EXPECT_EQ(Members(channel.Fault(0).missing), std::vector{2});
  EXPECT_TRUE(Mentions(sl_last_error(), "the wait passed its deadline"));
}

INSTANTIATE_TEST_SUITE_P(, Chains, testing::ValuesIn(kLinks), ByName());

}  // namespace
