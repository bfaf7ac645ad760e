// Waits are bounded, and misuse is a fault that the host can read.
#include "tests/channel/kernels/exchange_call.h"

namespace {

class ScriptCall : public KernelCall<Script> {
 public:
  ScriptCall(const TestChannel &channel, sl_u32 lane, sl_wire wire, const std::vector<Step> &steps)
      : KernelCall(channel, ScriptKernel()) {
    for (int rank : everyone()) {
      Prepare(rank, 1, 1);
      args(rank) = {channel[rank],
                    lane,
                    wire,
                    ArrayOf(steps),
                    static_cast<int>(steps.size()),
                    ArrayOf(std::vector{SL_INVALID})};
    }
  }

  sl_status Status(int rank) const { return Read(rank, &Script::status)[0]; }
};

constexpr Step kBroadcast = {Verb::kBroadcast, 0};
constexpr Step Send(int peer) { return {Verb::kSend, peer}; }
constexpr Step Receive(int first) { return {Verb::kReceive, first}; }

void ExpectFault(const TestChannel &channel, int rank, sl_status status,
                 const std::vector<int> &missing, const std::string &words) {
  EXPECT_TRUE(channel.Faulted(rank, status, words));
  EXPECT_EQ(channel.Missing(rank), missing) << "on rank " << rank;
}

class Faults : public LinkAndWireTest {
 protected:
  static constexpr sl_u32 kLanes = 3;

  static sl_wire OtherWire() { return wire() == SL_LL ? SL_SENTINEL : SL_LL; }

  // Every rank of a new channel runs the script and gets the fault, which then sticks.
  static void ExpectMisuse(sl_u32 lane, sl_wire kernel_wire, const std::vector<Step> &steps,
                           sl_status status, const std::string &words) {
    TestChannel channel = AtMost(2, kLanes);
    ExchangeCall later(channel, {});
    ScriptCall call(channel, lane, kernel_wire, steps);
    call.LaunchAll();
    later.RunAll();
    for (int rank = 0; rank < channel.ranks(); rank++) {
      EXPECT_EQ(call.Status(rank), status);
      ExpectFault(channel, rank, status, {}, words);
      EXPECT_EQ(channel.Fault(rank).lane, lane);
      EXPECT_TRUE(later.Delivered(rank, {}, status));
    }
  }

