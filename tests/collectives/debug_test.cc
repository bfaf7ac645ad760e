// With SL_DEBUG, right use of the collectives gives no report, and halves out of step give one.
// These kernels are also built with SL_PROFILE and SL_PEER_POINTERS.
#include "tests/collectives/kernels/collective_call.h"

namespace {

TEST(Debug, AcceptsEveryAlgorithmOverSeveralPassesAndBothHalves) {
  CollectiveJob halves(Kind::kAllReduceInHalves, SL_F16, 20);
  CollectiveJob apart = halves;
  apart.two_kernels = true;
  ExpectRight(TestChannel(Cluster(Link::kLoopback, 2), Staged(3, SL_SENTINEL)),
              {halves,
               apart,
               {Kind::kAllReduce, SL_F32, 30},
               {Kind::kAllReduce, SL_F32, 30, SL_TWO_SHOT},
               {Kind::kAllReduce, SL_F32, 4100, SL_IN_SWITCH},
               halves});
  CollectiveJob atomic(Kind::kAllReduce, SL_F32, 70, SL_ATOMIC);
  ExpectRight(TestChannel(Cluster(Link::kLoopback, 2), SL_COUNTED, 8), {atomic, atomic});
}

TEST(Debug, ReportsAReceiveHalfWithNoSendHalf) {
  TestChannel channel(Cluster(Link::kLoopback, 1), SL_SENTINEL, 4);
  CollectiveCall call(channel, {Kind::kAllReduceInHalves, SL_F16, 20});
  call.args(0).sends = false;
  call.RunOn({0});
  EXPECT_TRUE(channel.Faulted(0, SL_BAD_ORDER, "had no send half"));
}

TEST(Debug, ReportsASecondSendHalf) {
  TestChannel channel(Cluster(Link::kLoopback, 1), SL_SENTINEL, 4);
  CollectiveCall call(channel, {Kind::kAllReduceInHalves, SL_F16, 20});
  call.args(0).receives = false;
  call.RunOn({0, 0});
  EXPECT_EQ(channel.Fault(0).status, SL_LANE_BUSY);
}

TEST(WaitTimes, NameTheRankThatComesLateOnEveryOther) {
  CollectiveJob sum(Kind::kAllReduce, SL_F32, 8),
      two_shot(Kind::kAllReduce, SL_F32, 8, SL_TWO_SHOT);
  for (const auto &[ranks, job] : {std::pair(3, sum),
                                   {3, two_shot},
                                   {3, {Kind::kAllReduce, SL_F32, 8, SL_IN_SWITCH}},
                                   {3, {Kind::kAllReduceInHalves, SL_F16, 8}},
                                   {3, Tiled(sum)},
                                   {3, Tiled({Kind::kAllReduce, SL_F32, 768, SL_TWO_SHOT})},
                                   {10, sum},
                                   {10, Tiled(two_shot)}}) {
    SCOPED_TRACE(Describe(job));
    TestChannel channel(Cluster(Link::kLoopback, ranks), WithTiles(Staged(2, SL_SENTINEL), 1));
    CollectiveCall call(channel, job);
    ExpectTheStragglerIsNamed(call, ranks - 1 - (job.algorithm == SL_TWO_SHOT));
    EXPECT_TRUE(call.Right());

    ResetTo(channel, FirstRanks(ranks));
    EXPECT_EQ(channel.Waits(0).straggler, SL_NOBODY);
  }
}

}  // namespace
