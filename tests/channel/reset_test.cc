// sl_reset drops ranks, takes them back and clears faults, and sl_live shows who is in.
#include "tests/channel/kernels/exchange_call.h"
#include "tests/channel/kernels/poll_call.h"

namespace {

constexpr sl_u32 kLanes = 3;

// Sums over these ranks, for enough rounds to reuse both stages.
void ExpectSums(const TestChannel &channel, const std::vector<int> &live) {
  ReduceCall call(channel, Reduction((3 * kLanes) + 1));
  call.RunOn(live);
  EXPECT_TRUE(call.Right(live));
  for (int rank : live) EXPECT_EQ(channel.Fault(rank).status, SL_OK);
}

void ExpectLive(const TestChannel &channel, const std::vector<int> &live) {
  PollCall call(channel);
  call.RunOn(live);
  for (int rank : live) {
    EXPECT_EQ(Members(call.Result(rank).live), live);
    EXPECT_EQ(call.Received(rank), live);
  }
}

// Lets the others time out on the silent rank.
void Lose(const TestChannel &channel, int silent) {
  ReduceCall call(channel, Reduction(kLanes));
  call.RunOn(AllBut(channel, {silent}));
  for (int rank : AllBut(channel, {silent})) EXPECT_EQ(channel.Fault(rank).status, SL_TIMEOUT);
}

std::vector<char> Slots(const TestChannel &channel, int rank) {
  sl_config config = Config(kLanes, channel.wire());
  size_t bytes = 0;
  Must(sl_channel_bytes(&config, channel.ranks(), &bytes));
  return channel.Read(rank, channel[rank].impl.peers.inbox, bytes);
}

using Reset = LinkAndWireTest;

TEST_P(Reset, SurvivorsGoOnWithoutALostRankAndTakeItBack) {
  for (int lost : {0, 1, 2}) {
    TestChannel channel = Exactly(3, kLanes, kHastyMs);
    ExpectSums(channel, {0, 1, 2});
    Lose(channel, lost);
    ResetTo(channel, AllBut(channel, {lost}));
    ExpectSums(channel, AllBut(channel, {lost}));
    ResetTo(channel, {0, 1, 2});
    ExpectSums(channel, {0, 1, 2});
  }
}

// A first round's packs carry the very tag and stage that the round after a reset looks for.
TEST_P(Reset, PacksFromBeforeItAreNeverAccepted) {
  TestChannel channel = Exactly(2, kLanes, kHastyMs);
  Lose(channel, 1);
  ResetTo(channel, {0, 1});
  PollCall alone(channel);
  alone.RunOn({1});
  EXPECT_EQ(alone.Received(1), std::vector{1});
}

TEST_P(Reset, NothingIsSentToADroppedRank) {
  TestChannel channel = Exactly(3, kLanes);
  ResetTo(channel, {0, 2});
  std::vector<char> before = Slots(channel, 1);
  Traffic to_all;
  to_all.rounds = 3;
  to_all.sends = [](int, int) { return true; };
  ExchangeCall sends(channel, to_all);
  sends.RunOn({0, 2});
  EXPECT_TRUE(sends.Right({0, 2}));
  ExpectSums(channel, {0, 2});
  EXPECT_TRUE(Slots(channel, 1) == before);
}

TEST_P(Reset, OneRankMayGoOnAlone) {
  TestChannel channel = Exactly(2, kLanes);
  ResetTo(channel, {1});
  ExpectSums(channel, {1});
}

TEST_P(Reset, CapturedGraphsStayValid) {
  TestChannel channel = Exactly(3, kLanes);
  CallGraph graph(ReduceCalls(channel, {2 * kLanes}));
  for (const std::vector<int> &live : {std::vector{0, 1, 2}, {1, 2}, {0, 2}, {0, 1, 2}}) {
    std::vector<ReduceCall> calls = ReduceCalls(channel, {2 * kLanes});
    ResetTo(channel, live);
    graph.Replay(calls, live);
    ExpectAllRight(channel, calls, live);
  }
}

TEST_P(Reset, ClearsAnAbortAndItsRecord) {
  TestChannel channel = Exactly(2, kLanes, kHastyMs);
  ReduceCall aborted(channel, Reduction(kLanes));
  sl_abort(channel.owner(0));
  aborted.RunOn({0});
  ASSERT_EQ(channel.Fault(0).status, SL_ABORTED);

  ResetTo(channel, {0, 1});
  channel.ExpectNoFault();
  ExpectSums(channel, {0, 1});
  Lose(channel, 1);  // a wait now lasts until its deadline
}

TEST_P(Reset, ALaterFaultNamesOnlyItsOwnRank) {
  TestChannel channel = Exactly(3, kLanes, kHastyMs);
  Lose(channel, 1);
  ResetTo(channel, {0, 1, 2});
  Lose(channel, 2);
  EXPECT_EQ(channel.Missing(0), std::vector{2});
}

TEST_P(Reset, RefusesBadArgumentsAndChangesNothing) {
  TestChannel channel = Exactly(2, kLanes);
  ExpectSums(channel, {0, 1});
  auto expect_refused = [](const sl_owner *owner, const std::vector<int> &live, const char *cause) {
    EXPECT_TRUE(FailsWith(sl_reset(owner, SetOf(live)), SL_INVALID, cause));
  };
  sl_owner empty = {};
  expect_refused(nullptr, {0}, "no channel");
  expect_refused(&empty, {0}, "no channel");
  expect_refused(channel.owner(0), {0, 2}, "beyond the channel's 2");
  expect_refused(channel.owner(0), {0, SL_MAX_RANKS - 1}, "beyond the channel's 2");
  expect_refused(channel.owner(0), {1}, "rank 0 is not in live");
  expect_refused(channel.owner(1), {}, "rank 1 is not in live");
  ExpectSums(channel, {0, 1});
}

TEST_P(Reset, KeepsTheCurrentDevice) {
  TestChannel channel = Exactly(2, kLanes);
  channel.cluster().Use(0);
  ResetTo(channel, {0, 1});
  int device = -1;
  Must(cudaGetDevice(&device));
  EXPECT_EQ(device, channel.cluster().get()->device[0]);
}

TEST_P(Reset, LiveIsEmptyOnAFaultedChannel) {
  TestChannel channel = Exactly(2, kLanes, kHastyMs);
  Lose(channel, 1);
  PollCall call(channel);
  call.RunOn({0});
  EXPECT_EQ(Members(call.Result(0).live), std::vector<int>{});
  EXPECT_EQ(call.Result(0).status, SL_TIMEOUT);
}

INSTANTIATE_TEST_SUITE_P(, Reset, LinkAndWireTest::Params(), ByName());

using ResetByRanks = RankCountTest;

TEST_P(ResetByRanks, LiveFollowsRanksThatAreDroppedAndTakenBack) {
  TestChannel channel = Open(kLanes);
  std::vector<int> everyone = FirstRanks(channel.ranks());
  std::vector<int> fewer = AllBut(channel, {1, channel.ranks() - 1});
  ExpectLive(channel, everyone);
  ResetTo(channel, fewer);
  ExpectLive(channel, fewer);
  ResetTo(channel, everyone);
  ExpectLive(channel, everyone);
}

INSTANTIATE_TEST_SUITE_P(, ResetByRanks, RankCountTest::Params({4, 9, 66}), ByName());

}  // namespace
