// Packs cross a channel unchanged, round after round.
#include "tests/channel/kernels/exchange_call.h"
#include "tests/support/runs.h"

namespace {

Traffic Broadcast(sl_u32 lanes, int rounds = 1, int slow_rank = -1) {
  Traffic traffic;
  traffic.lanes = lanes;
  traffic.rounds = rounds;
  traffic.blocks = (lanes + traffic.threads - 1) / traffic.threads;
  traffic.slow_rank = slow_rank;
  return traffic;
}

Traffic AllToAll(sl_u32 lanes, int rounds = 1, int slow_rank = -1) {
  Traffic traffic = Broadcast(lanes, rounds, slow_rank);
  traffic.sends = [](int, int) { return true; };
  return traffic;
}

// Rank 0 sends to the last rank, which is slow, and receives nothing: only the kit holds it back.
Traffic OneWay(int ranks, int rounds) {
  Traffic traffic = Broadcast(5, rounds, ranks - 1);
  traffic.sends = [ranks](int source, int peer) { return source == 0 && peer == ranks - 1; };
  traffic.batches = [ranks](int rank) { return rank == ranks - 1 ? SL_MAX_RANKS : 0; };
  return traffic;
}

using Exchanges = LinkAndWireTest;

TEST_P(Exchanges, BroadcastReachesEveryRankOnEveryLane) {
  ExpectDelivered(AtMost(8, 70), {Broadcast(70), Broadcast(70), Broadcast(70)});
}

TEST_P(Exchanges, SendGivesEachPeerItsOwnPack) {
  ExpectDelivered(AtMost(8, 33), {AllToAll(33), AllToAll(33), AllToAll(33)});
}

TEST_P(Exchanges, NextReusesALaneWithinALaunchWhileARankLags) {
  ExpectDelivered(AtMost(3, 8), {Broadcast(8, 21, 0), AllToAll(8, 20, 1), Broadcast(8, 5, 2)});
}

TEST_P(Exchanges, PeersThatAreSentNothingGetZeros) {
  Traffic some = AllToAll(4, 3);
  some.sends = [](int source, int peer) { return (source + peer) % 3 == 1; };
  ExpectDelivered(AtMost(5, 4), {AllToAll(4, 2), some, AllToAll(4, 2)});
}

TEST_P(Exchanges, OneWaySenderNeverOverrunsOverManyLaunches) {
  TestChannel channel = AtMost(3, 5);
  std::vector<Traffic> calls(25, OneWay(channel.ranks(), 1));
  calls.push_back(Broadcast(5, 2));
  ExpectDelivered(channel, calls);
}

TEST_P(Exchanges, OneWaySenderNeverOverrunsWithinALaunch) {
  TestChannel channel = AtMost(3, 5);
  ExpectDelivered(channel, {OneWay(channel.ranks(), 25), Broadcast(5, 2)});
}

TEST_P(Exchanges, EmptyRoundsKeepRanksInStep) {
  Traffic empty = Broadcast(3, 3);
  empty.sends = [](int, int) { return false; };
  empty.batches = [](int) { return 0; };
  ExpectDelivered(AtMost(3, 3), {Broadcast(3), empty, Broadcast(3, 2, 0), empty, Broadcast(3)});
}

TEST_P(Exchanges, BatchesThatAreNotReceivedAreDrained) {
  Traffic partly = Broadcast(2, 3, 9);
  partly.batches = [](int rank) { return rank % 3; };
  ExpectDelivered(Exactly(10, 2), {partly, Broadcast(2, 2, 9), partly, Broadcast(2, 2, 8)});
}

TEST_P(Exchanges, EveryHalfPatternCrossesInBothHalvesOfAWord) {
  std::vector<sl_pack> patterns = EveryHalfPattern();
  Traffic traffic = Broadcast(128, static_cast<int>(patterns.size() / 128));
  traffic.payload = [&patterns](size_t row, int source, int) {
    sl_pack pack = patterns[row];
    for (sl_u32 &word : pack.word) word = source == 0 ? word : word << 16 | word >> 16;
    return pack;
  };
  ExpectDelivered(AtMost(2, 128), {traffic});
}

// On LL every bit arrives. On the sentinel format only 0xFFFFFFFF changes, to another NaN.
TEST_P(Exchanges, WordsThatResembleTheWiresOwnMarksCross) {
  Traffic broadcast = Broadcast(16, 7);
  broadcast.payload = [](size_t row, int, int) {
    const std::array<sl_u32, 7> others = {0, 1, 2, 0x80000000, 0x80000001, 0x7FFFFFFF, 0xFFFFFFFE};
    sl_pack pack = {};
    for (int w = 0; w < 4; w++) pack.word[w] = Selects(row % 16, w) ? 0xFFFFFFFF : others[row / 16];
    return pack;
  };
  Traffic sent = AllToAll(16, 7);
  sent.payload = broadcast.payload;
  ExpectDelivered(AtMost(2, 16), {broadcast, sent});
}

TEST_P(Exchanges, EveryRunOfFiveSizesWorksWhileGridsChangeAndARankLags) {
  const std::array<sl_u32, 3> sizes = {0, 1, 64};
  const std::array<unsigned, 4> threads = {32, 33, 7, 180};
  std::vector<Traffic> calls;
  for (int digit : EveryRunOfFive()) {
    Traffic traffic = Broadcast(sizes[digit], 1, static_cast<int>(calls.size() % 7));
    traffic.threads = threads[Hash(calls.size()) % threads.size()];
    traffic.blocks = 1 + (calls.size() % 3);
    calls.push_back(traffic);
  }
  ASSERT_EQ(calls.size(), 243U + 4);
  ExpectDelivered(AtMost(2, 64), calls);
}

TEST_P(Exchanges, EpochsWrapAt2To31And2To32) {
  for (sl_u32 start : {0x7FFFFFFCU, 0xFFFFFFFCU}) {
    for (int rounds : {1, 8}) {
      TestChannel channel = AtMost(3, 4);
      SetEpochs(channel, 4, start);
      ExpectDelivered(channel, std::vector<Traffic>(8 / rounds, Broadcast(4, rounds, 1)));
      for (sl_u32 lane = 0; lane < 4; lane++) EXPECT_EQ(Epoch(channel, 0, lane), start + 8);
    }
  }
}

TEST_P(Exchanges, TwoChannelsOnTwoStreamsDoNotInterfere) {
  TestChannel first = AtMost(2, 8);
  const Cluster &cluster = first.cluster();
  TestChannel second(cluster, wire(), 8);
  ExchangeCall on_first(first, Broadcast(8, 9, 0));
  ExchangeCall on_second(second, AllToAll(8, 12, 1));
  std::vector<Stream> streams = cluster.MakeStreams();

  // The ranks start the two in opposite orders.
  on_first.Launch(0);
  for (int rank = 0; rank < cluster.ranks(); rank++) on_second.Launch(rank, streams[rank].get());
  for (int rank = 1; rank < cluster.ranks(); rank++) on_first.Launch(rank);
  cluster.Wait();
  for (const Stream &stream : streams) Must(cudaStreamSynchronize(stream.get()));
  EXPECT_TRUE(on_first.Right());
  EXPECT_TRUE(on_second.Right());
}

INSTANTIATE_TEST_SUITE_P(, Exchanges, LinkAndWireTest::Params(), ByName());

using ExchangesByRanks = RankCountTest;

TEST_P(ExchangesByRanks, EveryRankReceivesFromEveryRank) {
  ExpectDelivered(Open(2), {Broadcast(2), AllToAll(2, 2, 0)});
}

INSTANTIATE_TEST_SUITE_P(, ExchangesByRanks,
                         RankCountTest::Params({1, 2, 3, 4, 5, 6, 7, 8, 9, 32, 72, 128}), ByName());

}  // namespace
