// What the others hold when a GPU dies in the middle of an all-reduce of two hops.
//
// orderings_test.py runs one of these in each process, under the simulator's --die.
#include "tests/collectives/kernels/collective_call.h"

namespace {

using Death = testing::TestWithParam<std::tuple<Link, sl_wire, sl_algorithm>>;

TEST_P(Death, LeavesNoSurvivorWithAPartialSumAndACleanStatus) {
  const auto &[link, wire, algorithm] = GetParam();
  sl_config config = Staged(wire == SL_COUNTED ? 24 : 3, wire, algorithm == SL_IN_SWITCH ? 1 : 0);
  config.timeout_ms = 2000;
  static const TestChannel *channel = nullptr;  // never destroyed, which a dead GPU would not allow
  channel = new TestChannel(Cluster(link, 3), config);

  CollectiveJob job(Kind::kAllReduce, SL_F32, wire == SL_COUNTED ? 64 : 24, algorithm);
  job.shapes = {{1, 24}};
  std::vector<CollectiveCall> calls;
  for (; job.salt < 3; job.salt++) calls.emplace_back(*channel, job);
  CollectiveCall afterwards(*channel, job);
  for (const CollectiveCall &call : calls) call.LaunchAll();
  std::vector<int> dead = WaitAndFindDead(channel->cluster());
  ASSERT_EQ(dead.size(), 1U);

  std::vector<int> survivors = AllBut(*channel, dead);
  bool named = false;
  for (int rank : survivors) {
    for (const CollectiveCall &call : calls) EXPECT_TRUE(call.RightOrUntouched(rank));
    EXPECT_EQ(calls.back().Status(rank), SL_TIMEOUT);
    named |= Contains(channel->Fault(rank).missing, dead[0]);
  }
  EXPECT_TRUE(named);

  ResetTo(*channel, survivors);
  afterwards.LaunchOn(survivors);
  EXPECT_EQ(WaitAndFindDead(channel->cluster()), dead);
  EXPECT_TRUE(afterwards.Right(survivors));
}

std::vector<Death::ParamType> Cases() {
  std::vector<Death::ParamType> cases;
  for (Link link : {Link::kMulticast, Link::kUnicast}) {
    cases.insert(cases.end(), {{link, SL_SENTINEL, SL_TWO_SHOT},
                               {link, SL_LL, SL_TWO_SHOT},
                               {link, SL_COUNTED, SL_ATOMIC},
                               {link, SL_SENTINEL, SL_IN_SWITCH}});
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(, Death, testing::ValuesIn(Cases()));

}  // namespace
