// MoE over all the nodes of the machine. This program also runs the cases of one node, on a machine
// whose nodes have one GPU each.
#include <set>

#include "tests/moe/kernels/engine_call.h"
#include "tests/moe/kernels/nodes.h"

namespace {

const bool kCreatesOnNodes = (moe_creator = CreateOnNodes) != nullptr;

int Ranks() { return UpTo(SL_MAX_RANKS, Link::kUnicast); }

TestMoe OnAll(const sl_moe_config &config) { return {Cluster(Link::kUnicast, Ranks()), config}; }

// From 0 to `most`, and a whole node has none in every other call.
std::vector<sl_u32> Counts(const TestMoe &buffer, size_t call) {
  std::vector<sl_u32> counts(Ranks());
  int size = Ranks() / buffer.moe(0).nodes;
  for (int rank = 0; rank < Ranks(); rank++) {
    bool idle = call % 2 == 1 && static_cast<size_t>(rank / size) == call / 2 % buffer.moe(0).nodes;
    counts[rank] = idle ? 0 : (Hash(call, rank) >> 8) % (buffer.config().max_tokens + 1);
  }
  return counts;
}

std::vector<sl_u32> Each(sl_u32 tokens) {
  std::vector<sl_u32> counts(Ranks(), tokens);
  return counts;
}

std::vector<LayerCall> Calls(const TestMoe &buffer, size_t count, const Manner &manner = {}) {
  static size_t made = 0;
  std::vector<LayerCall> calls;
  while (calls.size() < count) calls.emplace_back(buffer, Counts(buffer, made++), manner);
  return calls;
}

TEST(Nodes, EveryPairingIsRightWithIdleRanksAndNodes) {
  size_t call = 0;
  for (const sl_moe_config &config : Pairings(MoeConfig(10, 13, (2 * Ranks()) + 1, 5, SL_BF16))) {
    SCOPED_TRACE(Describe(config));
    TestMoe buffer = OnAll(config);
    EXPECT_TRUE(EngineCall(buffer, Counts(buffer, call++), {3, 32}).Run());
    EXPECT_TRUE(EngineCall(buffer, Counts(buffer, call++), {1, 32, true, 2}).Run());
  }
}

TEST(Nodes, QuantizedAndOpaqueRowsArriveBitForBit) {
  for (sl_format format : {SL_FP8_F32, SL_FP8_UE8M0, SL_MXFP8, SL_NVFP4}) {
    sl_moe_config config = Pairings(MoeConfig(2, 128, Ranks(), 3, SL_BF16))[format];
    config.format = format;
    config.value_bytes = format == SL_FP8_F32 ? 37 : 0;
    config.scale_bytes = format == SL_FP8_F32 ? 4 : 0;
    TestMoe buffer = OnAll(config);
    for (size_t call = 0; call < 2; call++)
      EXPECT_TRUE(EngineCall(buffer, Counts(buffer, call), {1, 32}).Run());
  }
}

TEST(Nodes, DegenerateRoutingIsRight) {
  int last = (2 * Ranks()) - 1;
  TestMoe buffer = OnAll(MoeConfig(3, 5, last + 1, 4));
  std::vector<sl_u32> some = Each(0), one = Each(0);
  some[1] = 3, some.back() = 1, one[0] = 2;
  std::vector<LayerCall> calls;
  for (const std::vector<sl_u32> &counts : {some, Each(0), one})
    calls.emplace_back(buffer, counts, Manner{Split(), 2, 3});
  for (const std::vector<int> &ids : {std::vector{last, last, -1, last + 1}, {0}, {last}, {-1}}) {
    calls.emplace_back(buffer, FreshTokens(buffer.config(), Each(3), ids), Manner{Fused(), 2, 3});
  }
  RunAndCheck(buffer, calls);
  EXPECT_EQ(buffer.Skipped(0).invalid_ids, 3U);
  EXPECT_EQ(buffer.Skipped(0).dropped_ids, 0U);
}

TEST(Nodes, AGraphReplaysWhileTokenCountsChange) {
  TestMoe buffer = OnAll(MoeConfig(9, 4, Ranks() + 1, 2));
  Manner manner = {Fused(), 2, 4};
  CallGraph<LayerCall> graph(Calls(buffer, 1, manner));
  std::vector<std::vector<LayerCall>> replays;
  while (replays.size() < 3) replays.push_back(Calls(buffer, 1, manner));
  for (const std::vector<LayerCall> &calls : replays) graph.Replay(calls, FirstRanks(Ranks()));
  for (const std::vector<LayerCall> &calls : replays) ExpectAllRight(buffer, calls);
}

TEST(Nodes, AnAbsentNodeIsNamedByEveryOtherRank) {
  for (bool dispatches : {false, true}) {
    TestMoe buffer = OnAll(Hasty(MoeConfig(1, 4, Ranks(), 1)));
    int nodes = buffer.moe(0).nodes, alive = Ranks() - (Ranks() / nodes);
    LayerCall call(buffer, FreshTokens(buffer.config(), Each(1), {Ranks() - 1}),
                   {Fused(), static_cast<unsigned>(nodes), 2});
    for (int rank = alive; dispatches && rank < Ranks(); rank++)
      call.LaunchSteps(rank, {kSend | kReceive});
    call.RunOn(FirstRanks(alive));
    for (int rank = 0; rank < alive; rank++) {
      EXPECT_TRUE(
          buffer.Faulted(rank, SL_TIMEOUT, "nothing came from node " + std::to_string(nodes - 1)));
      EXPECT_TRUE(Mentions(sl_last_error(), "rank " + std::to_string(rank) + ", call 0"));
      EXPECT_EQ(Members(buffer.Fault(rank).missing_nodes), std::vector{nodes - 1});
      for (int missing : buffer.Missing(rank)) EXPECT_GE(missing, alive);
      EXPECT_EQ(call.Statuses(rank), std::vector{SL_TIMEOUT});
    }
  }
}

TEST(Nodes, AResultThatNeverComesIsNamedOnItsNodeAndTheNodeAtHome) {
  TestMoe buffer = OnAll(Hasty(MoeConfig(1, 4, Ranks(), 1)));
  std::vector<sl_u32> counts = Each(0);
  counts[0] = 1;
  int expert = Ranks() - 1, nodes = buffer.moe(0).nodes;
  LayerCall call(buffer, FreshTokens(buffer.config(), counts, {expert}),
                 {Fused(), static_cast<unsigned>(nodes), 2});
  call.args(expert).mistake = Slip::kOmitsAReturn;
  call.RunAll();
  EXPECT_EQ(Members(buffer.Fault(0).missing_nodes), std::vector{nodes - 1});
  EXPECT_EQ(buffer.Missing(Ranks() - (Ranks() / nodes)), std::vector{expert});
}

TEST(Nodes, ATagThatDiffersIsNamedOnEveryRank) {
  for (const Kernels &kernels : {Fused(), Split()}) {
    TestMoe buffer = OnAll(MoeConfig(2, 4, Ranks(), 2));
    int odd = Ranks() - 1;
    LayerCall call(buffer, Each(1), {kernels, 2, 2});
    call.args(odd).moe = sl_moe_with_tag(buffer.moe(odd), 9);
    call.RunAll();
    for (int rank = 0; rank < odd; rank++) {
      EXPECT_TRUE(buffer.Faulted(rank, SL_MISMATCH, "tag is 9 on rank " + std::to_string(odd)));
    }
    EXPECT_TRUE(buffer.Faulted(odd, SL_MISMATCH, "and 9 on rank " + std::to_string(odd)));
  }
}

TEST(Misuse, TheCallsOfOneNodeAndAResetAreRefused) {
  TestMoe buffer = OnAll(MoeConfig(1, 4, Ranks(), 1));
  Shape shape = buffer.cluster().Fit(0, OneNodeKernel(), 1, 2);
  buffer.cluster().Launch(0, OneNodeKernel(), shape, buffer.moe(0));
  buffer.cluster().Wait();
  EXPECT_TRUE(buffer.Faulted(0, SL_BAD_STEP, "call sl_net_moe_receive"));
  EXPECT_TRUE(FailsWith(sl_reset(buffer.owner(0), SetOf({0})), SL_UNSUPPORTED, "cannot be reset"));
}

TEST(Misuse, ASecondRelayIsRefused) {
  TestMoe buffer = OnAll(MoeConfig(1, 4, Ranks(), 1));
  LayerCall(buffer, Each(0), {{kSend | kReceive, kReturn | kCombine, kCombine}, 1, 2}).RunAll();
  EXPECT_TRUE(buffer.Faulted(0, SL_BAD_STEP, "out of order"));
}

TEST(Misuse, ACallWithoutTheRelayIsRefusedWithTokensOrWithout) {
  for (sl_u32 tokens : {0, 1}) {
    TestMoe buffer = OnAll(Hasty(MoeConfig(1, 4, Ranks(), 1)));
    ASSERT_TRUE(LayerCall(buffer, Each(1)).Run());
    LayerCall call(buffer, FreshTokens(buffer.config(), Each(tokens), {Ranks() - 1}),
                   {Fused(), 1, 2});
    call.args(0).mistake = Slip::kOmitsTheRelay;
    call.RunAll();
    EXPECT_TRUE(buffer.Faulted(0, SL_BAD_STEP, "call sl_net_moe_relay"));
  }
}

// The last pack takes no header along, and the staged row still has it from the call before.
TEST(Misuse, APackThatWasNeverSentDoesNotCross) {
  for (bool fp8 : {false, true}) {
    sl_moe_config config = Hasty(MoeConfig(1, 1024, Ranks(), 1));
    config.fp8 = fp8;
    TestMoe buffer = OnAll(config);
    auto tokens = [&] { return FreshTokens(config, Each(1), {Ranks() - 1}); };
    ASSERT_TRUE(LayerCall(buffer, tokens(), {Fused(), 1, 32}).Run());
    LayerCall call(buffer, tokens(), {Fused(), 1, 32});
    call.args(0).mistake = Slip::kOmitsALastSend;
    call.RunAll();
    EXPECT_TRUE(buffer.Faulted(0, SL_NOT_ONCE, "was never sent"));
    for (int rank : call.everyone()) EXPECT_TRUE(call.SuccessesAreRight(rank, call.everyone()));
  }
}

TEST(Misuse, TheCreationOfOneNodeNamesTheOther) {
  Cluster cluster(Link::kUnicast, Ranks());
  sl_moe_config config = MoeConfig(1, 4, Ranks(), 1);
  std::vector<sl_owner> owners(Ranks());
  std::vector<sl_moe> moes(Ranks());
  EXPECT_TRUE(FailsWith(team_moe(cluster.get(), &config, owners.data(), moes.data()),
                        SL_UNSUPPORTED, "or call sl_net_moe_nccl_create"));
}

TEST(Sizes, AreWithinTheBudgetAndTheLimitsAreNamed) {
  sl_moe_config config = MoeConfig(128, 7168, 256, 8, SL_BF16);
  sl_moe_memory bytes = {};
  for (auto [nodes, mib] : {std::pair(2, 88), {8, 362}, {16, 727}}) {  // as in the manual
    Must(sl_net_moe_bytes(&config, nodes, 8, &bytes));
    EXPECT_EQ((bytes.symmetric + (1 << 19)) >> 20, static_cast<size_t>(mib));
    if (nodes == 8) {
      EXPECT_LE(bytes.symmetric, size_t{384} << 20);
    }
  }
  EXPECT_TRUE(FailsWith(sl_net_moe_bytes(&config, 17, 8, &bytes), SL_INVALID, "1 to 128 ranks"));
  EXPECT_TRUE(FailsWith(sl_net_moe_bytes(&config, 0, 8, &bytes), SL_INVALID, "1 to 128 ranks"));
  config.max_tokens = 8193;
  EXPECT_TRUE(FailsWith(sl_net_moe_bytes(&config, 8, 8, &bytes), SL_INVALID, "at most 8192"));
  config.team_size = 4;
  EXPECT_TRUE(FailsWith(sl_net_moe_bytes(&config, 2, 8, &bytes), SL_INVALID, "no teams"));
}

// Rank 1's entries of call 0 would have the flag of call 256.
TEST(Flags, OfAnOldHeaderAreErasedBeforeTheyRecur) {
  TestMoe buffer(Cluster(Link::kUnicast, 2), MoeConfig(2, 4, 2, 1));
  ASSERT_TRUE(LayerCall(buffer, FreshTokens(buffer.config(), {0, 2}, {-1}), {Fused(), 1, 1}).Run());
  LayerCall idle(buffer, {0, 0}, {Fused(), 1, 1});
  for (int calls = 1; calls < 256; calls++) idle.LaunchAll();
  buffer.cluster().Wait();
  const sl_moe &moe = buffer.moe(0);
  const char *header = moe.impl.peers.inbox + moe.impl.headers_at + moe.impl.header_bytes;
  EXPECT_EQ(buffer.Read(0, header + SL_PACK_BYTES, 16), std::vector<char>(16, '\xFF'));
  EXPECT_TRUE(LayerCall(buffer, {1, 2}).Run());
}

// The same for entries that a gateway writes on another rank.
TEST(Gateways, ForwardChangingCountsWhileTheFlagsRecur) {
  TestMoe buffer = OnAll(MoeConfig(2, 4, Ranks(), 2));
  RunAndCheck(buffer, Calls(buffer, 264, {Fused(), 1, 1}));
}

TEST(Gateways, ThatHoldUpOtherNodesRanksDoNotMakeThoseLookLate) {
  TestMoe buffer = OnAll(Hasty(MoeConfig(1, 4, Ranks(), 1)));
  int last = Ranks() - 1;
  LayerCall(buffer, Each(1), {Fused(), 4, 2}).RunOn(FirstRanks(last));
  EXPECT_TRUE(buffer.Faulted(last - 1, SL_TIMEOUT, "; rank " + std::to_string(last) + " last"));
}

// The rest are for nodes_checker_test.py.

// Rank 0 is idle and then has a token for rank 1, in turn. Only the empty reply to an idle call
// tells it that rank 1 has read that call's message.
void RunQueued(Slip mistake) {
  TestMoe buffer = OnAll(MoeConfig(1, 4, Ranks(), 1));
  std::vector<LayerCall> calls;
  for (sl_u32 call = 0; call < 128; call++) {
    std::vector<sl_u32> counts = Each(0);
    counts[0] = call % 2;
    calls.emplace_back(buffer, FreshTokens(buffer.config(), counts, {1}), Manner{Fused(), 1, 2});
  }
  for (LayerCall &call : calls) {
    for (int rank : call.everyone()) call.args(rank).mistake = mistake;
  }
  RunAndCheck(buffer, calls);
}

TEST(Queued, DISABLED_Sound) { RunQueued(Slip::kNone); }
TEST(Queued, DISABLED_NoAcknowledgement) { RunQueued(Slip::kWaitsForNoEmptyReply); }

TEST(Death, DISABLED_OfANodeIsNamedAndLeavesNoWrongSuccess) {
  // A dead GPU would not allow their teardown.
  static TestMoe &buffer = *new TestMoe(OnAll(Hasty(MoeConfig(2, 8, Ranks(), 3))));
  static auto &calls = *new std::vector<LayerCall>(Calls(buffer, 8, {Fused(), 4, 2}));
  for (const LayerCall &call : calls) call.LaunchAll();
  std::vector<int> dead = WaitAndFindDead(buffer.cluster());
  ASSERT_FALSE(dead.empty());
  bool named = false;
  for (int rank : AllBut(buffer, dead)) {
    sl_fault fault = buffer.Fault(rank);
    EXPECT_EQ(fault.status, SL_TIMEOUT);
    named |= Contains(fault.missing_nodes, dead[0] / (Ranks() / buffer.moe(0).nodes));
    for (const LayerCall &call : calls) EXPECT_TRUE(call.SuccessesAreRight(rank, call.everyone()));
  }
  EXPECT_TRUE(named);
}

// Prints the rows that must cross the network, out and back.
TEST(Traffic, DISABLED_OfBothKindsOfReturn) {
  for (sl_moe_returns returns : {SL_PER_CHOICE, SL_PER_RANK}) {
    sl_moe_config config = MoeConfig(4, 1024, 256, 8, SL_BF16);
    config.returns = returns;
    TestMoe buffer = OnAll(config);
    int size = Ranks() / buffer.moe(0).nodes, rows_out = 0, choices = 0;
    auto id = [](size_t draw, size_t k) { return static_cast<long long>(Hash(draw, k, 2) >> 24); };
    EngineCall call(buffer, Each(4), {1, 32}, id);
    for (int rank : call.everyone()) {
      std::vector<long long> ids = call.ReadArray<long long>(rank, call.args(rank).ids);
      for (size_t token = 0; token < 4; token++) {
        std::set<int> nodes;
        for (size_t k = 0; k < 8; k++) {
          int node = RankOfExpert(static_cast<int>(ids[(token * 8) + k]), 256, Ranks()) / size;
          if (node == rank / size) continue;
          nodes.insert(node);
          choices++;
        }
        rows_out += static_cast<int>(nodes.size());
      }
    }
    EXPECT_TRUE(call.Run());
    std::printf("rows: %d out, %d back\n", rows_out, returns == SL_PER_RANK ? rows_out : choices);
  }
}

}  // namespace
