// Each call gets its own tokens, whatever calls, replays and call numbers came before it.
#include "tests/moe/kernels/layer_call.h"
#include "tests/support/runs.h"

namespace {

using Reuse = MoeTest;

// Counting that far would take hours.
void SetCallNumber(const TestMoe &buffer, sl_u32 number) {
  for (int rank = 0; rank < buffer.ranks(); rank++) {
    sl_impl_moe_state *at = buffer.moe(rank).impl.state;
    sl_impl_moe_state state = buffer.Read(rank, at, 1)[0];
    state.begun = state.received = state.ended = number;
    Upload(at, &state, sizeof state);
  }
}

TEST_P(Reuse, EveryRunOfFiveTokenCountsIsRightWhileARankPauses) {
  const std::array<sl_u32, 3> sizes = {0, 1, 64};
  const std::array<unsigned, 3> threads = {2, 33, 7};
  TestMoe buffer = Open(2, MoeConfig(64, 4, 3, 2));
  const std::vector<int> digits = EveryRunOfFive();
  std::vector<LayerCall> calls;
  for (size_t i = 0; i < digits.size(); i++) {
    Manner manner = {Hash(i, 1) % 2 == 0 ? Fused() : Split()};
    manner.blocks = 1 + (i % 2);
    manner.threads = threads[Hash(i, 2) % threads.size()];
    manner.in_place = Hash(i, 3) % 2 == 0;
    std::vector<sl_u32> counts = {sizes[digits[i]], sizes[digits[digits.size() - 1 - i]]};
    calls.emplace_back(buffer, counts, manner);
  }

  LaunchWhileARankPauses(calls);
  ExpectAllRight(buffer, calls);
}

// Rank 0 needs no result from rank 1, so only rank 1's header can hold it back.
TEST_P(Reuse, ARankThatNeedsNoResultRunsAtMostOneCallAhead) {
  for (sl_u32 experts : {1, 2}) {
    TestMoe buffer = Open(2, MoeConfig(2, 4, experts, 1));
    std::vector<LayerCall> calls;
    while (calls.size() < 4) calls.emplace_back(buffer, FreshTokens(buffer.config(), {2, 0}, {0}));
    for (int fast : {0, 1}) {
      calls[0].LaunchSteps(1 - fast, {kSend});
      for (const LayerCall &call : calls) call.Launch(fast);
      ExpectWaiting(buffer, fast);
      calls[0].LaunchSteps(1 - fast, {kReceive, kReturn | kCombine | kEnd});
      for (size_t i = 1; i < calls.size(); i++) calls[i].Launch(1 - fast);
      ExpectAllRight(buffer, calls);
    }
  }
}

TEST_P(Reuse, TheCallNumberPassesBothHalvesOfItsRange) {
  for (sl_u32 edge : {0x80000000U, 0U}) {
    for (sl_u32 before : {1, 2, 3}) {
      TestMoe buffer = Open(2, MoeConfig(4, 4, 3, 2));
      SetCallNumber(buffer, edge - before);
      std::vector<LayerCall> calls;
      for (sl_u32 count : {1, 4, 2, 0, 4, 3}) {
        calls.emplace_back(buffer, std::vector<sl_u32>{count, 4 - count});
      }
      for (const LayerCall &call : calls) call.Launch(0);
      ExpectWaiting(buffer, 0);
      for (const LayerCall &call : calls) call.Launch(1);
      ExpectAllRight(buffer, calls);
    }
  }
}

// Rank 1 sends its count and its first token's first entry, and then nothing. Were its entries of
// 2^32 calls ago still there, rank 0 would list them.
TEST_P(Reuse, ALongHeadersOldEntriesAreNotAcceptedWhenTheirTagRecurs) {
  sl_moe_config config = Hasty(MoeConfig(6, 4, 2, 1));
  TestMoe buffer = Open(2, config);
  LayerCall wide(buffer, FreshTokens(config, {0, 6}, {-1}));
  LayerCall narrow(buffer, {0, 0});
  LayerCall late(buffer, FreshTokens(config, {0, 1}, {0}));
  late.args(1).mistake = Slip::kOmitsASend;

  ASSERT_TRUE(wide.Run());
  SetCallNumber(buffer, 0U - 4);
  for (int calls = 0; calls < 4; calls++) ASSERT_TRUE(narrow.Run());
  for (int rank : {0, 1}) late.LaunchSteps(rank, {kSend | kReceive});
  buffer.cluster().Wait();
  EXPECT_EQ(buffer.Fault(0).status, SL_TIMEOUT);
  EXPECT_EQ(buffer.Missing(0), std::vector<int>{1});
}

std::vector<LayerCall> FreshCalls(const TestMoe &buffer, size_t count, const Manner &manner = {}) {
  static size_t seed = 0;
  std::vector<LayerCall> calls;
  while (calls.size() < count) {
    std::vector<sl_u32> counts(buffer.ranks());
    for (sl_u32 &tokens : counts) tokens = Hash(seed++) % (buffer.config().max_tokens + 1);
    calls.emplace_back(buffer, counts, manner);
  }
  return calls;
}

// Replays are followed by none, one and two eager calls in turn.
TEST_P(Reuse, GraphsOfOneToThreeCallsReplayWhileTokenCountsChangeOnTheDevice) {
  constexpr size_t kReplays = 6;
  TestMoe buffer = Open(UpTo(3, GetParam()), MoeConfig(3, 8, 4, 2));
  for (size_t length : {1, 2, 3}) {
    CallGraph graph(FreshCalls(buffer, length, {length == 2 ? Split() : Fused()}));
    std::vector<std::vector<LayerCall>> batches;
    for (size_t i = 0; i < kReplays; i++) {
      batches.push_back(FreshCalls(buffer, length));
      batches.push_back(FreshCalls(buffer, i % 3));
    }
    for (size_t i = 0; i < batches.size(); i += 2) {
      graph.Replay(batches[i], FirstRanks(buffer.ranks()));
      for (const LayerCall &call : batches[i + 1]) call.LaunchAll();
    }
    for (const std::vector<LayerCall> &calls : batches) ExpectAllRight(buffer, calls);
  }
}

TEST_P(Reuse, KernelsThatStartEarlyEachGetTheirOwnCall) {
  NeedPdl();
  TestMoe buffer = Open(UpTo(2, GetParam()), MoeConfig(3, 8, 4, 2));
  Manner manner = {Split()};
  manner.dependent = true;
  RunAndCheck(buffer, FreshCalls(buffer, 6, manner));
}

// The ranks start with different buffers, so each waits for the other's second stream.
TEST_P(Reuse, TwoBuffersOverlapOnTwoStreams) {
  const std::array<TestMoe, 2> buffers = {Open(2, MoeConfig(3, 8, 4, 2)),
                                          Open(2, MoeConfig(3, 8, 4, 2))};
  const std::array<std::vector<LayerCall>, 2> calls = {FreshCalls(buffers[0], 3),
                                                       FreshCalls(buffers[1], 3)};
  std::vector<Stream> others = buffers[0].cluster().MakeStreams();
  for (int rank : {0, 1}) {
    for (const LayerCall &call : calls[rank]) call.Launch(rank);
  }
  for (int rank : {0, 1}) {
    for (const LayerCall &call : calls[1 - rank]) call.Launch(rank, others[rank].get());
  }
  for (const Stream &stream : others) Must(cudaStreamSynchronize(stream.get()));
  for (int i : {0, 1}) ExpectAllRight(buffers[i], calls[i]);
}

// Every block waits in the fused kernels, so all must fit.
TEST_P(Reuse, AResidentGridMaySendAndReceiveInOneKernel) {
  TestMoe buffer = Open(2, MoeConfig(8, 4096, 4, 1));
  EXPECT_TRUE(LayerCall(buffer, {8, 8}, {Fused(), 1U << 20, 128}).Run());
}

INSTANTIATE_TEST_SUITE_P(, Reuse, MoeTest::Params(), ByName());

}  // namespace
