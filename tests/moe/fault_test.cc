// Mistakes and absent ranks end in a fault that names them, and never in a wrong success.
#include "tests/moe/kernels/layer_call.h"

namespace {

constexpr int kRanks = 3;

class Faults : public MoeTest {
 protected:
  // An expert on each rank.
  static TestMoe HastyBuffer(bool fp8 = false) {
    sl_moe_config config = Hasty(MoeConfig(2, 12, kRanks, 2));
    config.fp8 = fp8;
    return Open(kRanks, config);
  }

  // Every token goes to ranks 0 and 1.
  static LayerCall Call(const TestMoe &buffer, const Kernels &kernels = Fused()) {
    return {buffer, FreshTokens(buffer.config(), {2, 2, 1}, {1, 0}), {kernels}};
  }

  static void ExpectFault(const TestMoe &buffer, int rank, sl_status status,
                          const std::string &cause) {
    EXPECT_TRUE(buffer.Faulted(rank, status, cause));
    EXPECT_TRUE(Mentions(sl_last_error(), "rank " + std::to_string(rank) + ", call "));
  }

  static void ExpectNoWrongSuccess(const TestMoe &buffer, const LayerCall &call) {
    buffer.cluster().Wait();
    for (int rank = 0; rank < kRanks; rank++) {
      EXPECT_TRUE(call.SuccessesAreRight(rank, FirstRanks(kRanks)));
    }
  }

  // Whatever the fault left in the slots, both stages work after a reset.
  static void ExpectRecovery(const TestMoe &buffer) {
    ResetTo(buffer, FirstRanks(kRanks));
    for (int calls = 0; calls < 3; calls++) EXPECT_TRUE(Call(buffer).Run());
  }

  static void ExpectRankOneFaults(const TestMoe &buffer, const LayerCall &call, sl_status status,
                                  const std::string &cause) {
    call.LaunchAll();
    ExpectNoWrongSuccess(buffer, call);
    ExpectFault(buffer, 1, status, cause);
    ExpectRecovery(buffer);
  }

