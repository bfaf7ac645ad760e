// With a rank dropped, the router gives what a team of just the others would.
#include "tests/router/kernels/route_call.h"

namespace {

constexpr int kRanks = 4;
constexpr int kDropped = 1;

Job WithoutDroppedRank(Job job) {
  auto bytes = static_cast<ptrdiff_t>(job.in.size() / job.ranks);
  job.in.erase(job.in.begin() + (kDropped * bytes), job.in.begin() + ((kDropped + 1) * bytes));
  job.weights.erase(job.weights.begin() + kDropped);
  job.ranks--;
  return job;
}

void ExpectRoutedWithoutDroppedRank(const TestChannel &channel, const Job &job) {
  std::vector<int> live = AllBut(channel, {kDropped});
  RouteCall call(channel, job);
  call.RunOn(live);

  Routed want = Reference(WithoutDroppedRank(job));
  for (int rank : live) {
    Routed got = call.Result(rank);
    EXPECT_EQ(got.status, SL_OK);
    EXPECT_EQ(got.out, want.out);
    EXPECT_EQ(got.telemetry.values, want.telemetry.values);
    EXPECT_EQ(got.telemetry.dropped, want.telemetry.dropped);
    EXPECT_EQ(sl_integrity(&got.telemetry), sl_integrity(&want.telemetry));
    EXPECT_EQ(got.telemetry.bad_per_rank[kDropped], 0U);
    for (size_t i = 0; i < live.size(); i++) {
      EXPECT_EQ(got.telemetry.bad_per_rank[live[i]], want.telemetry.bad_per_rank[i]);
    }
  }
}

using RouterWithADroppedRank = LinkAndWireTest;

TEST_P(RouterWithADroppedRank, LeavesItOutOfSumMeanAndTelemetryUnderEveryPolicy) {
  TestChannel channel = Exactly(kRanks, 2);
  ResetTo(channel, AllBut(channel, {kDropped}));
  for (sl_policy policy : {SL_DROP_VALUE, SL_DROP_ELEMENT, SL_DROP_RANK, SL_DROP_ALL}) {
    for (bool spoiled : {false, true}) {
      SCOPED_TRACE(testing::Message() << "policy " << policy << ", spoiled " << spoiled);
      Job job(kRanks, 21, SL_F32, policy);
      job.weights = {0.5F, kNaN, 2, 3};
      job.router.mean = true;
      job.Spoil(kDropped, 2);
      if (spoiled) job.Spoil(kRanks - 1, 5);
      ExpectRoutedWithoutDroppedRank(channel, job);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, RouterWithADroppedRank, LinkAndWireTest::Params(), ByName());

}  // namespace
