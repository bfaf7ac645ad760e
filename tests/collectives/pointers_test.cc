// Channels over the caller's own memory, whose copies are not evenly spaced.
#include "tests/collectives/kernels/collective_call.h"
#include "tests/support/user_window.h"

namespace {

constexpr size_t kCopyBytes = size_t{1} << 20;

class OverPointers : public LinkAndWireTest {
 protected:
  static sl_config Both() { return WithTiles(Config(40, wire()), 2); }
};

TEST_P(OverPointers, EveryCollectiveIsRightOnRoundsAndTiles) {
  for (int ranks : {UpTo(3, link()), link() == Link::kLoopback ? 10 : 2}) {
    UserWindow memory(Cluster(link(), ranks), kCopyBytes);
    TestChannel channel(memory.cluster(), memory.MakeChannel(Both()));
    EXPECT_EQ(channel.owner(0)->multicast, link() == Link::kMulticast);
    std::vector<CollectiveJob> jobs = {{Kind::kAllReduce, SL_F32, 300, SL_TWO_SHOT},
                                       Tiled({Kind::kAllReduce, SL_F32, 900, SL_TWO_SHOT})};
    for (const Instance &instance : Instances()) jobs.emplace_back(instance, 21);
    ExpectRight(channel, jobs);
  }
}

TEST_P(OverPointers, AMismatchIsNamedAndAResetKeepsThePeers) {
  UserWindow memory(Cluster(link(), 3), kCopyBytes);
  TestChannel channel(memory.cluster(), memory.MakeChannel(Both()));
  CollectiveCall call(channel, {Kind::kAllReduce, SL_F32, 30});
  call.args(2).count = 29;
  call.RunAll();
  EXPECT_TRUE(channel.Faulted(0, SL_MISMATCH, "29"));
  ResetTo(channel, FirstRanks(3));
  ExpectRight(channel, {{Kind::kAllReduce, SL_F32, 30}});
}

INSTANTIATE_TEST_SUITE_P(, OverPointers, LinkAndWireTest::Params(), ByName());

TEST(PointersCreate, RefusesWhatCannotHoldAChannel) {
  UserWindow memory(Cluster(Link::kLoopback, 2), kCopyBytes);
  sl_window view = memory.View(0, 0);
  char *other = view.base + view.stride;
  auto create = [&](const sl_config &config, int rank, char *second, size_t bytes = kCopyBytes) {
    std::vector<void *> copies = {view.base, second};
    sl_owner owner = Untouched<sl_owner>();
    sl_status status = sl_pointers_create(&config, rank, 2, copies.data(), nullptr, bytes, &owner);
    EXPECT_EQ(owner.channel.ranks, 0);
    return status;
  };
  sl_config plain = Config(32), teams = plain;
  teams.team_size = 1;
  EXPECT_TRUE(FailsWith(create(plain, 2, other), SL_INVALID, "rank is 2"));
  EXPECT_TRUE(FailsWith(create(plain, 0, nullptr), SL_INVALID, "rank 1's copy"));
  EXPECT_TRUE(FailsWith(create(plain, 0, other + 16), SL_INVALID, "multiple of 128"));
  EXPECT_TRUE(FailsWith(create(plain, 0, view.base + 128), SL_INVALID, "0 and 1 overlap"));
  EXPECT_TRUE(FailsWith(create(plain, 0, other, 100), SL_INVALID, "has 100 bytes"));
  EXPECT_TRUE(FailsWith(create(teams, 0, other), SL_INVALID, "no teams"));
  EXPECT_TRUE(FailsWith(create(Staged(32, SL_SENTINEL), 0, other), SL_UNSUPPORTED, "SL_IN_SWITCH"));
  EXPECT_TRUE(FailsWith(create(Config(32, SL_LL, SL_MULTICAST_REQUIRED), 0, other), SL_UNSUPPORTED,
                        "multicast address is null"));
}

}  // namespace
