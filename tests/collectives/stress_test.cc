// A short run of the protocols of two hops, for many seeds.
#include "tests/collectives/kernels/collective_call.h"

namespace {

// Roots change from call to call with the count, and every lane has several rounds in a launch.
std::vector<CollectiveJob> Jobs(const std::vector<sl_algorithm> &algorithms, size_t unit) {
  std::vector<CollectiveJob> jobs;
  for (sl_algorithm algorithm : algorithms) {
    jobs.emplace_back(Kind::kAllReduce, SL_F32, unit * (7 - (2 * (jobs.size() % 3))), algorithm);
    jobs.back().salt = jobs.size();
    jobs.back().shapes = {{1, 16}};
  }
  return jobs;
}

using Stress = testing::TestWithParam<Link>;

TEST_P(Stress, TwoShotAmongTheOthers) {
  for (sl_wire wire : {SL_SENTINEL, SL_LL}) {
    ExpectRight(
        TestChannel(Cluster(GetParam(), 3), Staged(2, wire)),
        Jobs({SL_TWO_SHOT, SL_TWO_SHOT, SL_ONE_SHOT, SL_IN_SWITCH, SL_IN_SWITCH, SL_TWO_SHOT}, 4));
  }
}

TEST_P(Stress, Atomic) {
  ExpectRight(TestChannel(Cluster(GetParam(), 3), SL_COUNTED, 16),
              Jobs({SL_ATOMIC, SL_ATOMIC}, 32));
}

INSTANTIATE_TEST_SUITE_P(, Stress, testing::Values(Link::kMulticast, Link::kUnicast), ByName());

}  // namespace
