// Nodes that never come or that die, and what is misused or refused.
#include <sluice/policy.h>

#include "tests/net/kernels/net_call.h"

namespace {

void ExpectAnAbsentNodeIsNamed(size_t count) {
  TestNet net;
  net.NeedNodes(2);
  BufferCall call(net, kSumF16, SL_F16, count);
  call.full_grids = true;
  call.Upload();
  int present = net.ranks() - net.node_ranks(), absent = net.nodes() - 1;
  call.LaunchOn(FirstRanks(present));
  call.RunOn(FirstRanks(present));
  for (int rank = 0; rank < present; rank++) {
    EXPECT_EQ(net.Fault(rank).status, SL_TIMEOUT);
    EXPECT_EQ(call.Output(rank), call.Input(rank));
    if (net.net(rank).channel.rank != 0) continue;  // The first tile's root always gets to wait.
    EXPECT_TRUE(Mentions(sl_last_error(), "nothing came from node " + std::to_string(absent)));
    EXPECT_EQ(Members(net.Fault(rank).missing_nodes), std::vector<int>{absent});
  }
}

TEST(Fault, AnAbsentNodeIsNamedAndNothingIsWritten) {
  for (size_t count : {20, 500}) ExpectAnAbsentNodeIsNamed(count);
}

void ExpectNoSumWithoutTheLastRank(size_t count) {
  TestNet net;
  net.NeedNodes(2);
  BufferCall call(net, kSumF16, SL_F16, count);
  call.full_grids = true;
  call.Upload();
  call.RunOn(FirstRanks(net.ranks() - 1));
  for (int rank = 0; rank < net.ranks() - 1; rank++) {
    EXPECT_EQ(net.Fault(rank).status, SL_TIMEOUT);
    EXPECT_EQ(call.Output(rank), call.Input(rank));
  }
  EXPECT_EQ(Members(net.Fault(0).missing_nodes), std::vector<int>{net.nodes() - 1});
}

TEST(Fault, ANodeThatLacksARankSendsNoSum) {
  for (size_t count : {20, 100}) ExpectNoSumWithoutTheLastRank(count);
}

TEST(Fault, AnAbortEndsTheWaitForANode) {
  sl_net_config config = RowConfig();
  config.timeout_ms = 0;
  TestNet net(config);
  net.NeedNodes(2);
  RowCall call(net, 3);
  sl_abort(net.owner(0));
  call.RunOn({0});
  EXPECT_TRUE(net.Faulted(0, SL_ABORTED, "hop 0: the host aborted the wait"));
}

TEST(Fault, WithoutGinANodesFaultReachesTheOthersInItsShard) {
  constexpr size_t kCount = 9;  // All on the first rail.
  TestNet net;
  net.NeedNodes(2);
  if (net.node_ranks() < 2) Skip("needs 2 ranks in a node");
  BufferCall to(net, kToShardF32, SL_F32, kCount), from(net, kFromShardF32, SL_F32, kCount);
  to.Upload();
  from.Upload();
  size_t floats = sl_shard_floats(sl_router_defaults(SL_F32), kCount, SL_F32, net.node_ranks());
  std::vector<DeviceArray<float>> shards;
  for (int rank = 0; rank < net.ranks(); rank++) {
    net.cluster().Use(rank);
    to.args(rank).shard = from.args(rank).shard =
        shards.emplace_back(std::vector<float>(floats)).get();
  }
  to.RunOn(FirstRanks(net.ranks() - 1));

  std::vector<float> sum(floats);
  for (int rank = 0; rank < net.ranks(); rank += net.node_ranks()) {
    std::vector<float> part = shards[rank].Read();
    for (size_t i = 0; i < floats; i++) sum[i] += part[i];
  }
  net.cluster().Use(0);
  Upload(shards[0].get(), sum.data(), floats * sizeof(float));
  EXPECT_EQ(net.Fault(0).status, SL_OK);
  from.RunOn(FirstRanks(net.node_ranks()));
  for (int rank = 0; rank < net.node_ranks(); rank++) {
    EXPECT_EQ(net.Fault(rank).status, SL_TIMEOUT);
    EXPECT_EQ(from.Output(rank), std::vector<char>(kCount * sizeof(float)));
  }
  EXPECT_EQ(Members(net.Fault(0).missing_nodes), std::vector<int>{net.nodes() - 1});
}

TEST(Fault, ALateNodeIsNamedByTheTimeSpentWaiting) {
  TestNet net;
  net.NeedNodes(2);
  BufferCall call(net, kSumF16, SL_F16, 8);
  std::vector<int> late = AllBut(net, FirstRanks(net.ranks() - net.node_ranks()));
  RunWithLateRanks(call.Upload(), late);
  EXPECT_TRUE(call.Gave(call.Sum()));
  EXPECT_EQ(net.Waits(0).straggler_node, net.nodes() - 1);
}

// The ranks from `first` to `end` - 1 change an argument, and every rank names one of them.
void ExpectMismatch(Kernel<BufferArgs> kernel, int first, int end, const std::string &odd,
                    void (*change)(BufferArgs &), size_t count = 100) {
  SCOPED_TRACE(odd + ", from rank " + std::to_string(first) + " of " + std::to_string(count));
  TestNet net;
  BufferCall before(net, kernel, SL_F32, 30), call(net, kernel, SL_F32, 100);
  before.Upload();
  call.Upload();
  for (int rank : call.everyone()) call.args(rank).count = count;
  for (int rank = first; rank < end; rank++) change(call.args(rank));
  before.LaunchAll();
  call.LaunchAll();
  call.RunAll();
  for (int rank = 0; rank < net.ranks(); rank++) {
    bool is_odd = rank >= first && rank < end;
    EXPECT_TRUE(net.Faulted(rank, SL_MISMATCH, is_odd ? odd.substr(0, odd.find(" is ")) : odd));
    if (kernel == kReduceF32) {
      EXPECT_EQ(call.Output(rank), call.Input(rank));
    }
  }
}

TEST(Fault, ARankOrANodeThatMakesAnotherCallIsNamedOnEveryRankOfEveryNode) {
  int ranks = 0, node_ranks = 0;
  {
    TestNet net;
    net.NeedNodes(2);
    std::tie(ranks, node_ranks) = std::pair(net.ranks(), net.node_ranks());
  }
  for (auto [first, end] : {std::pair(0, 1), {ranks - 1, ranks}, {ranks - node_ranks, ranks}}) {
    ExpectMismatch(kReduceF32, first, end, "count is 0 on ", [](BufferArgs &a) { a.count = 0; });
    ExpectMismatch(kReduceF32, first, end, "count is 50 on ", [](BufferArgs &a) { a.count = 50; });
    ExpectMismatch(kReduceF32, first, end, "operation is max on ",
                   [](BufferArgs &a) { a.op = SL_MAX; });
    ExpectMismatch(kRouteF32, first, end, "limit is 5 on ",
                   [](BufferArgs &a) { a.router.limit = 5; });
    // The others take one-shot.
    ExpectMismatch(
        kReduceF32, first, end, "count is 50 on ", [](BufferArgs &a) { a.count = 50; }, 12);
    ExpectMismatch(
        kReduceF32, first, end, "count is 3 on ", [](BufferArgs &a) { a.count = 3; }, 12);
  }
  std::string last = "tag is 3 on node " + std::to_string((ranks / node_ranks) - 1) + ", rank " +
                     std::to_string(node_ranks - 1) + " and 0 on rank 0";
  TestNet net;
  BufferCall call(net, kReduceF32, SL_F32, 8);
  sl_channel &channel = call.Upload().args(ranks - 1).net.channel;
  channel = sl_with_tag(channel, 3);
  call.RunAll();
  EXPECT_TRUE(net.Faulted(0, SL_MISMATCH, last));
}

TEST(Fault, ZerosFromANodeThatComparesNothingAreNoSignature) {
  TestNet net;
  net.NeedNodes(2);
  BufferCall call(net, kReduceF32, SL_F32, 4);
  int comparing = net.ranks() - net.node_ranks();
  for (int rank = comparing; rank < net.ranks(); rank++) {
    for (size_t i = 0; i < 4; i++) call.Set(rank, i, 0);
  }
  call.Upload();
  for (int rank = comparing; rank < net.ranks(); rank++)
    call.args(rank).net.channel = sl_without_agreement(call.args(rank).net.channel);
  call.RunAll();
  for (int rank = 0; rank < comparing; rank++) {
    EXPECT_EQ(net.Fault(rank).status, SL_MISMATCH);
    EXPECT_EQ(call.Output(rank), call.Input(rank));
  }
}

TEST(Misuse, AHopNamesIt) {
  const struct {
    Flaw flaw;
    sl_status status;
    const char *cause;
  } cases[] = {{Flaw::kBadLink, SL_BAD_LANE, "node 0, rank 0, link 2, hop 0: the link is past"},
               {Flaw::kOwnNode, SL_BAD_PEER, "its own node"},
               {Flaw::kNoSuchNode, SL_BAD_PEER, "past net.nodes"},
               {Flaw::kTwice, SL_BAD_ORDER, "put to twice"},
               {Flaw::kAfterWait, SL_BAD_ORDER, "after the wait"},
               {Flaw::kPastInbox, SL_BAD_INDEX, "does not fit"},
               {Flaw::kPastOutbox, SL_BAD_INDEX, "does not fit"}};
  for (const auto &[flaw, status, cause] : cases) {
    TestNet net(RowConfig());
    net.NeedNodes(2);
    RowCall call(net, 2, flaw), peers(net, 1);
    call.Launch(0);
    for (int rank = net.node_ranks(); rank < net.ranks(); rank += net.node_ranks())
      peers.Launch(rank);
    net.cluster().Wait();
    EXPECT_TRUE(net.Faulted(0, status, cause));
  }
}

void ExpectRefusal(Kernel<BufferArgs> kernel, const char *cause, void (*change)(BufferArgs &),
                   sl_status status = SL_UNSUPPORTED) {
  TestNet net;
  BufferCall call(net, kernel, SL_F32, 8);
  call.Upload();
  net.cluster().Use(0);
  DeviceArray telemetry(std::vector<sl_telemetry>(1));
  call.args(0).router.telemetry = telemetry.get();
  change(call.args(0));
  call.RunOn({0});
  EXPECT_TRUE(net.Faulted(0, status, cause));
  EXPECT_EQ(call.Output(0), call.Input(0));
  EXPECT_EQ(telemetry.Read()[0].faulted, kernel == kRouteF32 ? 8U : 0U);
}

TEST(Misuse, ACollectiveSaysWhyItIsRefused) {
  ExpectRefusal(kSumIntegers, "only f32, f16 and bf16", [](BufferArgs &) {});
  ExpectRefusal(kReduceF32, "blocks of net.threads", [](BufferArgs &a) { a.net.threads++; });
  ExpectRefusal(kRouteF32, "blocks of net.threads", [](BufferArgs &a) { a.net.threads--; });
  ExpectRefusal(kReduceF32, "takes no limit", [](BufferArgs &a) {
    a.op = SL_AVG;
    a.filter.guarded = true;
  });
  auto negative = [](BufferArgs &a) {
    a.filter.guarded = true;
    a.filter.limit = a.router.limit = -1;
  };
  ExpectRefusal(kReduceF32, "NaN or negative", negative, SL_INVALID);
  ExpectRefusal(kRouteF32, "NaN or negative", negative, SL_INVALID);
}

TEST(Misuse, ANetworkCannotBeReset) {
  TestNet net;
  EXPECT_TRUE(FailsWith(sl_reset(net.owner(0), sl_ranks_first(net.node_ranks())), SL_UNSUPPORTED,
                        "over a new communicator"));
}

TEST(Creation, ABadOrUnequalConfigurationFailsOnEveryRank) {
  Cluster cluster(Link::kUnicast, UpTo(SL_MAX_RANKS, Link::kUnicast));
  if (cluster.ranks() < 2) Skip("needs 2 GPUs");
  const struct {
    sl_u32 sl_net_config::*member;
    sl_u32 on_last_rank;
    sl_status status;
    const char *cause;
  } cases[] = {{&sl_net_config::links, 33, SL_INVALID, "config.links is 33"},
               {&sl_net_config::threads, 1025, SL_INVALID, "config.threads is 1025"},
               {&sl_net_config::links, 3, SL_MISMATCH, "config.links is 2 on rank 0 and 3"},
               {&sl_net_config::inbox_bytes, 4096, SL_MISMATCH, "config.inbox_bytes"}};
  for (const auto &bad : cases) {
    OnThreads(cluster.ranks(), [&](int rank) {
      sl_net_config config = SmallConfig();
      if (rank == cluster.ranks() - 1) config.*bad.member = bad.on_last_rank;
      sl_owner owner;
      sl_net net;
      EXPECT_TRUE(FailsWith(CreateNets(&cluster.get()->comm[rank], 1, &config, &owner, &net),
                            bad.status, bad.cause));
    });
  }
}

// The rest need a machine that checker_test.py gives them.

// Node 1 dies at some store.
void ExpectADeadNodeIsNamed(const sl_net_config &config, size_t packs, size_t queued) {
  static const TestNet *net = new TestNet(config);  // A dead GPU would not allow its teardown.
  static auto *calls = new std::vector<BufferCall>;
  while (calls->size() < queued) calls->emplace_back(*net, kSumF16, SL_F16, packs * 8).Upload();
  for (const BufferCall &call : *calls) call.LaunchAll();
  EXPECT_EQ(team_wait(net->cluster().get()), SL_CUDA_ERROR);

  bool named = false;
  for (int rank = 0; rank < net->ranks(); rank++) {
    if (net->net(rank).node == 1) continue;
    EXPECT_EQ(net->Fault(rank).status, SL_TIMEOUT);
    named |= Contains(net->Fault(rank).missing_nodes, 1);
    for (const BufferCall &call : *calls) {
      std::vector<char> got = call.Output(rank), input = call.Input(rank), sum = call.Sum();
      for (size_t at = 0; at < got.size(); at += SL_PACK_BYTES) {
        EXPECT_TRUE(std::memcmp(&got[at], &input[at], SL_PACK_BYTES) == 0 ||
                    std::memcmp(&got[at], &sum[at], SL_PACK_BYTES) == 0);
      }
    }
  }
  EXPECT_TRUE(named);
}

// Every link is in use, for two passes on nodes of two ranks.
TEST(DISABLED_Death, TheNodeIsNamedAndEveryPackThatWasWrittenIsTheSum) {
  sl_net_config config = SmallConfig();
  config.links = SL_NET_MAX_LINKS;
  config.threads = 1;
  ExpectADeadNodeIsNamed(config, size_t{2} * 2 * config.links, 3);
}

TEST(DISABLED_DeadInOneShot, TheSameHolds) { ExpectADeadNodeIsNamed(SmallConfig(), 4, 40); }

TEST(DISABLED_FewContexts, MoreLinksThanTheRingsHoldAreRefused) {
  Cluster cluster(Link::kUnicast, UpTo(SL_MAX_RANKS, Link::kUnicast));
  sl_net_config config = SmallConfig();
  config.links = 9;
  std::vector<sl_owner> owners(cluster.ranks());
  std::vector<sl_net> nets(cluster.ranks());
  EXPECT_TRUE(FailsWith(
      CreateNets(cluster.get()->comm, cluster.ranks(), &config, owners.data(), nets.data()),
      SL_INVALID, "config.links is 9, and NCCL's GIN contexts serve only 8"));
}

TEST(DISABLED_ManyRanks, ASumWorksAndTheRouterIsRefused) {
  int ranks = 0;
  Must(cudaGetDeviceCount(&ranks));
  ASSERT_GT(ranks, SL_MAX_RANKS);
  std::vector<ncclComm_t> comms(ranks);
  std::vector<sl_owner> owners(ranks);
  std::vector<sl_net> nets(ranks);
  Must(ncclCommInitAll(comms.data(), ranks, nullptr));
  sl_net_config config = SmallConfig();
  config.links = config.threads = 1;
  OnThreads(2, [&](int half) {
    int first = half * ranks / 2;
    Must(CreateNets(&comms[first], ranks / 2, &config, &owners[first], &nets[first]));
  });

  std::vector<DeviceArray<float>> data;
  for (int rank = 0; rank < ranks; rank++) {
    Must(cudaSetDevice(rank));
    data.emplace_back(std::vector<float>{static_cast<float>(rank)});
  }
  for (int rank = 0; rank < ranks; rank++) {
    BufferArgs args = {
        nets[rank], sl_keep_all(), SL_AVG, sl_router_defaults(SL_F32), data[rank].get(),
        1,          nullptr};
    Must(cudaSetDevice(rank));
    Launch(kReduceF32, {1, 1}, args);
    Launch(kRouteF32, {1, 1}, args);
  }
  for (int rank = 0; rank < ranks; rank++) {
    Must(cudaSetDevice(rank));
    Must(cudaDeviceSynchronize());
    EXPECT_EQ(data[rank].Read()[0], static_cast<float>(ranks - 1) / 2);
    EXPECT_TRUE(FailsWith(sl_check(&owners[rank], nullptr), SL_UNSUPPORTED, "at most 128 ranks"));
  }
}

}  // namespace
