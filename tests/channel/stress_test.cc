// Every way of reusing a slot, in a run that is short enough to repeat for thousands of seeds.
#include "tests/channel/kernels/exchange_call.h"
#include "tests/channel/kernels/reduce_call.h"

namespace {

constexpr sl_u32 kLanes = 2;

// Words that resemble the sentinel or an epoch, among ones that differ from round to round.
Traffic Lookalikes() {
  Traffic traffic;
  traffic.lanes = kLanes;
  traffic.threads = kLanes;
  traffic.rounds = 4;
  traffic.payload = [](size_t row, int source, int) {
    sl_pack pack = {{Hash(row, source), Hash(source, row, 1), static_cast<sl_u32>(row / kLanes)}};
    pack.word[(row + source) % 4] = 0xFFFFFFFF;
    return pack;
  };
  return traffic;
}

// Rank 0 sends to rank 1 and receives nothing.
Traffic OneWay() {
  Traffic traffic;
  traffic.threads = 1;
  traffic.rounds = 3;
  traffic.sends = [](int source, int peer) { return source == 0 && peer == 1; };
  traffic.batches = [](int rank) { return rank == 1 ? 1 : 0; };
  return traffic;
}

using Stress = LinkAndWireTest;

TEST_P(Stress, RoundsReplaysAndOneWaySendsKeepTheirOwnData) {
  TestChannel channel = Exactly(2, kLanes);
  ExchangeCall lookalikes(channel, Lookalikes());
  ExchangeCall one_way(channel, OneWay());
  auto fresh = [&] { return ReduceCalls(channel, {kLanes + 1}); };
  CallGraph graph(fresh());
  const std::array<std::vector<ReduceCall>, 3> replays = {fresh(), fresh(), fresh()};
  graph.Replay(replays[0], {0, 1});
  graph.Replay(replays[1], {0, 1});
  lookalikes.LaunchAll();
  one_way.LaunchAll();
  graph.Replay(replays[2], {0, 1});
  channel.cluster().Wait();

  channel.ExpectNoFault();
  EXPECT_TRUE(lookalikes.Right());
  EXPECT_TRUE(one_way.Right());
  for (const std::vector<ReduceCall> &calls : replays) EXPECT_TRUE(calls[0].Right());
}

INSTANTIATE_TEST_SUITE_P(, Stress, LinkAndWireTest::Params(), ByName());

}  // namespace
