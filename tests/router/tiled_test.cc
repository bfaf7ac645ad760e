// The router on tiles gives the reference's output and telemetry on every rank.
#include "tests/router/kernels/route_call.h"

namespace {

constexpr std::array<sl_algorithm, 2> kShots = {SL_ONE_SHOT, SL_TWO_SHOT};

// A ragged job of about so many tiles, whose last rank has bad values.
Job OnTiles(int ranks, double tiles, sl_type type, sl_policy policy, sl_algorithm algorithm) {
  size_t tile = TileBytes(ranks, algorithm == SL_ONE_SHOT ? SL_FORM_ONE_SHOT : SL_FORM_TWO_SHOT);
  Job job(ranks, static_cast<size_t>(tiles * static_cast<double>(tile)) / sl_type_bytes(type) | 1,
          type, policy);
  job.Spoil(ranks - 1, 7);
  job.tiled = true;
  job.algorithm = algorithm;
  job.shapes = {{2, 32}, {1, 32}};
  return job;
}

// Without a mean, one of the sums then overflows.
void Weigh(Job &job, bool mean) {
  for (int rank = 0; rank < job.ranks; rank++)
    job.weights.push_back(rank == 0 ? 16 : Ordinary(Hash(rank)));
  job.Set(0, job.count / 2, job.router.limit * -0.9F);
  job.router.mean = mean;
}

using TiledRouter = LinkAndWireTest;

TEST_P(TiledRouter, MatchesForEveryTypePolicyAndForm) {
  int ranks = UpTo(3, link());
  std::vector<Job> jobs;
  for (sl_type type : kTypes) {
    for (int policy = SL_DROP_VALUE; policy <= SL_DROP_ALL; policy++) {
      for (sl_algorithm algorithm : kShots) {
        sl_u32 draw = Hash(jobs.size(), static_cast<size_t>(link()), wire());
        Job job = OnTiles(ranks, std::array{0.001, 0.4, 1.1, 2.2}[draw % 4], type,
                          static_cast<sl_policy>(policy), algorithm);
        if (draw / 4 % 3 != 0) Weigh(job, draw / 4 % 3 == 2);
        job.in_place = draw / 12 % 2 == 0;
        job.in_skew = draw / 24 % 2 * sl_type_bytes(type);
        job.out_skew = draw / 48 % 2 * sl_type_bytes(type);
        job.telemetry = draw / 96 % 5 != 0;
        jobs.push_back(job);
      }
    }
  }
  ExpectRouted({Cluster(link(), ranks), WithTiles(Config(0, wire()), 2)}, jobs);
}

INSTANTIATE_TEST_SUITE_P(, TiledRouter, LinkAndWireTest::Params(), ByName());

using TiledRouterByRanks = testing::TestWithParam<int>;

TEST_P(TiledRouterByRanks, MatchesUnderEveryPolicy) {
  int ranks = GetParam();
  std::vector<Job> jobs;
  for (int policy = SL_DROP_VALUE; policy <= SL_DROP_ALL; policy++) {
    for (sl_algorithm algorithm : kShots) {
      jobs.push_back(OnTiles(ranks, ranks > 32 ? 0.2 : 1.3, kTypes[jobs.size() % 3],
                             static_cast<sl_policy>(policy), algorithm));
      Weigh(jobs.back(), jobs.size() % 4 == 0);
    }
  }
  ExpectRouted({Cluster(Link::kMulticast, ranks), WithTiles(Config(0), 1)}, jobs);
}

INSTANTIATE_TEST_SUITE_P(, TiledRouterByRanks, testing::Values(2, 8, 9, 19, 35));

TEST(TiledRouterTelemetry, TellsAnOverflowFromADroppedElementAndIgnoresPadding) {
  std::vector<Job> jobs;
  for (sl_type type : kTypes) {
    for (sl_algorithm algorithm : kShots) {
      Job job = OnTiles(2, 0.02, type, SL_DROP_ELEMENT, algorithm);
      job.weights = {16, 1};
      for (size_t i = 0; i < 3; i++) job.Set(1, i, 1);
      job.Set(0, 0, job.router.limit * 0.9F);
      job.Set(0, 1, job.router.limit * -0.9F);
      EXPECT_EQ(Reference(job).telemetry.overflowed, 2U);
      jobs.insert(jobs.end(), 3, job);
      jobs.end()[-1].weights[0] = kNaN;
      jobs.end()[-2].router.limit = 0;
    }
  }
  ExpectRouted({Cluster(Link::kLoopback, 2), WithTiles(Config(0), 1)}, jobs);
}

// The reference is that of a team that never had the rank.
TEST(ADroppedRank, IsLeftOutOfTheTiledRoutersSumsAndCounts) {
  for (int ranks : {3, 10}) {
    TestChannel channel(Cluster(Link::kLoopback, ranks), WithTiles(Config(0), 1));
    std::vector<int> live = AllBut(channel, {ranks - 1});
    ResetTo(channel, live);
    for (int policy = SL_DROP_VALUE; policy <= SL_DROP_ALL; policy++) {
      for (sl_algorithm algorithm : kShots) {
        Job job = OnTiles(ranks, 1.2, SL_F32, static_cast<sl_policy>(policy), algorithm);
        job.Spoil(1, 5);
        job.router.mean = true;
        RouteCall call(channel, job);
        call.RunOn(live);
        job.ranks--;
        Routed want = Reference(job);
        for (int rank : live) ASSERT_TRUE(call.Gave(rank, want)) << "rank " << rank;
      }
    }
  }
}

TEST(ALateRank, LeavesTheTiledRouterZerosAndTelemetrySaysSo) {
  for (sl_algorithm algorithm : kShots) {
    TestChannel channel(Cluster(Link::kLoopback, 2), WithTiles(Hasty(Config(0, SL_SENTINEL)), 1));
    Job job = OnTiles(2, 1.5, SL_F32, SL_DROP_VALUE, algorithm);
    RouteCall call(channel, job);
    call.RunOn({0});
    Routed got = call.Result(0);
    EXPECT_EQ(got.status, SL_TIMEOUT);
    EXPECT_EQ(got.out, std::vector<unsigned char>(got.out.size()));
    EXPECT_EQ(got.telemetry.faulted, job.count);
    EXPECT_EQ(channel.Missing(0), std::vector{1});
  }
}

}  // namespace
