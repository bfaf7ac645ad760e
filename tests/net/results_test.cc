// What all-reduce, the router and hops of one's own give across nodes.
#include <cmath>
#include <tuple>

#include "samples/cli/lib/convert.h"
#include "tests/net/kernels/net_call.h"

namespace {

// A pass over every lane, in elements.
size_t Pass(const TestNet &net, sl_type type) {
  return size_t{net.net(0).channel.lanes} * sl_elements(type);
}

TEST(AllReduce, QueuedCallsOfAnyLengthGiveTheTwoLevelSum) {
  TestNet net;
  size_t pass = Pass(net, SL_F16);
  std::vector<BufferCall> calls;
  for (size_t count :
       {pass + 1, size_t{0}, size_t{1}, (3 * pass) + 11, size_t{9}, pass - 1, pass}) {
    calls.emplace_back(net, kSumF16, SL_F16, count).Upload();
  }
  for (const BufferCall &call : calls) call.LaunchAll();
  net.WaitForNoFault();
  for (const BufferCall &call : calls) EXPECT_TRUE(call.Gave(call.Sum()));
}

TEST(AllReduce, OneShotAndTwoShotTakeTurnsOnEitherWire) {
  for (auto [wire, kernel, type] :
       {std::tuple(SL_SENTINEL, kSumF16, SL_F16), {SL_LL, kSumOverLL, SL_BF16}}) {
    sl_net_config config = SmallConfig();
    config.wire = wire;
    TestNet net(config);
    std::vector<BufferCall> calls;
    for (size_t count : {40, 41, 40, 33, 3, 40, 130, 41, 17})
      calls.emplace_back(net, kernel, type, count).Upload();
    for (const BufferCall &call : calls) call.LaunchAll();
    net.WaitForNoFault();
    for (const BufferCall &call : calls) EXPECT_TRUE(call.Gave(call.Sum()));
  }
}

TEST(AllReduce, TheRanksOfANodeAreAddedBeforeTheNodes) {
  TestNet net;
  net.NeedNodes(2);
  if (net.node_ranks() < 2) Skip("needs 2 ranks in a node");
  for (size_t count : {1, 23}) {
    BufferCall call(net, kReduceF32, SL_F32, count);
    for (int rank = 0; rank < net.ranks(); rank++) {
      for (size_t i = 0; i < count; i++) call.Set(rank, i, 0);
    }
    call.Set(0, 0, 1);  // In rank order the 1 would be lost in the 1e8.
    call.Set(net.node_ranks(), 0, 1e8F);
    call.Set(net.node_ranks() + 1, 0, -1e8F);
    call.Upload().LaunchAll();
    net.WaitForNoFault();
    EXPECT_TRUE(call.Gave(call.Input(0)));
  }
}

TEST(AllReduce, SumsCrossInFp32) {
  TestNet net;
  net.NeedNodes(2);
  if (net.node_ranks() < 2) Skip("needs 2 ranks in a node");
  for (size_t count : {1, 41}) {
    BufferCall call(net, kSumF16, SL_F16, count);
    for (int rank = 0; rank < net.ranks(); rank++) {
      for (size_t i = 0; i < count; i++) call.Set(rank, i, rank < 2 && i == 0 ? 60000 : 0);
    }
    call.Set(net.node_ranks(), 0, -60000);  // Node 0's sum does not fit an f16.
    call.Upload().LaunchAll();
    net.WaitForNoFault();
    EXPECT_TRUE(call.Gave(call.Input(0)));
  }
}

TEST(AllReduce, AFilterGoesByRankInTheCluster) {
  TestNet net;
  for (size_t count : {20, 23}) {
    BufferCall call(net, kReduceF32, SL_F32, count);
    int last = net.ranks() - 1;
    for (int rank = 0; rank <= last; rank++) call.weights.push_back(Ordinary(Hash(rank)));
    call.filter.sources = sl_ranks_without(call.filter.sources, last);
    call.filter.guarded = true;
    call.filter.limit = 100;
    call.Set(last / 2, 5, kNaN);
    call.Upload().LaunchAll();
    net.WaitForNoFault();
    for (size_t i = 0; i < count; i++) call.Set(last, i, kNaN);  // So the model leaves it out.
    EXPECT_TRUE(call.Gave(call.Sum()));
  }
}

void ExpectEveryOperation(const TestNet &net, size_t count) {
  for (sl_op op : {SL_PROD, SL_MIN, SL_MAX, SL_AVG}) {
    BufferCall call(net, kReduceF32, SL_F32, count);
    call.op = op;
    std::vector<char> want(count * sizeof(float));
    for (size_t i = 0; i < count; i++) {
      float sum = 0, product = 1, least = kInf, most = -kInf;
      for (int rank = 0; rank < net.ranks(); rank++) {  // Exact in any order.
        sl_u32 hash = Hash(rank, i);
        float x = std::ldexp(hash % 2 == 0 ? 1.0F : -1.0F, static_cast<int>(hash / 2 % 7) - 3);
        call.Set(rank, i, x);
        sum += x, product *= x, least = std::min(least, x), most = std::max(most, x);
      }
      float results[] = {sum, product, least, most, sum / static_cast<float>(net.ranks())};
      element_set(want.data(), i, SL_F32, results[op]);
    }
    call.Upload().LaunchAll();
    net.WaitForNoFault();
    EXPECT_TRUE(call.Gave(want)) << "operation " << op;
  }
}

TEST(AllReduce, EveryOperationCoversEveryNode) {
  TestNet net;
  for (size_t count : {14, 22}) ExpectEveryOperation(net, count);
}

TEST(Router, AGraphReplaysBetweenOtherCallsAndTelemetryAddsUp) {
  TestNet net;
  size_t count = Pass(net, SL_F32) + 6;
  BufferCall routed(net, kRouteF32, SL_F32, count), eager(net, kSumF16, SL_F16, 40);
  for (int rank = 0; rank < net.ranks(); rank++)
    routed.weights.push_back(1 + (0.3F * static_cast<float>(rank)));
  routed.Upload();
  eager.Upload();

  sl_router router = sl_router_defaults(SL_F32);
  router.policy = SL_DROP_ELEMENT;
  router.mean = true;
  router.limit = 7.8F;
  std::vector<DeviceArray<sl_telemetry>> telemetry;
  std::vector<Graph> graphs;
  for (int rank = 0; rank < net.ranks(); rank++) {
    net.cluster().Use(rank);
    routed.args(rank).router.limit = router.limit;
    routed.args(rank).router.telemetry = telemetry.emplace_back(std::vector<sl_telemetry>(1)).get();
    graphs.push_back(net.cluster().Capture(rank, [&] { routed.Launch(rank); }));
  }

  sl_telemetry total = {};
  for (sl_u32 replay = 0; replay < 3; replay++) {
    routed.Refill(replay);
    eager.Refill(replay);
    for (int rank = 0; rank < net.ranks(); rank++) {
      net.cluster().Replay(rank, graphs[rank]);
      eager.Launch(rank);
    }
    net.WaitForNoFault();
    sl_telemetry once;
    EXPECT_TRUE(routed.Gave(routed.Model(router, &once)));
    EXPECT_TRUE(eager.Gave(eager.Sum()));
    total.values += once.values;
    total.dropped += once.dropped;
    for (int rank = 0; rank < net.ranks(); rank++)
      total.bad_per_rank[rank] += once.bad_per_rank[rank];
  }
  EXPECT_GT(total.dropped, 0U);
  for (const auto &got : telemetry)
    EXPECT_EQ(std::memcmp(got.Read().data(), &total, sizeof total), 0);
}

TEST(Hops, RowsOfAnyLengthArriveThoughSomeNodesOnlySend) {
  TestNet net(RowConfig());
  RowCall first(net, 7), second(net, 4);
  first.LaunchAll();
  second.LaunchAll();
  net.WaitForNoFault();
  EXPECT_TRUE(first.Arrived());
  EXPECT_TRUE(second.Arrived());
}

TEST(Hops, ANetworkStartsAfreshOnSignalsThatAnotherHasUsed) {
  for (sl_u32 hops : {3, 2}) {
    TestNet net(RowConfig());
    RowCall call(net, hops);
    call.LaunchAll();
    net.WaitForNoFault();
    EXPECT_TRUE(call.Arrived());
  }
}

// checker_test.py expects each of these to fail under some seed.
void RunWith(Flaw flaw) {
  TestNet net(RowConfig());
  RowCall call(net, 8, flaw);
  call.LaunchAll();
  net.WaitForNoFault();
  EXPECT_TRUE(call.Arrived());
}

TEST(DISABLED_Flawed, None) { RunWith(Flaw::kNone); }
TEST(DISABLED_Flawed, NoFlush) { RunWith(Flaw::kNoFlush); }
TEST(DISABLED_Flawed, NoAcknowledgement) { RunWith(Flaw::kNoAcknowledgement); }
TEST(DISABLED_Flawed, EarlyAcknowledgement) { RunWith(Flaw::kEarlyAcknowledgement); }

// It also reads the network's bytes in this one.
TEST(DISABLED_Traffic, ALargeSum) {
  sl_net_config config = {};
  config.links = 2;
  config.threads = 128;
  TestNet net(config);
  BufferCall call(net, kSumF16, SL_F16, 20011);
  call.Upload().LaunchAll();
  net.WaitForNoFault();
  EXPECT_TRUE(call.Gave(call.Sum()));
}

TEST(AllReduce, InBlocksOfOneThreadTakesMessagesOfEveryLengthInTurn) {
  sl_net_config config = SmallConfig();
  config.threads = 1;
  TestNet net(config);
  if (net.ranks() < 2) Skip("needs 2 GPUs");
  for (size_t count = 0; count < 90; count += 8) {
    BufferCall call(net, kSumF16, SL_F16, count);
    RunWithLateRanks(call.Upload(), {1});
    EXPECT_TRUE(call.Gave(call.Sum()));
  }
  net.WaitForNoFault();
}

}  // namespace
