// With SL_DEBUG, right use of the collectives gives no report, and halves out of step give one.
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

}  // namespace