  static void ExpectMistakeFaults(Slip mistake, sl_status status, const std::string &cause,
                                  bool fp8 = false) {
    TestMoe buffer = HastyBuffer(fp8);
    LayerCall call = Call(buffer);
    call.args(1).mistake = mistake;
    ExpectRankOneFaults(buffer, call, status, cause);
  }
};

TEST_P(Faults, ATagThatDiffersIsNamedOnEveryRank) {
  for (const Kernels &kernels : {Fused(), Split()}) {
    for (unsigned threads : {1, 32}) {
      TestMoe buffer = HastyBuffer();
      LayerCall call(buffer, {2, 0, 1}, {kernels, 2, threads});
      for (sl_u32 last : {8, 9}) {
        for (int rank : call.everyone())
          call.args(rank).moe = sl_moe_with_tag(buffer.moe(rank), rank == 2 ? last : 8);
        call.RunAll();
      }
      for (int rank : {0, 1})
        ExpectFault(buffer, rank, SL_MISMATCH, "in call 1: tag is 9 on rank 2 and 8 on rank");
      ExpectFault(buffer, 2, SL_MISMATCH, "tag is 8 on rank 0 and 9 on rank 2");
      EXPECT_EQ(call.Statuses(0), std::vector(call.Statuses(0).size(), SL_MISMATCH));
      ExpectRecovery(buffer);
    }
  }
}

TEST_P(Faults, ATimeoutSaysWhichCallTheMissingRankLastReached) {
  TestMoe buffer = HastyBuffer();
  LayerCall call = Call(buffer);
  for (int calls = 0; calls < 3; calls++) ASSERT_TRUE(call.Run());
  call.RunOn({0, 1});
  ExpectFault(buffer, 0, SL_TIMEOUT, "rank 2 last reached call 2, and this rank call 3");
}

TEST_P(Faults, TooManyTokensSendNothingAndThePeersNameTheRank) {
  for (sl_u32 count : {3U, 0xFFFFFFFFU}) {
    TestMoe buffer = HastyBuffer();
    std::vector<Tokens> tokens = FreshTokens(buffer.config(), {2, 2, 2});
    tokens[1].count = count;
    LayerCall call(buffer, tokens);
    call.LaunchAll();
    ExpectNoWrongSuccess(buffer, call);
    ExpectFault(buffer, 1, SL_TOO_MANY_TOKENS, "max_tokens");
    EXPECT_EQ(call.Statuses(1), std::vector<sl_status>(6, Untouched<sl_status>()));
    for (int rank : {0, 2}) ExpectFault(buffer, rank, SL_TIMEOUT, "nothing came from rank 1");
    ExpectRecovery(buffer);
  }
}

TEST_P(Faults, ATokenOrPackOutOfRange) {
  for (Slip mistake : {Slip::kSendsATokenTooFar, Slip::kSendsAPackTooFar, Slip::kReturnsAPackTooFar,
                       Slip::kCombinesATokenTooFar, Slip::kCombinesAPackTooFar}) {
    ExpectMistakeFaults(mistake, SL_BAD_INDEX, "past the call's tokens");
  }
}

TEST_P(Faults, AnotherTypeThanTheBuffers) {
  ExpectMistakeFaults(Slip::kCombinesAnotherType, SL_BAD_TYPE, "config.type");
  for (bool fp8 : {false, true}) {
    ExpectMistakeFaults(Slip::kSendsTheOtherFormat, SL_BAD_TYPE, "config.fp8", fp8);
  }
}

TEST_P(Faults, ATicketThatIsZeroedOldOrAnotherRanksOrBuffers) {
  TestMoe other = HastyBuffer();
  for (int calls = 0; calls < 2; calls++) ASSERT_TRUE(Call(other).Run());
  for (int kind = 0; kind < 5; kind++) {
    SCOPED_TRACE(kind);
    TestMoe buffer = HastyBuffer();
    auto first_ticket = [](const TestMoe &of, int rank) {
      return of.Read(rank, of.moe(rank).received.tickets, 1)[0];
    };
    ASSERT_TRUE(Call(buffer).Run());
    sl_ticket old = first_ticket(buffer, 1);
    LayerCall call = Call(buffer, {kReturn, kCombine | kEnd});
    for (int rank = 0; rank < kRanks; rank++) call.LaunchSteps(rank, {kSend | kReceive});
    buffer.cluster().Wait();
    const std::array<sl_ticket, 5> tickets = {sl_ticket{}, Untouched<sl_ticket>(), old,
                                              first_ticket(buffer, 0), first_ticket(other, 1)};
    call.args(1).mistake = Slip::kReturnsForAnotherTicket;
    call.args(1).other_ticket = tickets[kind];
    ExpectRankOneFaults(buffer, call, SL_BAD_TICKET, "ticket");
  }
}

TEST_P(Faults, StepsOutOfOrder) {
  constexpr unsigned kRest = kReturn | kCombine | kEnd;
  const std::vector<Kernels> wrong = {{kRest},
                                      {kReceive, kRest},
                                      {kSend, kRest},
                                      {kSend, kEnd},
                                      {kSend | kReceive | kRest},
                                      {kSend, kReceive | kRest},
                                      {kSend | kReceive, kReceive, kRest},
                                      {kSend | kReceive, kReturn | kCombine, kSend},
                                      {kSend | kReceive, kRest, kEnd}};
  for (size_t i = 0; i < wrong.size(); i++) {
    SCOPED_TRACE(i);
    TestMoe buffer = HastyBuffer();
    LayerCall call(buffer, FreshTokens(buffer.config(), {2, 2, 1}, {1, 0}), {Fused(), 1, 1});
    for (int rank = 0; rank < kRanks; rank++)
      call.LaunchSteps(rank, rank == 1 ? wrong[i] : Fused());
    ExpectNoWrongSuccess(buffer, call);
    ExpectFault(buffer, 1, SL_BAD_STEP, "out of order");
    ExpectRecovery(buffer);
  }
}

TEST_P(Faults, APackThatIsNeverSentIsMissedByItsRanks) {
  ExpectMistakeFaults(Slip::kOmitsASend, SL_TIMEOUT, "nothing came from rank 1");
}

TEST_P(Faults, APackThatNeverComesBackFailsAloneAndNamesItsExpertsRank) {
  TestMoe buffer = HastyBuffer();
  LayerCall call = Call(buffer);
  call.args(1).mistake = Slip::kOmitsAReturn;
  call.LaunchAll();
  ExpectNoWrongSuccess(buffer, call);
  EXPECT_EQ(call.Statuses(0)[0], SL_TIMEOUT);
  EXPECT_EQ(buffer.Missing(0), std::vector<int>{1});
  for (int rank : {1, 2}) EXPECT_EQ(buffer.Fault(rank).status, SL_OK);
  ExpectRecovery(buffer);
}

TEST_P(Faults, APackThatIsCombinedTwice) {
  ExpectMistakeFaults(Slip::kCombinesTwice, SL_NOT_ONCE, "twice");
}

TEST_P(Faults, APackThatWasNeverCombinedDoesNotPassForALaterCalls) {
  TestMoe buffer = HastyBuffer();
  LayerCall careless = Call(buffer);
  careless.args(1).mistake = Slip::kOmitsACombine;
  careless.LaunchAll();
  ExpectNoWrongSuccess(buffer, careless);
  ASSERT_TRUE(LayerCall(buffer, {1, 0, 1}).Run());
  ExpectRankOneFaults(buffer, Call(buffer), SL_NOT_ONCE, "left out");
}

// Rank 1 does not wait for its only result, so it overwrites a row that rank 0 has yet to read.
TEST_P(Faults, ATokenThatWasNeverCombinedSpoilsNoOtherToken) {
  sl_moe_config config = MoeConfig(1, 4, kRanks, 1);
  config.timeout_ms = 4 * kHastyMs;
  TestMoe buffer = Open(kRanks, config);
  LayerCall careless(buffer, FreshTokens(config, {1, 1, 1}, {0}));
  LayerCall next(buffer, FreshTokens(config, {1, 1, 1}, {0}));
  careless.args(1).mistake = Slip::kOmitsACombine;
  for (int rank : {0, 2}) careless.LaunchSteps(rank, {kSend});
  careless.Launch(1);
  next.LaunchSteps(1, {kSend});
  buffer.cluster().Wait();
  for (int rank : {0, 2}) careless.LaunchSteps(rank, {kReceive, kReturn | kCombine | kEnd});
  next.LaunchOn({0, 2});
  next.LaunchSteps(1, {kReceive, kReturn | kCombine | kEnd});
  ExpectNoWrongSuccess(buffer, careless);
  ExpectNoWrongSuccess(buffer, next);
  EXPECT_EQ(buffer.Fault(1).status, SL_NOT_ONCE);
}

TEST_P(Faults, TheCombineWaitsOnlyForRanksThatItRoutedTo) {
  TestMoe buffer = Open(kRanks, MoeConfig(2, 12, kRanks, 2));
  LayerCall call = Call(buffer);
  call.LaunchSteps(2, {kSend});
  call.LaunchOn({0, 1});
  for (int rank : {0, 1}) {
    buffer.cluster().Use(rank);
    Must(cudaStreamSynchronize(buffer.cluster().stream(rank)));
  }
  call.LaunchSteps(2, {kReceive, kReturn | kCombine | kEnd});
  buffer.cluster().Wait();
  EXPECT_TRUE(call.Right());
}

TEST_P(Faults, AnAbsentRankIsNamedAndLaterCallsFailAtOnceWithEmptyLists) {
  TestMoe buffer = HastyBuffer();
  LayerCall first = Call(buffer);
  LayerCall second = Call(buffer);
  first.LaunchOn({0, 1});
  second.RunOn({0, 1});
  for (int rank : {0, 1}) {
    EXPECT_EQ(buffer.Missing(rank), std::vector<int>{2});
    EXPECT_EQ(first.Statuses(rank), std::vector<sl_status>(6, SL_TIMEOUT));
    EXPECT_EQ(second.Statuses(rank), std::vector<sl_status>(6, SL_TIMEOUT));
    EXPECT_EQ(buffer.Read(rank, buffer.moe(rank).received.counts, 1)[0], 0U);
  }
}

// With so few threads, the simulator could take the timed wait for a deadlock.
TEST_P(Faults, AnAbsentRankIsNamedByBlocksOfAFewThreads) {
  for (unsigned threads = 1; threads <= 8; threads++) {
    TestMoe buffer = HastyBuffer();
    LayerCall(buffer, {2, 2, 1}, {Fused(), 1, threads}).RunOn({0, 1});
    EXPECT_EQ(buffer.Missing(0), std::vector<int>{2}) << threads;
  }
}

TEST_P(Faults, OneThreadNamesEveryAbsentRank) {
  TestMoe buffer = HastyBuffer();
  LayerCall(buffer, {2, 2, 1}, {Fused(), 1, 1}).RunOn({0});
  EXPECT_EQ(buffer.Missing(0), (std::vector<int>{1, 2}));
}

// Rank 1 lacks a pack of rank 2's token, though it has all of rank 0's.
TEST_P(Faults, ARankWhoseReceiveFailedReturnsNothing) {
  sl_moe_config config = Hasty(MoeConfig(1, 16, kRanks, 1));
  TestMoe buffer = Open(kRanks, config);
  LayerCall call(buffer, FreshTokens(config, {1, 0, 1}, {1}), {{kReturn | kCombine | kEnd}});
  call.args(2).mistake = Slip::kOmitsALastSend;
  for (int rank = 0; rank < kRanks; rank++) call.LaunchSteps(rank, {kSend | kReceive});
  buffer.cluster().Wait();
  for (int rank : {0, 2}) EXPECT_EQ(buffer.Fault(rank).status, SL_OK);
  ExpectFault(buffer, 1, SL_TIMEOUT, "nothing came from rank 2");
  call.LaunchAll();
  ExpectNoWrongSuccess(buffer, call);
  for (int rank : {0, 2}) EXPECT_EQ(call.Statuses(rank), std::vector<sl_status>(4, SL_TIMEOUT));
}

TEST_P(Faults, AbortEndsEachKindOfWait) {
  for (const Kernels &others : {Kernels{}, Kernels{kSend}}) {
    TestMoe buffer = Open(kRanks, MoeConfig(2, 12, kRanks, 2));
    LayerCall call = Call(buffer);
    for (int rank : {1, 2}) call.LaunchSteps(rank, others);
    call.Launch(0);
    ExpectWaiting(buffer, 0);
    sl_abort(buffer.owner(0));
    buffer.cluster().Wait();
    EXPECT_EQ(call.Statuses(0), std::vector<sl_status>(6, SL_ABORTED));
    ExpectRecovery(buffer);
  }
}

TEST_P(Faults, ADroppedRanksExpertsAreLeftOutAndCountedUntilItReturns) {
  TestMoe buffer = HastyBuffer();
  ASSERT_TRUE(Call(buffer).Run());
  ResetTo(buffer, {1, 2});
  for (sl_u64 calls = 1; calls <= 3; calls++) {
    LayerCall call = Call(buffer);
    call.RunOn({1, 2});
    EXPECT_TRUE(call.Right({1, 2}));
    EXPECT_EQ(buffer.Skipped(1).dropped_ids, 2 * calls);
    EXPECT_EQ(buffer.Skipped(2).dropped_ids, calls);
    EXPECT_EQ(buffer.Skipped(2).invalid_ids, 0U);
  }
  ExpectRecovery(buffer);
}

TEST_P(Faults, NothingIsSentToADroppedRank) {
  TestMoe buffer = HastyBuffer();
  size_t bytes = buffer.owner(0)->impl.extent.bytes;
  ResetTo(buffer, {1, 2});
  for (sl_u32 count : {2, 2, 0}) {
    LayerCall call(buffer, FreshTokens(buffer.config(), {0, count, count}, {1, 0}));
    buffer.cluster().Use(0);
    Must(cudaMemsetAsync(buffer[0].impl.peers.inbox, kUntouchedByte, bytes,
                         buffer.cluster().stream(0)));
    buffer.cluster().Wait();
    call.RunOn({1, 2});
    EXPECT_EQ(buffer.Read(0, buffer[0].impl.peers.inbox, bytes),
              std::vector<char>(bytes, Untouched<char>()));
  }
}

INSTANTIATE_TEST_SUITE_P(, Faults, MoeTest::Params(), ByName());

}  // namespace
