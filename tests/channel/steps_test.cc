// A kernel of raw rounds: sl_agree, pausing two hops, and faults of a round that is never ended.
#include "tests/channel/kernels/steps.h"

#include "tests/support/call.h"

namespace {

constexpr sl_u32 kLanes = 3;
constexpr unsigned kWhole = kBegin | kSend | kSum | kEnd;

class StepsCall : public KernelCall<Steps> {
 public:
  StepsCall(const TestChannel &channel, unsigned steps, int root = -1, sl_u32 lanes = kLanes)
      : KernelCall(channel, StepsKernel()) {
    for (int rank : everyone()) {
      Prepare(rank, rank % 2 == 0 ? 1 : lanes, rank % 2 == 0 ? lanes : 1);
      args(rank) = {channel[rank], steps, root, 100, 5, ArrayOf(std::vector<float>(lanes))};
    }
  }

  void ExpectSums(int sum) const {
    for (int rank : everyone())
      EXPECT_EQ(Read(rank, &Steps::sums), std::vector(kLanes, static_cast<float>(sum)));
  }
};

class RawRounds : public testing::TestWithParam<std::tuple<Link, int>> {
 protected:
  static int ranks() { return std::get<int>(GetParam()); }
  static TestChannel Open(sl_u32 timeout_ms = kPatientMs) {
    return {Cluster(std::get<Link>(GetParam()), ranks()), SL_SENTINEL, kLanes, timeout_ms};
  }
};

TEST_P(RawRounds, OfOneOrTwoHopsGoOnInALaterKernel) {
  TestChannel channel = Open();
  for (unsigned agree : {0U, kAgree}) {
    for (int root : {-1, 0, ranks() - 1, -1, 1}) {
      StepsCall first(channel, kBegin | agree | kSend | kPause, root), second(channel, kSum | kEnd);
      first.LaunchAll();
      second.RunAll();
      second.ExpectSums(ranks() * (ranks() + 1) / 2);
    }
  }
  channel.ExpectNoFault();
}

TEST_P(RawRounds, TakeOneSourcesPackOrZerosForNoRank) {
  TestChannel channel = Open();
  for (int source : {0, ranks() - 1, -1, ranks()}) {
    StepsCall call(channel, kBegin | kSend | kTake | kEnd);
    for (int rank : call.everyone()) call.args(rank).count = static_cast<sl_u32>(source);
    call.RunAll();
    call.ExpectSums(source < ranks() ? source + 1 : 0);
  }
  channel.ExpectNoFault();
}

TEST_P(RawRounds, ThatAgreeNameACountThatDiffers) {
  for (int root : {-1, 1}) {
    for (unsigned pause : {0U, kPause}) {
      TestChannel channel = Open();
      StepsCall first(channel, kBegin | kAgree | kSend | (pause == 0 ? kSum | kEnd : pause), root);
      StepsCall second(channel, kSum | kEnd);
      first.args(ranks() - 1).count = 6;
      first.LaunchAll();
      second.RunAll();
      first.ExpectSums(0);
      second.ExpectSums(0);
      for (int rank = 0; rank + 1 < ranks(); rank++) {
        EXPECT_TRUE(channel.Faulted(
            rank, SL_MISMATCH, "count is 6 on rank " + std::to_string(ranks() - 1) + " and 5"));
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, RawRounds,
                         testing::Combine(testing::ValuesIn(kLinks), testing::Values(2, 9)),
                         ByName());

// Only rank 0 of two runs, and it never reaches sl_end.
void ExpectRecorded(unsigned steps, sl_status status, const char *words,
                    const std::function<void(Steps &)> &change = {}, sl_u32 lanes = kLanes) {
  TestChannel channel(Cluster(Link::kLoopback, 2), SL_SENTINEL, kLanes, kHastyMs);
  StepsCall call(channel, steps, -1, lanes);
  if (change) change(call.args(0));
  call.RunOn({0});
  EXPECT_TRUE(channel.Faulted(0, status, words));
}

TEST(AFault, IsRecordedThoughItsRoundIsNeverEnded) {
  constexpr unsigned kOpen = kWhole & ~kEnd;
  ExpectRecorded(kBegin, SL_BAD_LANE, "past the channel's end", {}, kLanes + 1);
  ExpectRecorded(kBegin | kRefuse, SL_BAD_INDEX, "passed this status");
  ExpectRecorded(kBegin | kSend, SL_BAD_PEER, "does not have", [](Steps &s) { s.root = 2; });
  ExpectRecorded(kBegin | kSend | kAgreeLate, SL_BAD_ORDER, "sl_agree comes once");
  ExpectRecorded(0, SL_BAD_ORDER, "had no send half");
  for (int root : {-1, 0, 1}) {
    ExpectRecorded(kOpen, SL_TIMEOUT, "nothing came from rank 1", [=](Steps &s) { s.root = root; });
    ExpectRecorded(kOpen, SL_INVALID, "the limit is NaN or negative", [=](Steps &s) {
      s.root = root;
      s.limit = -1;
    });
  }
}

}  // namespace
