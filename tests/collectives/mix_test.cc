// Every collective matches the host, in any order on one channel.
#include "tests/collectives/kernels/draw.h"

namespace {

sl_config Everything(sl_u32 lanes, sl_wire wire) { return WithTiles(Staged(lanes, wire), 2); }

using Mix = RankCountTest;

TEST_P(Mix, EveryCollectiveMatchesTheHost) {
  const auto &[link, wire, ranks] = GetParam();
  sl_u32 lanes = ranks > 9 ? 2 : 5;
  TestChannel channel(Cluster(link, ranks), Everything(lanes, wire));
  ExpectRight(channel, DrawEach(channel, Seed((ranks * 6) + (static_cast<int>(link) * 2) + wire),
                                ranks > 9 ? 3 : 12));
}

INSTANTIATE_TEST_SUITE_P(, Mix, RankCountTest::Params({1, 2, 3, 4, 5, 6, 7, 8, 9, 32, 72}),
                         ByName());

using Sequences = LinkAndWireTest;

TEST_P(Sequences, OfManyDrawnCallsMatchTheHost) {
  TestChannel channel(Cluster(link(), UpTo(3, link())), Everything(7, wire()));
  for (int number = 0; number < 6; number++)
    ExpectRight(channel, DrawEach(channel, Seed(1000 + number), 20));
}

TEST_P(Sequences, OfEmptyCallsWriteNothingAndLeaveTheChannelUsable) {
  TestChannel channel(Cluster(link(), UpTo(3, link())), Everything(4, wire()));
  std::vector<CollectiveJob> jobs = DrawEach(channel, Seed(1), 4);
  for (CollectiveJob &job : jobs) job.count = 0;
  jobs.emplace_back(Kind::kAllReduce, SL_F32, 9, SL_TWO_SHOT);
  ExpectRight(channel, jobs);
}

TEST_P(Sequences, GoOnWithoutADroppedRank) {
  TestChannel channel(Cluster(link(), 4), Everything(5, wire()));
  for (int dropped : {0, 2, 3}) {
    std::vector<int> live = AllBut(channel, {dropped});
    ResetTo(channel, live);
    std::vector<CollectiveJob> jobs = DrawEach(channel, Seed(dropped), 12);
    for (CollectiveJob &job : jobs) {
      job.root = live[job.root % live.size()];
      if (!job.to.empty()) job.to[dropped] = -1;
    }
    ExpectRight(channel, jobs, live);
  }
}

// The last rank's graph is launched only when the others have had time to run ahead.
void ExpectReplays(const TestChannel &channel, const std::vector<CollectiveJob> &jobs) {
  CallGraph graph(CallsFor<CollectiveCall>(channel, jobs));
  std::vector<CollectiveCall> &calls = graph.calls();
  for (unsigned replay = 0; replay < 3; replay++) {
    for (size_t i = 0; i < calls.size(); i++) calls[i].Refill(Hash(replay, i));
    for (int rank = 0; rank < channel.ranks(); rank++) {
      if (rank > 0 && rank == channel.ranks() - 1) ExpectWaiting(channel, 0);
      graph.Launch(rank);
    }
    ASSERT_NO_FATAL_FAILURE(ExpectAllRight(channel, calls)) << "replay " << replay;
  }
}

TEST_P(Sequences, ReplayInAGraphWithFreshData) {
  TestChannel channel(Cluster(link(), UpTo(3, link())), Everything(3, wire()));
  CollectiveJob one_way(Kind::kSendReceive, SL_BF16, 60);
  one_way.to.assign(channel.ranks(), -1);
  one_way.to[0] = channel.ranks() - 1;
  std::vector<CollectiveJob> jobs = DrawEach(channel, Seed(2), 7);
  jobs.insert(jobs.begin(), {one_way, one_way, one_way, {Kind::kBroadcast, SL_F32, 30}});
  ExpectReplays(channel, jobs);
}

INSTANTIATE_TEST_SUITE_P(, Sequences, LinkAndWireTest::Params(), ByName());

using AtomicSums = testing::TestWithParam<Link>;

// An odd number of rounds, so that each replay starts in the other stage.
TEST_P(AtomicSums, ReplayInAGraphWithFreshData) {
  CollectiveJob sum(Kind::kAllReduce, SL_F32, 20, SL_ATOMIC);
  TestChannel channel(Cluster(GetParam(), UpTo(3, GetParam())), SL_COUNTED, 16);
  ExpectReplays(channel, {sum, sum, sum});
}

INSTANTIATE_TEST_SUITE_P(, AtomicSums, testing::ValuesIn(kLinks), ByName());

}  // namespace
