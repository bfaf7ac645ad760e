// A graph holds no epoch, so every replay sums the values that it finds.
#include "tests/channel/kernels/reduce_call.h"

namespace {

class Graphs : public LinkAndWireTest {
 protected:
  // Replays are followed by none, one and two eager calls in turn.
  static void ExpectReplaysSummed(const std::vector<sl_u32> &sizes) {
    constexpr size_t kReplays = 7;
    TestChannel channel = AtMost(3, 4);
    CallGraph graph(ReduceCalls(channel, sizes));
    std::vector<std::vector<ReduceCall>> batches;
    for (size_t i = 0; i < kReplays; i++) {
      batches.push_back(ReduceCalls(channel, sizes));
      batches.push_back(ReduceCalls(channel, std::vector<sl_u32>(i % 3, 3)));
    }
    for (size_t i = 0; i < batches.size(); i += 2) {
      graph.Replay(batches[i], FirstRanks(channel.ranks()));
      for (const ReduceCall &call : batches[i + 1]) call.LaunchAll();
    }
    for (const std::vector<ReduceCall> &calls : batches) ExpectAllRight(channel, calls);
  }
};

TEST_P(Graphs, OfOneCallSumFreshValuesAmongEagerCalls) { ExpectReplaysSummed({4}); }
TEST_P(Graphs, OfTwoCallsSumFreshValuesAmongEagerCalls) { ExpectReplaysSummed({4, 1}); }
TEST_P(Graphs, OfThreeCallsSumFreshValuesAmongEagerCalls) { ExpectReplaysSummed({2, 9, 4}); }

INSTANTIATE_TEST_SUITE_P(, Graphs, LinkAndWireTest::Params(), ByName());

}  // namespace
