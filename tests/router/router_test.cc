// The ingress router gives the reference's output and telemetry on every rank.
#include "samples/cli/lib/convert.h"
#include "tests/router/kernels/route_call.h"

namespace {

constexpr std::array<sl_policy, 4> kPolicies = {SL_DROP_VALUE, SL_DROP_ELEMENT, SL_DROP_RANK,
                                                SL_DROP_ALL};

// A job whose last rank has bad values, and from three ranks on also rank 1.
Job Spoiled(const TestChannel &channel, size_t count, sl_type type, sl_policy policy) {
  Job job(channel.ranks(), count, type, policy);
  job.Spoil(channel.ranks() - 1, 7);
  if (channel.ranks() > 2) job.Spoil(1, 5);
  return job;
}

Job Weighted(Job job, bool mean) {
  for (int rank = 0; rank < job.ranks; rank++) job.weights.push_back(Ordinary(Hash(rank)));
  job.router.mean = mean;
  return job;
}

// Runs the jobs that make(type, policy) gives for every type and policy, by both algorithms.
void ExpectRoutedForEach(const TestChannel &channel,
                         const std::function<std::vector<Job>(sl_type, sl_policy)> &make) {
  std::vector<Job> jobs;
  for (sl_type type : kTypes) {
    for (sl_policy policy : kPolicies) {
      for (Job job : make(type, policy)) {
        jobs.push_back(job);
        job.algorithm = SL_TWO_SHOT;
        if (!job.by_pack) jobs.push_back(job);
      }
    }
  }
  ExpectRouted(channel, jobs);
}

std::vector<float> Floats(const Routed &routed, sl_type type) {
  std::vector<float> values(routed.out.size() / sl_type_bytes(type));
  for (size_t i = 0; i < values.size(); i++) values[i] = element_get(routed.out.data(), i, type);
  return values;
}

// The last rank's result.
Routed RouteOnce(const TestChannel &channel, const Job &job) {
  RouteCall call(channel, job);
  call.RunAll();
  return call.Result(channel.ranks() - 1);
}

using Router = LinkAndWireTest;

TEST_P(Router, EachPolicyDropsWhatItsNameSays) {
  TestChannel channel = Exactly(2, 1);
  const std::array<std::vector<float>, 4> sums = {{{11, 2, 33}, {11, 0, 33}, {1, 2, 3}, {0, 0, 0}}};
  const std::array<sl_u64, 4> dropped = {1, 2, 3, 6};
  for (sl_policy policy : kPolicies) {
    Job job(2, 3, SL_F32, policy);
    const std::array<float, 6> values = {1, 2, 3, 10, kNaN, 30};
    for (int i = 0; i < 6; i++) job.Set(i / 3, i % 3, values[i]);
    Routed got = RouteOnce(channel, job);
    EXPECT_EQ(Floats(got, SL_F32), sums[policy]);
    EXPECT_EQ(sl_drop_rate(&got.telemetry), static_cast<double>(dropped[policy]) / 6);
    EXPECT_FALSE(sl_integrity(&got.telemetry));
  }
}

TEST_P(Router, CleanInputKeepsItsIntegrityUnderEveryPolicy) {
  TestChannel channel = AtMost(4, 16);
  ExpectRoutedForEach(channel, [&](sl_type type, sl_policy policy) {
    return std::vector<Job>{Job(channel.ranks(), 50, type, policy)};
  });
  Routed got = RouteOnce(channel, Job(channel.ranks(), 50, SL_F16, SL_DROP_ALL));
  EXPECT_TRUE(sl_integrity(&got.telemetry));
  EXPECT_EQ(sl_drop_rate(&got.telemetry), 0);
}

TEST_P(Router, BadValuesAreDroppedWithAndWithoutWeightsAndMean) {
  TestChannel channel = AtMost(4, 16);
  ExpectRoutedForEach(channel, [&](sl_type type, sl_policy policy) {
    Job plain = Spoiled(channel, 75, type, policy);
    Job mean = plain;
    mean.router.mean = true;
    return std::vector<Job>{plain, mean, Weighted(plain, false), Weighted(plain, true)};
  });
}

TEST_P(Router, ALimitIsInclusive) {
  TestChannel channel = AtMost(2, 4);
  ExpectRoutedForEach(channel, [&](sl_type type, sl_policy policy) {
    Job at(channel.ranks(), 9, type, policy);
    at.router.limit = 8;
    at.Set(0, 8, -8);
    Job above = at;
    above.Set(0, 8, 8.0625F);
    return std::vector<Job>{at, above};
  });
}

TEST_P(Router, PaddingIsNotCountedWhenAllButZeroIsBad) {
  TestChannel channel = AtMost(2, 4);
  ExpectRoutedForEach(channel, [&](sl_type type, sl_policy policy) {
    Job job(channel.ranks(), 9, type, policy);
    job.router.limit = 0;
    return std::vector<Job>{job};
  });
}

TEST_P(Router, TheWeightOfADroppedRankMayBeNan) {
  TestChannel channel = Exactly(2, 4);
  Job job(2, 2, SL_F32, SL_DROP_RANK);
  job.weights = {2, kNaN};
  job.router.mean = true;
  job.Set(0, 0, 3);
  job.Set(0, 1, 5);
  job.Set(1, 0, kInf);
  EXPECT_EQ(Floats(RouteOnce(channel, job), SL_F32), (std::vector<float>{3, 5}));
}

TEST_P(Router, AMeanOverWeightsThatCancelIsZero) {
  Job job(2, 3, SL_F32, SL_DROP_VALUE);
  job.weights = {1, -1};
  job.router.mean = true;
  Routed got = RouteOnce(Exactly(2, 4), job);
  EXPECT_EQ(Floats(got, SL_F32), std::vector<float>(3, 0));
  EXPECT_EQ(got.telemetry.overflowed, 0U);
}

TEST_P(Router, AResultThatOverflowsBecomesZeroAndIsCounted) {
  TestChannel channel = AtMost(3, 4);
  ExpectRoutedForEach(channel, [&](sl_type type, sl_policy policy) {
    Job job(channel.ranks(), 11, type, policy);
    job.weights.assign(channel.ranks(), 16);
    job.Set(0, 2, job.router.limit * 0.9F);
    job.Set(0, 10, job.router.limit * -0.9F);
    EXPECT_EQ(Reference(job).telemetry.overflowed, 2U);
    Job nan_weight = job;
    nan_weight.weights[0] = kNaN;
    return std::vector<Job>{job, nan_weight};
  });
}

TEST_P(Router, SubnormalsAndRankOrderSurvive) {
  Job job(4, 2, SL_F32, SL_DROP_VALUE);
  const std::array<float, 4> cancelling = {1e8F, 1, -1e8F, 1};
  for (int rank = 0; rank < 4; rank++) {
    job.Set(rank, 0, cancelling[rank]);
    job.Set(rank, 1, FromBits(0x80000001));
  }
  EXPECT_EQ(Floats(RouteOnce(Exactly(4, 1), job), SL_F32),
            (std::vector<float>{1, FromBits(0x80000004)}));
}

TEST_P(Router, AnyCountWorksInPlaceOrNot) {
  TestChannel channel = AtMost(3, 5);
  ExpectRoutedForEach(channel, [&](sl_type type, sl_policy policy) {
    size_t capacity = size_t{5} * sl_elements(type);
    std::vector<Job> jobs;
    for (size_t count : {size_t{0}, size_t{1}, size_t{7}, capacity - 1, capacity, capacity + 1,
                         (4 * capacity) + 3}) {
      jobs.push_back(Spoiled(channel, count, type, policy));
      jobs.back().in_place = (jobs.size() + policy) % 2 == 0;
    }
    return jobs;
  });
}

TEST_P(Router, PointersNeedOnlyTheirElementsAlignment) {
  TestChannel channel = AtMost(2, 3);
  std::vector<Job> jobs;
  for (sl_type type : kTypes) {
    for (size_t skew : {2, 4, 8}) {
      if (skew % sl_type_bytes(type) != 0) continue;
      Job job = Spoiled(channel, 37, type, SL_DROP_RANK);
      jobs.insert(jobs.end(), 3, job);
      jobs.end()[-3].in_skew = skew;
      jobs.end()[-2].out_skew = skew;
      jobs.end()[-1].in_skew = skew;
      jobs.end()[-1].in_place = true;
    }
  }
  ExpectRouted(channel, jobs);
}

TEST_P(Router, AnyResidentGridWorksEvenADifferentOneOnEachRank) {
  TestChannel channel = AtMost(3, 200);
  const std::vector<std::vector<Shape>> grids = {
      {{1, 33}}, {{2, 180}}, {{{1, 2, 2}, {5, 3, 2}}}, {{1, 33}, {2, 180}, {3, 64}}};
  std::vector<Job> jobs;
  for (const std::vector<Shape> &shapes : grids) {
    jobs.push_back(Spoiled(channel, 1801, SL_F32, SL_DROP_RANK));
    jobs.back().shapes = shapes;
  }
  jobs.push_back(Spoiled(channel, 90, SL_F16, SL_DROP_VALUE));
  jobs.back().shapes = {{1, 1}, {4, 32}};
  ExpectRouted(channel, jobs);
}

TEST_P(Router, EachScanJudgesOnlyItsOwnInputWhereverTheBadValueLies) {
  TestChannel channel = AtMost(3, 1);
  std::vector<RouteCall> calls;
  std::vector<std::vector<int>> clean;
  for (int i = 0; i < 12; i++) {
    Job job(channel.ranks(), 1201, SL_BF16, SL_DROP_RANK);
    job.shapes = {{static_cast<unsigned>(1 + (i % 4)), 33}};
    clean.push_back(FirstRanks(channel.ranks()));
    if (i % 3 != 2) {
      int rank = i % channel.ranks();
      job.Set(rank, 1200 - (i * 120), kNaN);
      clean.back().erase(clean.back().begin() + rank);
    }
    calls.emplace_back(channel, job);
  }
  for (const RouteCall &call : calls) {
    for (int rank = 0; rank < channel.ranks(); rank++) call.Scan(rank);
  }
  channel.cluster().Wait();
  for (size_t i = 0; i < calls.size(); i++) {
    for (int rank = 0; rank < channel.ranks(); rank++) {
      EXPECT_EQ(calls[i].Clean(rank), clean[i]) << "scan " << i << " on rank " << rank;
    }
  }
}

TEST_P(Router, RoutePackIgnoresWhatLiesPastTheCountAndReturnsZeroThere) {
  TestChannel channel = AtMost(3, 8);
  ExpectRoutedForEach(channel, [&](sl_type type, sl_policy policy) {
    std::vector<Job> jobs = {Job(channel.ranks(), 21, type, policy),
                             Weighted(Spoiled(channel, 21, type, policy), true)};
    for (Job &job : jobs) job.by_pack = true;
    return jobs;
  });
}

TEST_P(Router, TelemetryMayBeNull) {
  TestChannel channel = AtMost(3, 4);
  ExpectRoutedForEach(channel, [&](sl_type type, sl_policy policy) {
    Job job = Spoiled(channel, 41, type, policy);
    job.telemetry = false;
    return std::vector<Job>{job};
  });
}

TEST_P(Router, TelemetryAddsUpOverCalls) {
  TestChannel channel = AtMost(2, 4);
  Job job = Spoiled(channel, 41, SL_F16, SL_DROP_ELEMENT);
  RouteCall call(channel, job);
  for (int i = 0; i < 3; i++) call.LaunchAll();
  channel.cluster().Wait();
  sl_telemetry once = Reference(job).telemetry;
  sl_telemetry got = call.Result(0).telemetry;
  EXPECT_EQ(got.values, 3 * once.values);
  EXPECT_EQ(got.dropped, 3 * once.dropped);
  EXPECT_EQ(got.bad_per_rank[job.ranks - 1], 3 * once.bad_per_rank[job.ranks - 1]);
}

TEST_P(Router, AfterAFaultTheOutputCoversWhoArrivedAndTelemetrySaysSo) {
  TestChannel channel = Exactly(2, 1, kHastyMs);
  Job job(2, 6, SL_F32, SL_DROP_VALUE);
  for (int i = 0; i < 6; i++) job.Set(0, i, static_cast<float>(i + 1));
  RouteCall call(channel, job);
  call.RunOn({0});

  // The second pack's round follows the fault, and receives from nobody.
  Routed got = call.Result(0);
  EXPECT_EQ(got.status, SL_TIMEOUT);
  EXPECT_EQ(Floats(got, SL_F32), (std::vector<float>{1, 2, 3, 4, 0, 0}));
  EXPECT_EQ(got.telemetry.faulted, 6U);
  EXPECT_EQ(got.telemetry.bad_per_rank[1], 0U);
  EXPECT_FALSE(sl_integrity(&got.telemetry));
  EXPECT_EQ(channel.Missing(0), std::vector<int>{1});
}

TEST_P(Router, AScanDoesNotCallASilentRankClean) {
  TestChannel channel = Exactly(2, 1, kHastyMs);
  RouteCall call(channel, Job(2, 6, SL_F32, SL_DROP_RANK));
  call.Scan(1);
  channel.cluster().Wait();
  EXPECT_EQ(call.Result(1).status, SL_TIMEOUT);
  EXPECT_EQ(call.Clean(1), std::vector<int>{1});
}

INSTANTIATE_TEST_SUITE_P(, Router, LinkAndWireTest::Params(), ByName());

using RouterByRanks = RankCountTest;

TEST_P(RouterByRanks, EveryPolicyMatchesTheReference) {
  TestChannel channel = Open(1);
  std::vector<Job> jobs;
  jobs.reserve(kPolicies.size());
  for (sl_policy policy : kPolicies) {
    jobs.push_back(Weighted(Spoiled(channel, 7, kTypes[policy % 3], policy), policy % 2 == 0));
    jobs.back().shapes = {{1, 2}};
  }
  ExpectRouted(channel, jobs);
}

INSTANTIATE_TEST_SUITE_P(, RouterByRanks, RankCountTest::Params({1, 2, 3, 8, 9, 32, 72, 128}),
                         ByName());

TEST(AScan, GivesItsFirstThreadTheFaultOfAnyBatch) {
  TestChannel channel(Cluster(Link::kLoopback, 9), SL_SENTINEL, 1, kHastyMs);
  RouteCall call(channel, Job(9, 6, SL_F32, SL_DROP_RANK));
  for (int rank = 0; rank < 8; rank++) call.Scan(rank);
  channel.cluster().Wait();
  EXPECT_EQ(call.Result(0).status, SL_TIMEOUT);
}

TEST(ARefusedRouter, NamesTheCauseLeavesTheDataAloneAndShowsInTheTelemetry) {
  const struct {
    const char *cause;
    sl_status status;
    void (*spoil)(Route &);
  } cases[] = {{"router.clean", SL_INVALID, [](Route &r) { r.router.clean = nullptr; }},
               {"not an sl_policy", SL_INVALID,
                [](Route &r) { r.router.policy = static_cast<sl_policy>(4); }},
               {"NaN or negative", SL_INVALID, [](Route &r) { r.router.limit = kNaN; }},
               {"NaN or negative", SL_INVALID, [](Route &r) { r.router.limit = -1; }},
               {"is not the channel's", SL_BAD_WIRE, [](Route &r) { r.channel.ranks = 1; }}};
  for (const auto &[cause, status, spoil] : cases) {
    for (int way = 0; way < 5; way++) {
      SCOPED_TRACE(way);
      TestChannel channel(Cluster(Link::kLoopback, 2), WithTiles(Config(1), 1));
      Job job(2, 3, SL_F32, SL_DROP_ALL);
      job.in_place = true;
      job.algorithm = static_cast<sl_algorithm>(way % 2);
      job.tiled = way / 2 == 1;
      RouteCall call(channel, job);
      spoil(call.args(0));
      way == 4 ? call.Scan(0) : call.Launch(0);
      channel.cluster().Wait();
      Routed got = call.Result(0);
      EXPECT_EQ(got.status, status);
      EXPECT_TRUE(channel.Faulted(0, status, cause));
      EXPECT_TRUE(std::equal(got.out.begin(), got.out.end(), job.in.begin()));
      EXPECT_EQ(got.telemetry.faulted, way == 4 ? 1U : 3U);
      EXPECT_FALSE(sl_integrity(&got.telemetry));
    }
  }
}

TEST(RouterDefaults, DropValuesAboveATenthOfTheTypesLargest) {
  EXPECT_EQ(sl_router_defaults(SL_F32).limit, FromBits(0x7F7FFFFF) * 0.1F);
  EXPECT_EQ(sl_router_defaults(SL_BF16).limit, FromBits(0x7F7F0000) * 0.1F);
  EXPECT_EQ(sl_router_defaults(SL_F16).limit, 65504 * 0.1F);
  EXPECT_EQ(sl_router_defaults(SL_F16).policy, SL_DROP_VALUE);
}

TEST(RouterTelemetry, OfNoValuesHasNoDropsAndOverflowAloneBreaksIntegrity) {
  sl_telemetry telemetry = {};
  EXPECT_EQ(sl_drop_rate(&telemetry), 0);
  EXPECT_TRUE(sl_integrity(&telemetry));
  telemetry.overflowed = 1;
  EXPECT_FALSE(sl_integrity(&telemetry));
}

}  // namespace
