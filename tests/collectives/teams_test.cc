// Sub-teams are channels of their own, and the chooser gives every rank the same answer.
#include "tests/collectives/kernels/collective_call.h"
#include "tests/support/nccl_calls.h"

namespace {

constexpr sl_u64 kKiB = 1024, kMiB = kKiB * kKiB;

sl_config Teams(int size, int stride, sl_wire wire = SL_SENTINEL) {
  sl_config config = Staged(4, wire);
  config.team_size = size;
  config.team_stride = stride;
  return config;
}

// With multicast wherever the kit finds it.
std::vector<sl_owner> Create(const Cluster &cluster, const sl_config &config) {
  std::vector<sl_owner> owners(cluster.ranks());
  Must(team_channel(cluster.get(), &config, owners.data()));
  return owners;
}

// Each team makes calls of its own on each channel in turn, with no wait between.
void ExpectSideBySide(const std::vector<std::pair<const TestChannel *, std::vector<int>>> &teams) {
  std::vector<CollectiveCall> calls;
  for (sl_algorithm algorithm : {SL_ONE_SHOT, SL_TWO_SHOT, SL_IN_SWITCH}) {
    for (const auto &[channel, members] : teams) {
      for (CollectiveJob job :
           {CollectiveJob(Kind::kAllReduce, SL_F32, 20 + calls.size(), algorithm),
            CollectiveJob(Kind::kAllToAll, SL_BF16, 9)}) {
        job.salt = calls.size();
        calls.emplace_back(*channel, job, members);
      }
    }
  }
  RunAndCheck(*teams[0].first, calls);
}

using SubTeams = testing::TestWithParam<Link>;

TEST_P(SubTeams, InRowsAndInColumnsWorkSideBySide) {
  Cluster cluster(GetParam(), 8);
  TestChannel rows(cluster, Create(cluster, Teams(4, 0)));
  TestChannel columns(cluster, Create(cluster, Teams(0, 4, SL_LL)));
  TestChannel pairs(cluster, Create(cluster, Teams(2, 2)));
  for (int rank = 0; rank < 8; rank++) {
    EXPECT_EQ(std::pair(rows[rank].rank, rows[rank].ranks), std::pair(rank % 4, 4));
    EXPECT_EQ(std::pair(columns[rank].rank, columns[rank].ranks), std::pair(rank / 4, 2));
    EXPECT_FALSE(rows.owner(rank)->multicast);
  }
  ExpectSideBySide({{&rows, {0, 1, 2, 3}},
                    {&rows, {4, 5, 6, 7}},
                    {&columns, {0, 4}},
                    {&columns, {1, 5}},
                    {&columns, {2, 6}},
                    {&columns, {3, 7}},
                    {&pairs, {0, 2}},
                    {&pairs, {5, 7}}});
}

INSTANTIATE_TEST_SUITE_P(, SubTeams, testing::Values(Link::kUnicast, Link::kLoopback), ByName());

TEST(SplitCommunicators, GiveEachTeamItsOwnMulticast) {
  Cluster cluster(Link::kMulticast, 4);
  TestChannel whole(cluster, Staged(4, SL_SENTINEL));
  std::vector<std::shared_ptr<ncclComm>> comms(4);
  std::vector<sl_owner> owners(4);
  OnThreads(4, [&](int rank) {
    ncclComm_t comm = nullptr;
    sl_config config = Staged(4, SL_SENTINEL);
    cluster.Use(rank);
    Must(ncclCommSplit(cluster.get()->comm[rank], rank % 2, -rank, &comm, nullptr));
    comms[rank].reset(comm, ncclCommDestroy);
    Must(NcclCreate(comm, &config, &owners[rank]));
    EXPECT_TRUE(owners[rank].multicast);
  });
  TestChannel halves(cluster, owners);
  ExpectSideBySide({{&halves, {2, 0}}, {&halves, {3, 1}}, {&whole, {0, 1, 2, 3}}});
}

TEST(Configuration, IsRefusedWithItsCause) {
  auto expect = [](sl_config config, sl_status status, const std::string &words) {
    size_t bytes = 0;
    EXPECT_TRUE(FailsWith(sl_channel_bytes(&config, 8, &bytes), status, words));
  };
  for (auto [size, stride] :
       {std::pair(3, 0), {0, 3}, {4, 4}, {16, 0}, {0, 16}, {-2, 1}, {2, -1}}) {
    expect(Teams(size, stride), SL_INVALID, "do not cut 8 ranks");
  }
  sl_config config = Teams(4, 1);
  config.multicast = SL_MULTICAST_REQUIRED;
  expect(config, SL_UNSUPPORTED, "ncclCommSplit");
  expect(Config(12, SL_COUNTED), SL_INVALID, "a multiple of 8");
  expect(Staged(8, SL_COUNTED), SL_INVALID, "leave config.switch_bytes 0");
  expect(Staged(2, SL_LL, 3), SL_INVALID, "a lane for each 16384 bytes");
}

TEST(Configuration, TakesTheMemoryThatTheManualStates) {
  auto bytes = [](sl_config config) {
    size_t result = 0;
    Must(sl_channel_bytes(&config, 8, &result));
    return result - 512;  // the calls' headers
  };
  EXPECT_EQ(bytes(Config(64, SL_COUNTED)), 64U * 64);
  EXPECT_EQ(bytes(Staged(64, SL_LL, 3)), (size_t{64} * 64 * 8) + (48 * kKiB));
  EXPECT_EQ(bytes(Teams(2, 1)), (size_t{32} * 32 * 2) + (16 * kKiB));
}

// The first size that takes two-shot, and the last that is not left to NCCL.
void ExpectThresholds(const TestChannel &channel, sl_u64 two_shot, sl_u64 nccl) {
  for (int rank = 0; rank < channel.ranks(); rank++) {
    const sl_owner *owner = channel.owner(rank);
    EXPECT_EQ(sl_choose(owner, two_shot - 1).algorithm, SL_ONE_SHOT);
    EXPECT_EQ(sl_choose(owner, two_shot).algorithm, SL_TWO_SHOT);
    EXPECT_EQ(sl_choose(owner, sl_u64{1} << 40).algorithm, SL_TWO_SHOT);
    EXPECT_FALSE(sl_choose(owner, nccl).prefer_nccl);
    EXPECT_TRUE(sl_choose(owner, nccl + 1).prefer_nccl);
  }
}

TEST(Chooser, GoesBySizeRanksAndWire) {
  auto open = [](int ranks, sl_wire wire) {
    return TestChannel(Cluster(Link::kLoopback, ranks), wire, 8);
  };
  ExpectThresholds(open(3, SL_SENTINEL), kMiB, 8 * kMiB);
  ExpectThresholds(open(4, SL_SENTINEL), kMiB, 8 * kMiB);
  ExpectThresholds(open(8, SL_SENTINEL), 512 * kKiB, 8 * kMiB);
  ExpectThresholds(open(32, SL_SENTINEL), 128 * kKiB, 8 * kMiB);
  ExpectThresholds(open(8, SL_LL), 256 * kKiB, 4 * kMiB);
  EXPECT_EQ(sl_choose(open(2, SL_SENTINEL).owner(0), 64 * kMiB).algorithm, SL_ONE_SHOT);
  EXPECT_EQ(sl_choose(open(4, SL_COUNTED).owner(0), 16).algorithm, SL_ATOMIC);
}

TEST(Chooser, LeavesMoreToNcclWithMulticast) {
  ExpectThresholds(TestChannel(Cluster(Link::kMulticast, 4), Staged(8, SL_SENTINEL)), kMiB,
                   2 * kMiB);
}

TEST(Chooser, TakesTheUsersThresholds) {
  sl_config config = Config(8);
  config.one_shot_bytes = 100;
  config.two_shot_bytes = 5000;
  ExpectThresholds(TestChannel(Cluster(Link::kLoopback, 2), config), 100, 5000);
}

TEST(Ranks, ThatWouldChooseOrGroupDifferentlyAreAllRefused) {
  Cluster cluster(Link::kUnicast, 2);
  const std::vector<std::pair<std::string, std::function<void(sl_config &)>>> changes = {
      {"config.one_shot_bytes", [](sl_config &c) { c.one_shot_bytes = 64; }},
      {"config.two_shot_bytes", [](sl_config &c) { c.two_shot_bytes = 64; }},
      {"config.switch_bytes", [](sl_config &c) { c.switch_bytes = 64; }},
      {"config.team_size", [](sl_config &c) { c.team_size = 1; }}};
  for (const auto &change : changes) {
    OnThreads(2, [&](int rank) {
      sl_config config = Config(8);
      sl_owner owner;
      if (rank == 1) change.second(config);
      EXPECT_TRUE(FailsWith(NcclCreate(cluster.get()->comm[rank], &config, &owner), SL_MISMATCH,
                            change.first));
    });
  }
}

}  // namespace
