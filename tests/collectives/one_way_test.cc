// The calls in which not every rank has data for every other: what their headers catch and allow.
#include "tests/collectives/kernels/collective_call.h"
#include "tests/collectives/kernels/steps.h"

namespace {

using OneWay = LinkAndWireTest;

// Every rank names the pair, also one that has no part in it.
void ExpectMismatch(const TestChannel &channel, const CollectiveCall &call,
                    const std::string &words) {
  call.RunAll();
  for (int rank : call.everyone()) {
    EXPECT_EQ(call.Status(rank), SL_MISMATCH);
    EXPECT_TRUE(channel.Faulted(rank, SL_MISMATCH, words));
  }
}

TEST_P(OneWay, AReceiveFromARankThatSendsElsewhereIsAMismatch) {
  TestChannel channel = Exactly(3, 4, kHastyMs);
  CollectiveJob job(Kind::kSendReceive, SL_BF16, 20);
  job.to = {1, -1, -1};
  CollectiveCall call(channel, job);
  call.args(2).from = 0;
  ExpectMismatch(channel, call, "from is 0 on rank 2, and to is 1 on rank 0");
  EXPECT_EQ(channel.Missing(0), std::vector{2});
  EXPECT_EQ(channel.Missing(1), (std::vector{0, 2}));
  EXPECT_TRUE(call.Untouched(2));
}

TEST_P(OneWay, CountsThatDifferByOneElementAreAMismatch) {
  TestChannel channel = Exactly(3, 4, kHastyMs);
  CollectiveCall call(channel, {Kind::kAllToAllV, SL_F32, 15});
  sl_u64 sent = channel.Read(1, call.args(1).tables + 2, 1)[0];
  std::string expected = std::to_string(sent);
  sent = sent == 0 ? 1 : sent - 1;
  Upload(const_cast<sl_u64 *>(call.args(1).tables) + 2, &sent, sizeof sent);
  ExpectMismatch(channel, call,
                 "the count that rank 1 sends rank 2 is " + std::to_string(sent) +
                     ", and it expects " + expected);
}

TEST_P(OneWay, TwoRootsOfABroadcastAreAMismatch) {
  TestChannel channel = Exactly(3, 4, kHastyMs);
  CollectiveCall call(channel, {Kind::kBroadcast, SL_F32, 9});
  call.args(2).root = 2;
  ExpectMismatch(channel, call, "root is ");
}

// A ring that is cut, a ring in which nobody listens, and a pair of which one listens.
TEST_P(OneWay, WhatIsNotAskedForIsDiscardedAndReachesNoLaterCall) {
  for (int ranks : {3, 9}) {
    std::vector<CollectiveJob> jobs;
    for (size_t packs : {3, 7, 8, 13}) {
      for (int kind = 0; kind < 3; kind++) {
        CollectiveJob job(Kind::kSendReceive, SL_BF16, 8 * packs);
        job.ignoring = kind == 1 ? FirstRanks(ranks) : std::vector{0};
        job.shapes = {{1, 4}, {1, 1}};
        job.salt = jobs.size();
        if (kind == 2) job.to.assign(ranks, -1);
        if (kind == 2) std::tie(job.to.front(), job.to.back()) = std::pair(ranks - 1, 0);
        jobs.push_back(job);
      }
      jobs.emplace_back(Kind::kAllGather, SL_F16, 8 * packs);
    }
    ExpectRight(TestChannel(Cluster(link(), ranks), wire(), 4), jobs);
  }
}

INSTANTIATE_TEST_SUITE_P(, OneWay, LinkAndWireTest::Params(), ByName());

// The offsets are the counts' prefix sums, so one wild count puts the next chunk far outside.
TEST(AllToAllV, RefusesACountAboveItsCapacityBeforeItReadsAChunk) {
  TestChannel channel(Cluster(Link::kLoopback, 2), SL_SENTINEL, 4);
  CollectiveCall call(channel, {Kind::kAllToAllV, SL_F32, 4});
  DeviceArray<sl_u64> tables(std::vector<sl_u64>{1 << 28, 4, 0, 1 << 28, 4, 4, 0, 4});
  call.args(0).tables = tables.get();
  call.RunOn({0});
  EXPECT_EQ(call.Status(0), SL_INVALID);
}

TEST(AllToAllV, TakesTablesThatTheKernelBuildsInSharedMemory) {
  TestChannel channel(Cluster(Link::kLoopback, 1), SL_SENTINEL, 4);
  DeviceArray data(std::vector<float>{1, 2, 3, 4, 5, 6, 7});
  channel.cluster().Launch(0, SharedTablesKernel(), {1, 1}, {channel[0], data.get()});
  channel.cluster().Wait();
  EXPECT_EQ(data.Read(), (std::vector<float>{1, 2, 3, 4, 2, 3, 7}));
}

TEST(AWrongConstantNumberOfRanks, IsAFaultOnARankAboveItToo) {
  TestChannel channel(Cluster(Link::kLoopback, 24), SL_SENTINEL, 1);
  channel.cluster().Launch(16, SixteenRanksKernel(), {1, 1}, {channel[16], nullptr});
  channel.cluster().Wait();
  EXPECT_EQ(channel.Fault(16).status, SL_BAD_WIRE);
}

using OneWayOverLl = testing::TestWithParam<Link>;

// One-way rounds write only some slots, so the others could keep a flag for 2^32 rounds.
TEST_P(OneWayOverLl, AnOldRoundIsNotAcceptedAfterTheEpochHasWrapped) {
  for (CollectiveJob one_way : {CollectiveJob(Kind::kSendReceive, SL_BF16, 32),
                                CollectiveJob(Kind::kBroadcast, SL_F32, 16, SL_TWO_SHOT),
                                CollectiveJob(Kind::kReduce, SL_F16, 32)}) {
    one_way.to = {1, -1, -1};
    ExpectNoOldRoundIsAccepted(GetParam(), one_way);
  }
}

INSTANTIATE_TEST_SUITE_P(, OneWayOverLl, testing::ValuesIn(kLinks), ByName());

}  // namespace
