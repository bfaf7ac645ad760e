// The atomic and the in-switch sum meet their error bounds, and are exact where no step rounds.
#include "samples/cli/lib/convert.h"
#include "tests/collectives/kernels/collective_call.h"

namespace {

CollectiveJob Sum(sl_algorithm algorithm, sl_type type, size_t count) {
  CollectiveJob job(type == SL_F16 ? Kind::kReduce : Kind::kAllReduce, type, count, algorithm);
  job.salt = count;
  job.in_place = Hash(count, type) % 2 == 0;
  job.skew = Hash(type, count) % 3 == 0 ? 1 : 0;
  job.shapes = {{2, 16}, {1, 40}};
  return job;
}

CollectiveJob Filtered(CollectiveJob job, int ranks) {
  job.filter = {sl_ranks_without(sl_ranks_first(ranks), 1), nullptr, true, 6};
  for (int rank = 0; rank < ranks; rank++)
    job.weights.push_back(rank == 1 ? kNaN : Ordinary(Hash(rank)));
  return job;
}

// Zeros and ones, whose sums every type holds, so that a lost or repeated term cannot hide in the
// bound.
void ExpectExact(const TestChannel &channel, CollectiveJob job, const std::vector<int> &live) {
  job.value = [](int rank, size_t i) { return Hash(rank, i) % 3 != 0 ? 1 : 0; };
  job.root = live[0];
  CollectiveCall call(channel, job);
  call.RunOn(live);
  ASSERT_TRUE(call.Right(live));
  Bytes out = call.Output(live[0]);
  for (size_t i = 0; i < job.count; i++) {
    double sum = 0;
    for (int rank : live) sum += job.value(rank, i);
    ASSERT_EQ(element_get(out.data(), i, job.type), sum)
        << "element " << i << "; " << Describe(job);
  }
}

using Atomic = testing::TestWithParam<std::tuple<Link, int>>;

TEST_P(Atomic, MeetsItsBoundInEachType) {
  const auto &[link, ranks] = GetParam();
  TestChannel channel(Cluster(link, ranks), SL_COUNTED, ranks > 9 ? 16 : 24);
  for (sl_type type : kTypes) {
    size_t line = 128 / sl_type_bytes(type);
    ExpectRight(channel, {Sum(SL_ATOMIC, type, line + 3),
                          Filtered(Sum(SL_ATOMIC, type, (3 * line) - 1), ranks)});
    ExpectExact(channel, Sum(SL_ATOMIC, type, 2 * line), FirstRanks(ranks));
  }
}

INSTANTIATE_TEST_SUITE_P(, Atomic,
                         testing::Combine(testing::ValuesIn(kLinks),
                                          testing::Values(1, 2, 3, 4, 5, 6, 7, 8, 9, 32, 72)),
                         ByName());

using Lines = testing::TestWithParam<Link>;

TEST_P(Lines, CarryEveryDisplacedWordOnEitherSideOfALineAndOfAGroup) {
  TestChannel channel(Cluster(GetParam(), UpTo(2, GetParam())), SL_COUNTED, 72);
  for (sl_type type : {SL_F32, SL_BF16}) {
    size_t line = 128 / sl_type_bytes(type);
    for (size_t count : {size_t{0}, size_t{1}, line - 2, line - 1, line, line + 1, (31 * line) - 1,
                         31 * line, (31 * line) + 1, (63 * line) - 1}) {
      ExpectExact(channel, Sum(SL_ATOMIC, type, count), FirstRanks(channel.ranks()));
    }
  }
}

TEST_P(Lines, CountOnlyTheLiveRanksAndAreClearedByAReset) {
  TestChannel channel(Cluster(GetParam(), 4), SL_COUNTED, 32, kHastyMs);
  const std::vector<int> live = {0, 2, 3};
  CollectiveCall call(channel, Sum(SL_ATOMIC, SL_F32, 300));
  call.RunOn(live);
  for (int rank : live) {
    EXPECT_EQ(call.Status(rank), SL_TIMEOUT);
    EXPECT_TRUE(Contains(channel.Fault(rank).missing, 1));
    EXPECT_TRUE(call.Untouched(rank));
  }
  for (const std::vector<int> &ranks : {live, FirstRanks(4)}) {
    ResetTo(channel, ranks);
    ExpectExact(channel, Sum(SL_ATOMIC, SL_F32, 300), ranks);
  }
}

INSTANTIATE_TEST_SUITE_P(, Lines, testing::ValuesIn(kLinks), ByName());

using InSwitch = LinkAndWireTest;

TEST_P(InSwitch, MeetsItsBoundInEachType) {
  TestChannel channel(Cluster(link(), UpTo(5, link())), Staged(2, wire()));
  for (sl_type type : kTypes) {
    ExpectRight(channel, {Sum(SL_IN_SWITCH, type, 1),
                          Filtered(Sum(SL_IN_SWITCH, type, 301), channel.ranks())});
  }
}

TEST_P(InSwitch, TakesAMessageLargerThanItsStagingMemory) {
  constexpr size_t kTile = 4096;
  TestChannel channel(Cluster(link(), UpTo(2, link())), Staged(2, wire(), 2));
  for (size_t count : {kTile, (3 * kTile) + 1})
    ExpectExact(channel, Sum(SL_IN_SWITCH, SL_F32, count), FirstRanks(channel.ranks()));
}

INSTANTIATE_TEST_SUITE_P(, InSwitch, LinkAndWireTest::Params(), ByName());

}  // namespace
