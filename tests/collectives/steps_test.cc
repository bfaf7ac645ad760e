// Rounds with a root, signals and the wide types, as a user's own kernel uses them.
#include "tests/collectives/kernels/steps.h"

#include "samples/cli/lib/convert.h"
#include "tests/support/call.h"
#include "tests/support/user_window.h"

namespace {

constexpr int kRounds = 5;

struct Outcome {
  std::vector<sl_pack> data;
  sl_status status;
};

sl_pack Number(float value) { return PackOf({value}, SL_F32); }

// Rank r's pack is r + 1.
std::vector<Outcome> Follow(const TestChannel &channel, Script script,
                            Kernel<Scripted> kernel = ScriptedKernel(),
                            const std::vector<int> &absent = {}) {
  KernelCall call(channel, kernel);
  for (int rank : call.everyone()) {
    call.Prepare(rank, 1, 1);
    sl_pack *data = call.ArrayOf(std::vector(kRounds + 2, Number(static_cast<float>(rank + 1))));
    call.args(rank) = {channel[rank], script, kRounds, data, call.BlankArray<sl_status>(1)};
  }
  call.RunOn(AllBut(channel, absent));
  std::vector<Outcome> outcomes(channel.ranks());
  for (int rank : call.everyone())
    outcomes[rank] = {call.Read(rank, &Scripted::data), call.Read(rank, &Scripted::status)[0]};
  return outcomes;
}

using Steps = LinkAndWireTest;

TEST_P(Steps, TheKitReceivesForARootThatOnlyRelays) {
  for (const Outcome &got : Follow(Exactly(3, 1), Script::kRelayWithoutReceiving)) {
    EXPECT_EQ(got.status, SL_OK);
    for (int n = 0; n < kRounds; n++)
      EXPECT_EQ(got.data[1 + n], Number(static_cast<float>((n % 3) + 1)));
    EXPECT_EQ(got.data.back(), Number(6));
  }
}

TEST_P(Steps, TheKitRelaysForARoundThatEndsEarly) {
  for (const Outcome &got : Follow(Exactly(3, 1), Script::kEndWithoutRelaying)) {
    EXPECT_EQ(got.status, SL_OK);
    EXPECT_EQ(got.data.back(), Number(6));
  }
}

TEST_P(Steps, OutOfOrderAreAFault) {
  for (Script script : {Script::kReceiveOffTheRoot, Script::kSendAfterSendingToTheRoot,
                        Script::kSkipABatch, Script::kPauseAfterRelaying}) {
    EXPECT_EQ(Follow(Exactly(2, 1, kHastyMs), script)[1].status, SL_BAD_ORDER)
        << static_cast<int>(script);
  }
}

TEST_P(Steps, SumIntegersOnlyOverLl) {
  TestChannel channel = Exactly(2, 1);
  Outcome got = Follow(channel, Script::kSumIntegers)[0];
  EXPECT_EQ(channel.Fault(0).status, wire() == SL_LL ? SL_OK : SL_UNSUPPORTED);
  if (wire() == SL_LL) {
    EXPECT_EQ(got.data[1].word[0], Bits(1) + Bits(2));
  } else {
    EXPECT_TRUE(Mentions(sl_last_error(), "sum of i32 over SL_SENTINEL"));
  }
}

TEST_P(Steps, ASignalCoversEarlierStoresToAWindow) {
  constexpr unsigned kThreads = 16;
  TestChannel channel = AtMost(3, kThreads);
  UserWindow window(channel.cluster(), 4096);
  KernelCall call(channel, SignalledKernel());
  for (int rank : call.everyone()) {
    call.Prepare(rank, 1, kThreads);
    call.args(rank) = {channel[rank], window.View(rank, 0), kRounds,
                       call.BlankArray<sl_u32>(size_t{kRounds} * kThreads)};
  }
  call.RunAll();
  for (int rank : call.everyone()) {
    std::vector<sl_u32> got = call.Read(rank, &Signalled::seen);
    int writer = (rank + channel.ranks() - 1) % channel.ranks();
    for (size_t i = 0; i < got.size(); i++) ASSERT_EQ(got[i], (i / kThreads * 1000) + writer);
  }
}

INSTANTIATE_TEST_SUITE_P(, Steps, LinkAndWireTest::Params(), ByName());

using ConstantRanks = LinkAndWireTest;

// SL_LL8 carries the first two elements.
void ExpectSums(const Outcome &got, sl_wire wire, float sum) {
  float rest = wire == SL_LL8 ? 0 : sum;
  EXPECT_EQ(got.status, SL_OK);
  for (int n = 0; n <= kRounds; n++)
    EXPECT_EQ(got.data[1 + n], PackOf({sum, sum, rest, rest}, SL_F32)) << n;
}

TEST_P(ConstantRanks, SumEveryLiveRank) {
  TestChannel channel = Exactly(kConstantRanks, 1);
  for (const Outcome &got : Follow(channel, {}, ConstantRanksKernel(wire())))
    ExpectSums(got, wire(), 6);
  ResetTo(channel, {0, 2});
  ExpectSums(Follow(channel, {}, ConstantRanksKernel(wire()), {1})[2], wire(), 4);
}

TEST_P(ConstantRanks, NameALateRank) {
  TestChannel channel = Exactly(kConstantRanks, 1, kHastyMs);
  Outcome got = Follow(channel, {}, ConstantRanksKernel(wire()), {1})[0];
  EXPECT_EQ(got.status, SL_TIMEOUT);
  EXPECT_EQ(Element(got.data[1], 0, SL_F32), 4);
  EXPECT_EQ(channel.Missing(0), std::vector<int>{1});
}

TEST_P(ConstantRanks, ThatAreNotTheChannelsAreAFault) {
  for (int ranks : {kConstantRanks - 1, kConstantRanks + 1}) {
    TestChannel channel = Exactly(ranks, 1);
    for (const Outcome &got : Follow(channel, {}, ConstantRanksKernel(wire())))
      EXPECT_EQ(got.status, SL_BAD_WIRE);
    EXPECT_TRUE(channel.Faulted(0, SL_BAD_WIRE, "sl_with_ranks"));
  }
}

INSTANTIATE_TEST_SUITE_P(, ConstantRanks,
                         testing::Combine(testing::ValuesIn(kLinks),
                                          testing::Values(SL_SENTINEL, SL_LL8)),
                         ByName());

using RequiredMulticast = LinkAndWireTest;

TEST_P(RequiredMulticast, SumsFullAndShortBatches) {
  for (int ranks : {3, 9}) {
    for (const Outcome &got : Follow(Exactly(ranks, 1), {}, MulticastKernel(wire())))
      ExpectSums(got, wire(), static_cast<float>(ranks * (ranks + 1)) / 2);
  }
}

TEST_P(RequiredMulticast, NamesALateRankAndThenWaitsNoMore) {
  TestChannel channel = Exactly(3, 1, kHastyMs);
  Outcome got = Follow(channel, {}, MulticastKernel(wire()), {1})[0];
  EXPECT_EQ(got.status, SL_TIMEOUT);
  EXPECT_EQ(Element(got.data[1], 0, SL_F32), 4);
  EXPECT_EQ(Element(got.data[3], 0, SL_F32), 0);
  EXPECT_EQ(channel.Missing(0), std::vector<int>{1});
}

TEST_P(RequiredMulticast, IsAFaultUntilADroppedRankIsBack) {
  TestChannel channel = Exactly(3, 1);
  ResetTo(channel, {0, 2});
  EXPECT_EQ(Follow(channel, {}, MulticastKernel(wire()), {1})[0].status, SL_BAD_WIRE);
  ResetTo(channel, {0, 1, 2});
  for (const Outcome &got : Follow(channel, {}, MulticastKernel(wire())))
    ExpectSums(got, wire(), 6);
}

INSTANTIATE_TEST_SUITE_P(, RequiredMulticast,
                         testing::Combine(testing::Values(Link::kMulticast),
                                          testing::Values(SL_SENTINEL, SL_LL8)),
                         ByName());

TEST(UnicastChannel, FaultsAKernelThatRequiresMulticast) {
  TestChannel channel(Cluster(Link::kLoopback, 2), SL_SENTINEL, 1);
  for (const Outcome &got : Follow(channel, {}, MulticastKernel(SL_SENTINEL)))
    EXPECT_EQ(got.status, SL_BAD_WIRE);
  EXPECT_TRUE(channel.Faulted(0, SL_BAD_WIRE, "sl_require_multicast"));
}

TEST(HalfPacks, CrossByMulticastToo) {
  for (const Outcome &got : Follow(TestChannel(Cluster(Link::kMulticast, 3), SL_LL8, 1),
                                   Script::kRelayWithoutReceiving)) {
    EXPECT_EQ(got.data[2], PackOf({2, 2, 0, 0}, SL_F32));
    EXPECT_EQ(got.data.back(), PackOf({6, 6, 0, 0}, SL_F32));
  }
}

TEST(ACountedChannel, RefusesOrdinaryRounds) {
  for (Script script :
       {Script::kSumWithoutLines, Script::kRelayWithoutReceiving, Script::kSumIntegers}) {
    EXPECT_EQ(Follow(TestChannel(Cluster(Link::kLoopback, 2), SL_COUNTED, 8), script)[0].status,
              SL_BAD_WIRE);
  }
}

sl_pack Wide(sl_type type, double even, double odd) {
  sl_pack pack = {};
  for (int e = 0; e < sl_elements(type); e++)
    element_set_double(&pack, e, type, e % 2 == 0 ? even : odd);
  return pack;
}

TEST(WideTypes, AreMaskedAndAddedInTheirOwnType) {
  UseFirstGpu();
  struct Example {
    sl_type type;
    double value;  // no float holds it
  };
  for (auto [type, value] : {Example{SL_F64, 1e300},
                             {SL_I32, -16777217},
                             {SL_U32, 0x1p30 + 1},
                             {SL_I64, -0x1p40 - 1},
                             {SL_U64, 0x1p50 + 1}}) {
    SCOPED_TRACE(type);
    sl_pack before = Wide(type, value, value);
    DeviceArray<sl_pack> copies(std::vector(6, before));
    WideCase asked = {};
    asked.type = type;
    asked.window = {reinterpret_cast<char *>(copies.get()), 3 * sizeof(sl_pack), nullptr, 0, 2};
    asked.pack = Wide(type, 5, value);
    asked.keep = 0b1010;
    asked.limit = 5;
    WideCase got = Evaluate(WideKernel(), {asked})[0];
    EXPECT_EQ(got.within, FullMask(type) & 0b0101);
    EXPECT_EQ(got.finite, FullMask(type));
    EXPECT_EQ(got.product, Wide(type, 0, 3 * value));
    EXPECT_EQ(got.sum, Wide(type, 0, 2 * value));
    EXPECT_EQ(copies.Read()[3], Wide(type, value, 2 * value));
    EXPECT_EQ(copies.Read()[4], before);

    asked.keep = 0b0101;
    Evaluate(WideKernel(), {asked});
    EXPECT_EQ(copies.Read()[4], asked.pack);
  }
}

}  // namespace
