// sl_try_receive does not wait, loses nothing, and is bounded as a wait is.
#include "tests/channel/kernels/poll_call.h"

namespace {

constexpr int kEarlyTries = 300;  // past the first look at the deadline

// The last rank is late. The second call shows that the first left every slot fit for reuse.
void ExpectRefusedThenReceived(const TestChannel &channel, bool waits) {
  std::vector<int> everyone = FirstRanks(channel.ranks());
  int late = everyone.back();
  PollCall call(channel, late, kEarlyTries, waits);
  ReduceCall after(channel, Reduction(8));
  call.LaunchOn(everyone);
  after.RunAll();
  for (int rank : everyone) {
    EXPECT_EQ(call.Result(rank).refused, rank == late ? 0 : kEarlyTries);
    EXPECT_EQ(call.Result(rank).status, SL_OK);
    EXPECT_EQ(call.Received(rank), everyone);
  }
  EXPECT_TRUE(after.Right());
}

using TryReceive = LinkAndWireTest;

TEST_P(TryReceive, IsFalseWhileASourceIsLateAndThenGivesEveryPack) {
  ExpectRefusedThenReceived(Exactly(3, 2), false);
}

TEST_P(TryReceive, LeavesEveryPackForALaterReceive) {
  ExpectRefusedThenReceived(Exactly(3, 2), true);
}

TEST_P(TryReceive, WorksOnALaterBatch) { ExpectRefusedThenReceived(Exactly(10, 2), false); }

TEST_P(TryReceive, ALoopEndsAtTheDeadlineAndNamesTheSilentRank) {
  TestChannel channel = Exactly(3, 2, kHastyMs);
  PollCall call(channel);
  call.RunOn({0, 2});
  for (int rank : {0, 2}) {
    EXPECT_EQ(call.Result(rank).status, SL_TIMEOUT);
    EXPECT_EQ(call.Received(rank), (std::vector{0, 2}));
    EXPECT_EQ(channel.Missing(rank), std::vector{1});
  }
}

TEST_P(TryReceive, ALoopEndsOnAbort) {
  TestChannel channel = Exactly(2, 2);
  PollCall call(channel);
  call.LaunchOn({0});
  ExpectWaiting(channel, 0);
  sl_abort(channel.owner(0));
  channel.cluster().Wait();
  EXPECT_EQ(call.Result(0).status, SL_ABORTED);
  EXPECT_EQ(channel.Missing(0), std::vector{1});
}

INSTANTIATE_TEST_SUITE_P(, TryReceive, LinkAndWireTest::Params(), ByName());

}  // namespace
