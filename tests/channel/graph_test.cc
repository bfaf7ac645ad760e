// A graph holds no epoch, so every replay sums the values that it finds.
#include "tests/channel/kernels/reduce_graph.h"

namespace {

class Graphs : public LinkAndWireTest {
 protected:
  // Replays are followed by none, one and two eager calls in turn.
  static void ExpectReplaysSummed(const std::vector<sl_u32> &sizes) {
    constexpr size_t kReplays = 7;
    TestChannel channel = AtMost(3, 4);
    ReduceGraph graph(channel, sizes);
    std::vector<std::vector<ReduceCall>> replays;
    std::vector<std::vector<ReduceCall>> eager(kReplays);
    for (size_t i = 0; i < kReplays; i++) {
      replays.push_back(graph.FreshCalls());
      while (eager[i].size() < i % 3) eager[i].emplace_back(channel, Reduction(3));
    }

    for (size_t i = 0; i < kReplays; i++) {
      graph.Replay(replays[i], FirstRanks(channel.ranks()));
      for (const ReduceCall &call : eager[i]) call.LaunchAll();
    }
    channel.cluster().Wait();
    channel.ExpectNoFault();
    for (size_t i = 0; i < kReplays; i++) {
      for (const ReduceCall &call : replays[i]) EXPECT_TRUE(call.Summed()) << "replay " << i;
      for (const ReduceCall &call : eager[i]) EXPECT_TRUE(call.Summed()) << "after replay " << i;
    }
  }
};

TEST_P(Graphs, OfOneCallSumFreshValuesAmongEagerCalls) { ExpectReplaysSummed({4}); }
TEST_P(Graphs, OfTwoCallsSumFreshValuesAmongEagerCalls) { ExpectReplaysSummed({4, 1}); }
TEST_P(Graphs, OfThreeCallsSumFreshValuesAmongEagerCalls) { ExpectReplaysSummed({2, 9, 4}); }

INSTANTIATE_TEST_SUITE_P(, Graphs, LinkAndWireTest::Params(), ByName());

}  // namespace