  static void ExpectBadOrder(const std::vector<Step> &steps) {
    ExpectMisuse(1, wire(), steps, SL_BAD_ORDER, "twice");
  }
};

TEST_P(Faults, ARankThatNeverLaunchesIsMaskedAndNamed) {
  TestChannel channel = Exactly(3, kLanes, kHastyMs);
  ExchangeCall call(channel, {});
  call.RunOn({0, 2});
  for (int rank : {0, 2}) {
    EXPECT_TRUE(call.Delivered(rank, {0, 2}, SL_TIMEOUT));
    ExpectFault(channel, rank, SL_TIMEOUT, {1}, "deadline; nothing came from rank 1");
  }
  EXPECT_EQ(channel.Fault(1).status, SL_OK);
}

TEST_P(Faults, TheRecordHoldsTheLaneAndItsCompletedRounds) {
  TestChannel channel = Exactly(2, kLanes, kHastyMs);
  Traffic traffic;
  traffic.lanes = kLanes;
  traffic.rounds = 5;
  ExpectDelivered(channel, {traffic});
  ScriptCall alone(channel, 2, wire(), {kBroadcast});
  alone.RunOn({1});
  EXPECT_EQ(alone.Status(1), SL_TIMEOUT);
  ExpectFault(channel, 1, SL_TIMEOUT, {0}, "rank 1, lane 2 of 3, round 5");
  EXPECT_EQ(channel.Fault(1).lane, 2U);
  EXPECT_EQ(channel.Fault(1).epoch, 5U);
}

TEST_P(Faults, AfterATimeoutARankNeitherSendsNorWaits) {
  TestChannel channel = Exactly(2, kLanes, kHastyMs);
  Traffic wider;
  wider.lanes = kLanes;
  ExchangeCall first(channel, {});
  ExchangeCall second(channel, wider);
  first.RunOn({0});

  // The late rank finds the first round's pack waiting, and then silence on every lane.
  first.Launch(1);
  second.RunAll();
  EXPECT_TRUE(first.Delivered(1, {0, 1}, SL_OK));
  EXPECT_TRUE(second.Delivered(0, {}, SL_TIMEOUT));
  EXPECT_TRUE(second.Delivered(1, {1}, SL_TIMEOUT));
  ExpectFault(channel, 0, SL_TIMEOUT, {1}, "round 0");
  ExpectFault(channel, 1, SL_TIMEOUT, {0}, "nothing came from rank 0");
}

TEST_P(Faults, NextCarriesATimeoutThroughTheLaunchsLaterRounds) {
  TestChannel channel = Exactly(2, kLanes, kHastyMs);
  Traffic many;
  many.rounds = 50;
  many.batches = [](int) { return 0; };
  ExchangeCall call(channel, many);
  ExchangeCall first(channel, {});
  ExchangeCall second(channel, {});
  call.RunOn({0});
  EXPECT_TRUE(call.Delivered(0, {}, SL_TIMEOUT));

  // Rank 0 sent its first round and no other, so rank 1 completes exactly one.
  first.Launch(1);
  second.RunOn({1});
  EXPECT_TRUE(second.Delivered(1, {1}, SL_TIMEOUT));
  EXPECT_EQ(channel.Fault(1).epoch, 1U);
}

TEST_P(Faults, AbortEndsAWaitInProgress) {
  TestChannel channel = Exactly(2, kLanes);
  ExchangeCall call(channel, {});
  call.Launch(0);
  EXPECT_EQ(cudaStreamQuery(channel.cluster().stream(0)), cudaErrorNotReady);
  sl_abort(channel.owner(0));
  channel.cluster().Wait();
  EXPECT_TRUE(call.Delivered(0, {0}, SL_ABORTED));
  ExpectFault(channel, 0, SL_ABORTED, {1}, "aborted");
  EXPECT_EQ(channel.Fault(1).status, SL_OK);
}

TEST_P(Faults, AbortEndsALaterWait) {
  TestChannel channel = Exactly(2, kLanes);
  ScriptCall call(channel, 0, wire(), {});
  sl_abort(channel.owner(1));
  call.RunOn({1});
  EXPECT_EQ(call.Status(1), SL_ABORTED);
}

TEST_P(Faults, MisuseOnOneLaneEndsTheWaitOfAnother) {
  TestChannel channel = Exactly(2, kLanes);
  ScriptCall waiting(channel, 0, wire(), {kBroadcast});
  ScriptCall wrong(channel, 1, wire(), {Send(2)});
  channel.cluster().Use(0);
  Stream other = MakeStream();
  waiting.Launch(0);
  EXPECT_EQ(cudaStreamQuery(channel.cluster().stream(0)), cudaErrorNotReady);
  wrong.Launch(0, other.get());
  Must(cudaStreamSynchronize(other.get()));
  channel.cluster().Wait();
  EXPECT_EQ(waiting.Status(0), SL_BAD_PEER);
  EXPECT_EQ(channel.Fault(0).lane, 1U);
}

TEST_P(Faults, ALanePastTheEndIsAFault) {
  for (sl_u32 lane : {kLanes, 32U, 0xFFFFFFFFU}) {
    ExpectMisuse(lane, wire(), {kBroadcast, Receive(0)}, SL_BAD_LANE, "past the channel's end");
  }
}

TEST_P(Faults, TheWrongWireFormatIsAFault) {
  ExpectMisuse(2, OtherWire(), {kBroadcast, Receive(0)}, SL_BAD_WIRE, "wire format");
}

TEST_P(Faults, AKernelWithTheWrongWireFormatSendsNothing) {
  TestChannel channel = Exactly(2, kLanes, kHastyMs);
  ScriptCall wrong(channel, 0, OtherWire(), {kBroadcast});
  ExchangeCall right(channel, {});
  wrong.Launch(0);
  right.RunOn({1});
  EXPECT_TRUE(right.Delivered(1, {1}, SL_TIMEOUT));
}

TEST_P(Faults, APeerOutsideTheChannelIsAFault) {
  for (int peer : {-1, UpTo(2, link()), SL_MAX_RANKS}) {
    ExpectMisuse(1, wire(), {Send(peer), Receive(0)}, SL_BAD_PEER, "does not have");
  }
}

TEST_P(Faults, ASecondSendToAPeerIsAFault) {
  ExpectBadOrder({Send(0), Send(0)});
  ExpectBadOrder({Send(0), kBroadcast});
  ExpectBadOrder({kBroadcast, Send(0)});
  ExpectBadOrder({kBroadcast, kBroadcast});
}

TEST_P(Faults, ASendAfterAReceiveIsAFault) {
  ExpectBadOrder({Receive(0), Send(0)});
  ExpectBadOrder({Receive(0), kBroadcast});
}

TEST_P(Faults, ABatchOutOfTurnIsAFault) {
  ExpectBadOrder({kBroadcast, Receive(SL_BATCH)});
  ExpectBadOrder({kBroadcast, Receive(1)});
  ExpectBadOrder({kBroadcast, Receive(-SL_BATCH)});
  ExpectBadOrder({kBroadcast, Receive(0), Receive(0)});
}

TEST_P(Faults, TheFirstOfTwoFaultsIsKept) {
  ExpectMisuse(1, wire(), {Send(-1), Receive(1)}, SL_BAD_PEER, "does not have");
}

INSTANTIATE_TEST_SUITE_P(, Faults, LinkAndWireTest::Params(), ByName());

using FaultsByRanks = RankCountTest;

TEST_P(FaultsByRanks, LateRanksAreNamedInEveryBatch) {
  TestChannel channel = Open(1, kHastyMs);
  int last = channel.ranks() - 1;
  std::vector<int> survivors = AllBut(channel, {3, last});
  ExchangeCall call(channel, {});
  call.RunOn(survivors);
  for (int rank : survivors) {
    ASSERT_TRUE(call.Delivered(rank, survivors, SL_TIMEOUT));
    ExpectFault(channel, rank, SL_TIMEOUT, {3, last}, "from rank 3 " + std::to_string(last));
  }
}

INSTANTIATE_TEST_SUITE_P(, FaultsByRanks, RankCountTest::Params({9, 20, 72}), ByName());

}  // namespace
