// What a build with SL_DEBUG reports, and what it must not.
#include "tests/channel/kernels/poll_call.h"

namespace {

constexpr sl_u32 kLanes = 3;
constexpr sl_u32 kLane = 2;

// Every rank makes the mistake, and gets this status.
void Make(const TestChannel &channel, Mistake mistake, sl_status status) {
  KernelCall call(channel, MisuseKernel());
  for (int rank : call.everyone()) {
    call.Prepare(rank, 1, 1);
    call.args(rank) = {channel[rank], kLane, mistake, call.ArrayOf(std::vector{SL_INVALID})};
  }
  call.RunAll();
  for (int rank : call.everyone()) EXPECT_EQ(call.Read(rank, &Misuse::status)[0], status);
}

void ExpectReport(const TestChannel &channel, sl_status status, sl_u32 lane, const char *words) {
  EXPECT_TRUE(channel.Faulted(0, status, words));
  EXPECT_EQ(channel.Fault(0).lane, lane);
}

using Debug = LinkAndWireTest;

TEST_P(Debug, ReportsAPeerOutOfRange) {
  TestChannel channel = AtMost(2, kLanes);
  Make(channel, Mistake::kSendPastLastRank, SL_BAD_PEER);
  ExpectReport(channel, SL_BAD_PEER, kLane, "does not have");
}

TEST_P(Debug, ReportsALaneThatIsBegunTwiceInALaunch) {
  for (Mistake mistake : {Mistake::kBeginAfterEnd, Mistake::kBeginWhileOpen}) {
    TestChannel channel = AtMost(2, kLanes);
    Make(channel, mistake, SL_LANE_REUSED);
    ExpectReport(channel, SL_LANE_REUSED, kLane, "use sl_next");
  }
}

TEST_P(Debug, ReportsALaneThatAnEarlierLaunchLeftOpen) {
  TestChannel channel = AtMost(2, kLanes);
  ReduceCall later(channel, Reduction(kLanes));
  Make(channel, Mistake::kNoEnd, SL_OK);
  later.RunAll();
  ExpectReport(channel, SL_LANE_BUSY, kLane, "left it open");
}

// Rank 1 never launches, so whichever kernel begins first still holds the lane.
TEST_P(Debug, ReportsTwoStreamsOnOneLaneAndEndsBoth) {
  TestChannel channel = Exactly(2, kLanes);
  ReduceCall first(channel, Reduction(1));
  ReduceCall second(channel, Reduction(1));
  channel.cluster().Use(0);
  Stream other = MakeStream();
  first.Launch(0);
  second.Launch(0, other.get());
  Must(cudaStreamSynchronize(other.get()));
  channel.cluster().Wait();
  ExpectReport(channel, SL_LANE_BUSY, 0, "two launches use the lane at once");
  EXPECT_EQ(first.Statuses(0), std::vector{SL_LANE_BUSY});
  EXPECT_EQ(second.Statuses(0), std::vector{SL_LANE_BUSY});
}

TEST_P(Debug, ResetFreesALaneThatWasLeftOpen) {
  TestChannel channel = AtMost(2, kLanes);
  ReduceCall later(channel, Reduction(3 * kLanes));
  Make(channel, Mistake::kNoEnd, SL_OK);
  ResetTo(channel, FirstRanks(channel.ranks()));
  later.RunAll();
  EXPECT_TRUE(later.Right());
}

TEST_P(Debug, ATimeoutIsNotReportedAsMisuseByTheNextLaunch) {
  TestChannel channel = Exactly(2, kLanes, kHastyMs);
  ReduceCall call(channel, Reduction(1));
  call.RunOn({0, 0});
  EXPECT_EQ(call.Statuses(0), std::vector{SL_TIMEOUT});
  ExpectReport(channel, SL_TIMEOUT, 0, "deadline");
}

TEST_P(Debug, OneThreadMayHaveTwoLanesOpen) {
  TestChannel channel = Exactly(2, kLanes);
  PollCall call(channel, 1, 1);
  call.RunOn({0, 1});
  channel.ExpectNoFault();
  EXPECT_EQ(call.Received(0), FirstRanks(2));
}

INSTANTIATE_TEST_SUITE_P(, Debug, LinkAndWireTest::Params(), ByName());

}  // namespace
