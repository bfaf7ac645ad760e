// One-way sweeps with flows that none of the kit's collectives has, and the misuse of a sweep.
#include "tests/collectives/kernels/own_sweep.h"

#include "tests/support/call.h"

namespace {

constexpr int kRanks = 4;
constexpr sl_u32 kLanes = 4;
constexpr sl_u64 kCapacity = 40;  // three passes

// What each rank sends each other, in elements: counts[source][destination].
using Counts = std::vector<std::vector<sl_u64>>;

struct Pattern {
  Counts counts;
  Receive receive;
  sl_algorithm algorithm = SL_ONE_SHOT;
  bool tables = false;
};

float Value(int rank, size_t i) { return static_cast<float>(Hash(rank, i) % 1000); }

std::vector<std::vector<float>> Exchange(const TestChannel &channel, const Pattern &pattern) {
  KernelCall call(channel, OwnOneWayKernel());
  for (int rank = 0; rank < kRanks; rank++) {
    std::vector<int> to;
    std::vector<int> from;
    std::vector<sl_u64> received;
    for (int peer = 0; peer < kRanks; peer++) {
      received.push_back(pattern.counts[peer][rank]);
      if (pattern.counts[rank][peer] != 0) to.push_back(peer);
      if (received.back() != 0) from.push_back(peer);
    }
    std::vector<float> in(kRanks * kCapacity);
    for (size_t i = 0; i < in.size(); i++) in[i] = Value(rank, i);
    call.Prepare(rank, 1, kLanes);
    call.args(rank) = {channel[rank],
                       SetOf(to),
                       SetOf(from),
                       pattern.tables ? call.ArrayOf(pattern.counts[rank]) : nullptr,
                       pattern.tables ? call.ArrayOf(received) : nullptr,
                       kCapacity,
                       pattern.algorithm,
                       pattern.receive,
                       call.ArrayOf(in),
                       call.BlankArray<float>(in.size())};
  }
  call.RunAll();
  std::vector<std::vector<float>> out(kRanks);
  for (int rank = 0; rank < kRanks; rank++) out[rank] = call.Read(rank, &OwnOneWay::out);
  return out;
}

// Twice, since a pack left in a slot shows only in a later call.
void ExpectDelivered(const TestChannel &channel, const Pattern &pattern) {
  for (int call = 0; call < 2; call++) {
    std::vector<std::vector<float>> got = Exchange(channel, pattern);
    channel.ExpectNoFault();
    for (int rank = 0; rank < kRanks; rank++) {
      bool chunks = pattern.receive == Receive::kChunks;
      std::vector<float> want(kRanks * kCapacity, Untouched<float>());
      if (!chunks) std::fill_n(want.begin(), kCapacity, 0.0F);
      sl_u64 total = 0;
      for (int source = 0; source < kRanks; source++) {
        total += pattern.counts[source][rank];
        for (size_t i = 0; i < pattern.counts[source][rank]; i++) {
          if (chunks) want[(source * kCapacity) + i] = Value(source, (rank * kCapacity) + i);
          if (!chunks) want[i] += Value(source, i);
        }
      }
      if (total != 0 || pattern.receive != Receive::kSum) {
        EXPECT_EQ(got[rank], want) << "rank " << rank;
      }
    }
  }
}

constexpr sl_u64 kAll = kCapacity;
const Counts kNeighbours = {
    {0, kAll, 0, 0}, {kAll, 0, kAll, 0}, {0, kAll, 0, kAll}, {0, 0, kAll, 0}};
const Counts kRagged = {{0, 40, 5, 0}, {8, 0, 23, 0}, {0, 0, 0, 0}, {34, 16, 0, 1}};
const Counts kTwoPairs = {{0, kAll, 0, 0}, {0, 0, 0, 0}, {0, 0, 0, kAll}, {0, 0, 0, 0}};
const Counts kRaggedPairs = {{0, 20, 4, 0}, {0, 0, 0, 36}, {0, 0, 0, 0}, {0, 0, 0, 0}};
const Counts kAllToTwo(kRanks, {kAll, 0, kAll, 0});

using OwnOneWays = LinkAndWireTest;

TEST_P(OwnOneWays, DeliverAnyPatternOfFlows) {
  TestChannel channel = Exactly(kRanks, kLanes);
  ExpectDelivered(channel, {kNeighbours, Receive::kSum});
  ExpectDelivered(channel, {kRaggedPairs, Receive::kOne, SL_ONE_SHOT, true});
  ExpectDelivered(channel, {kTwoPairs, Receive::kOne});
  ExpectDelivered(channel, {kNeighbours, Receive::kChunks});
  ExpectDelivered(channel, {kRagged, Receive::kChunks, SL_ONE_SHOT, true});
  ExpectDelivered(channel, {kAllToTwo, Receive::kSum, SL_TWO_SHOT});
}

TEST_P(OwnOneWays, NameAPatternThatTheirCallsCannotServe) {
  struct Case {
    Pattern pattern;
    sl_status status;
    const char *cause;
  };
  Counts over = kRagged;
  over[1][2] = kCapacity + 1;
  for (const Case &c : std::vector<Case>{
           {{kNeighbours, Receive::kOne}, SL_INVALID, "at most one source"},
           {{kNeighbours, Receive::kSum, SL_TWO_SHOT}, SL_INVALID, "two-shot goes from"},
           {{kTwoPairs, Receive::kSum, SL_TWO_SHOT}, SL_INVALID, "two-shot goes from"},
           {{kAllToTwo, Receive::kSum, SL_TWO_SHOT, true}, SL_INVALID, "counts do not go with"},
           {{kRagged, Receive::kSum, SL_ONE_SHOT, true}, SL_INVALID, "counts do not go with"},
           {{over, Receive::kChunks, SL_ONE_SHOT, true}, SL_INVALID, "above the capacity"},
           {{kTwoPairs, Receive::kOne, SL_ATOMIC}, SL_UNSUPPORTED, "only SL_ONE_SHOT and"},
           {{kTwoPairs, Receive::kTwice}, SL_BAD_ORDER, "then one sl_one_way receive"}}) {
    SCOPED_TRACE(c.cause);
    TestChannel channel = Exactly(kRanks, kLanes, kHastyMs);
    EXPECT_EQ(Exchange(channel, c.pattern)[1], std::vector(kRanks * kCapacity, Untouched<float>()));
    EXPECT_TRUE(channel.Faulted(1, c.status, c.cause));
  }
}

INSTANTIATE_TEST_SUITE_P(, OwnOneWays, LinkAndWireTest::Params(), ByName());

void ExpectFault(Misuse misuse, sl_status status, const std::string &cause) {
  TestChannel channel(Cluster(Link::kLoopback, 1), SL_SENTINEL, 1);
  DeviceArray<sl_pack> data(2);
  channel.cluster().Launch(0, MisusedSweepKernel(), {1, 1}, {channel[0], misuse, data.get()});
  channel.cluster().Wait();
  EXPECT_TRUE(channel.Faulted(0, status, cause));
}

TEST(MisusedSweeps, NameTheirOwnCause) {
  ExpectFault(Misuse::kInSwitchSend, SL_UNSUPPORTED, "round 0: a sweep's send takes only");
  ExpectFault(Misuse::kPauseWithFewLanes, SL_UNSUPPORTED, "needs a lane for each pack");
  ExpectFault(Misuse::kFail, SL_INVALID, "rank 0: the kernel passed this status to sl_fail");
  ExpectFault(Misuse::kFailAsMoe, SL_BAD_INDEX, "rank 0: the kernel passed this status to sl_fail");
  ExpectFault(Misuse::kNoOneWayReceive, SL_BAD_ORDER, "then one sl_one_way receive");
  for (Misuse misuse : {Misuse::kOneWayIntegers, Misuse::kScatterIntegers, Misuse::kGatherIntegers})
    ExpectFault(misuse, SL_UNSUPPORTED, "transfer of i32 over SL_SENTINEL is refused");
  ExpectFault(Misuse::kRequireOk, SL_INVALID, "lane 0 of 1, round 0: the kernel passed");
}

}  // namespace
