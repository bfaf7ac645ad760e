// Reductions give the stated results, with the same bits however they are run.
#include <cmath>

#include "samples/cli/lib/convert.h"
#include "tests/collectives/kernels/collective_call.h"

namespace {

constexpr std::array<sl_algorithm, 2> kShots = {SL_ONE_SHOT, SL_TWO_SHOT};

Bytes RunOnce(const TestChannel &channel, const CollectiveJob &job) {
  CollectiveCall call(channel, job);
  call.RunAll();
  EXPECT_TRUE(call.Right());
  return call.Output(0);
}

// The result over one value from each rank.
double Reduced(const TestChannel &channel, CollectiveJob job, sl_op op,
               const std::vector<double> &values) {
  job.op = op;
  job.value = [values](int rank, size_t) { return values[rank]; };
  return element_get_double(RunOnce(channel, job).data(), job.count - 1, job.type);
}

using Results = testing::TestWithParam<Link>;

TEST_P(Results, DoNotDependOnAlgorithmWireLinkGridOrBatch) {
  constexpr size_t kRow = 21, kRows = 5, kAlone = 3;
  int ranks = UpTo(5, GetParam());
  CollectiveJob batch(Kind::kAllReduce, SL_BF16, kRow * kRows);
  batch.value = [](int rank, size_t i) {
    return Ordinary(Hash(rank, i)) * (i % 3 == 0 && rank % 2 == 0 ? 1e5 : 1);
  };
  for (int rank = 0; rank < ranks; rank++) batch.weights.push_back(Ordinary(Hash(rank)));
  CollectiveJob row = batch;
  row.count = kRow;
  row.value = [&](int rank, size_t i) { return batch.value(rank, (kAlone * kRow) + i); };
  Bytes want = RunOnce(TestChannel(Cluster(Link::kLoopback, ranks), SL_SENTINEL, 32), batch);

  for (sl_wire wire : {SL_SENTINEL, SL_LL}) {
    TestChannel channel(Cluster(GetParam(), ranks), wire, 6);
    for (sl_algorithm algorithm : kShots) {
      for (Shape shape : {Shape{1, 1}, Shape{3, 2}, Shape{1, 33}}) {
        batch.algorithm = row.algorithm = algorithm;
        batch.shapes = row.shapes = {shape};
        EXPECT_EQ(RunOnce(channel, batch), want);
        EXPECT_EQ(RunOnce(channel, row),
                  Bytes(&want[2 * kAlone * kRow], &want[2 * (kAlone + 1) * kRow]));
      }
    }
  }
}

TEST_P(Results, OfFloatsFollowRankOrderAndKeepNaN) {
  TestChannel channel(Cluster(GetParam(), 4), SL_SENTINEL, 4);
  for (sl_algorithm algorithm : kShots) {
    CollectiveJob job(Kind::kAllReduce, SL_F32, 15, algorithm);
    EXPECT_EQ(Reduced(channel, job, SL_SUM, {1e8, 1, -1e8, 1}), 1);
    EXPECT_EQ(Reduced(channel, job, SL_PROD, {2, -3, 0.5, 5}), -15);
    EXPECT_EQ(Reduced(channel, job, SL_MIN, {2, -3, kInf, 5}), -3);
    EXPECT_EQ(Reduced(channel, job, SL_MAX, {-2, -3, -kInf, -5}), -2);
    EXPECT_EQ(Reduced(channel, job, SL_AVG, {1, 2, 3, 5}), 2.75);
    EXPECT_TRUE(std::signbit(Reduced(channel, job, SL_MIN, {0, -0.0, 0, 0})));
    EXPECT_FALSE(std::signbit(Reduced(channel, job, SL_MAX, {-0.0, 0, -0.0, -0.0})));
    for (sl_op op : {SL_SUM, SL_PROD, SL_MIN, SL_MAX, SL_AVG}) {
      EXPECT_TRUE(std::isnan(Reduced(channel, job, op, {1, kNaN, 3, 4}))) << op;
    }
  }
}

TEST_P(Results, LeaveOutWhatTheFilterDoes) {
  TestChannel channel(Cluster(GetParam(), 4), SL_SENTINEL, 4);
  for (sl_algorithm algorithm : kShots) {
    CollectiveJob job(Kind::kAllReduce, SL_F32, 15, algorithm);
    job.filter = {SetOf({0, 1, 3}), nullptr, true, 100};
    job.weights = {3, kInf, kNaN, -1};
    const std::vector<double> values = {2, kNaN, 7, 10};
    EXPECT_EQ(Reduced(channel, job, SL_SUM, values), -4);
    EXPECT_EQ(Reduced(channel, job, SL_PROD, values), -60);
    EXPECT_EQ(Reduced(channel, job, SL_MIN, values), -10);
    EXPECT_EQ(Reduced(channel, job, SL_MAX, values), 6);
    EXPECT_EQ(Reduced(channel, job, SL_AVG, values), -2);

    job.filter.sources = {};
    const std::array<double, 5> nothing = {0, 1, HUGE_VAL, -HUGE_VAL, 0};
    for (int op = SL_SUM; op <= SL_AVG; op++)
      EXPECT_EQ(Reduced(channel, job, static_cast<sl_op>(op), values), nothing[op]);
  }
}

TEST_P(Results, OfIntegersWrapAndRoundTowardsZero) {
  TestChannel channel(Cluster(GetParam(), 3), SL_LL, 4);
  for (sl_algorithm algorithm : kShots) {
    CollectiveJob job(Kind::kAllReduce, SL_I64, 7, algorithm);
    EXPECT_EQ(Reduced(channel, job, SL_SUM, {0x1p62, 0x1p62, 0}), -0x1p63);
    EXPECT_EQ(Reduced(channel, job, SL_SUM, {-1, -1, 1}), -1);
    EXPECT_EQ(Reduced(channel, job, SL_PROD, {0x1p32, 0x1p32 + 3, -1}), -3 * 0x1p32);
    EXPECT_EQ(Reduced(channel, job, SL_MIN, {4, -1, 2}), -1);
    EXPECT_EQ(Reduced(channel, job, SL_MAX, {-4, -1, -2}), -1);
    EXPECT_EQ(Reduced(channel, job, SL_AVG, {-4, -1, -3}), -2);
  }
}

// A round of two hops writes only some slots, so the others could keep a tag for 2^32 rounds.
TEST_P(Results, OfAnOldRoundAreNotAcceptedAfterTwoShotHasWrappedTheEpoch) {
  ExpectNoOldRoundIsAccepted(GetParam(), {Kind::kAllReduce, SL_F32, 16, SL_TWO_SHOT});
}

INSTANTIATE_TEST_SUITE_P(, Results, testing::ValuesIn(kLinks), ByName());

}  // namespace
