// A kernel of one's own on tiles gives the right sums, and each mistake in it is a named fault.
#include "tests/channel/kernels/tile.h"

#include <cmath>

#include "tests/support/call.h"

namespace {

float Input(int rank, size_t i) { return Ordinary(Hash(rank, i)); }

void ExpectRouted(const TestChannel &channel, sl_form form, const std::vector<int> &live) {
  SCOPED_TRACE(testing::Message() << "form " << form);
  size_t count = (TileBytes(channel.ranks(), form) / sizeof(float) * 5 / 2) + 1;
  size_t chunks = form == SL_FORM_SCATTER ? channel.ranks() : 1;
  std::vector<sl_u32> routes(count);
  for (size_t i = 0; i < count; i++) routes[i] = Hash(i, form);

  KernelCall call(channel, RoutingKernel());
  for (int rank : live) {
    std::vector<float> in(chunks * count);
    for (size_t i = 0; i < in.size(); i++) in[i] = Input(rank, i);
    call.Prepare(rank, 1 + (rank % 3), TileThreads(channel.ranks()));
    call.args(rank) = {
        channel[rank], form, call.ArrayOf(in), call.ArrayOf(routes), call.BlankArray<float>(count),
        count};
  }
  call.RunOn(live);
  channel.ExpectNoFault();

  for (int rank : live) {
    std::vector<float> out = call.Read(rank, &Routing::out);
    for (size_t i = 0; i < count; i++) {
      float sum = 0;
      for (int source : live) {
        float term = Input(source, (chunks == 1 ? 0 : rank * count) + i);
        if (Selects(routes[i], source % 32))
          sum = std::fma(static_cast<float>(source + 1), term, sum);
      }
      ASSERT_TRUE(SameFloat(out[i], sum + static_cast<float>(i)))
          << "element " << i << " of rank " << rank;
    }
  }
}

class OwnKernel : public RankCountTest {
 protected:
  static TestChannel Open() {
    const auto &[link, wire, ranks] = GetParam();
    return {Cluster(link, ranks), WithTiles(Config(0, wire), 2)};
  }
};

TEST_P(OwnKernel, RoutesEachElementInEveryFormWithAndWithoutDroppedRanks) {
  TestChannel channel = Open();
  std::vector<int> live = FirstRanks(channel.ranks());
  for (sl_form form : {SL_FORM_ONE_SHOT, SL_FORM_TWO_SHOT, SL_FORM_SCATTER})
    ExpectRouted(channel, form, live);
  if (channel.ranks() < 3) return;
  live = AllBut(channel, {0, channel.ranks() - 1});
  ResetTo(channel, live);
  for (sl_form form : {SL_FORM_TWO_SHOT, SL_FORM_SCATTER, SL_FORM_ONE_SHOT})
    ExpectRouted(channel, form, live);
}

INSTANTIATE_TEST_SUITE_P(, OwnKernel,
                         testing::Values(std::tuple(Link::kLoopback, SL_SENTINEL, 1),
                                         std::tuple(Link::kUnicast, SL_SENTINEL, 3),
                                         std::tuple(Link::kMulticast, SL_LL, 3),
                                         std::tuple(Link::kMulticast, SL_SENTINEL, 8),
                                         std::tuple(Link::kLoopback, SL_LL, 8),
                                         std::tuple(Link::kUnicast, SL_LL, 10),
                                         std::tuple(Link::kLoopback, SL_SENTINEL, 10)),
                         ByName());

TEST(TwoChannels, MayOverlapTheirTilesButAbove8RanksNotTheirWaits) {
  constexpr int kRanks = 9;
  constexpr size_t kCount = 64;
  Cluster cluster(Link::kLoopback, kRanks);
  TestChannel first(cluster, WithTiles(Config(0), 1)), second(cluster, WithTiles(Config(0), 1));
  std::vector<float> weights(2 * size_t{kRanks}, 1), input(2 * kCount, 1), want(2 * kCount, kRanks);
  std::fill(weights.begin() + kRanks, weights.end(), 2);
  std::fill(input.begin() + kCount, input.end(), 1000);
  std::fill(want.begin() + kCount, want.end(), 2000 * kRanks);
  DeviceArray table(weights);
  for (bool interleaved : {false, false, false, true}) {
    KernelCall call(first, PairKernel());
    for (int rank = 0; rank < kRanks; rank++) {
      call.Prepare(rank, 1, TileThreads(kRanks));
      call.args(rank) = {first[rank], second[rank],        table.get(),
                         interleaved, call.ArrayOf(input), kCount};
    }
    call.RunAll();
    for (int rank = 0; rank < kRanks; rank++) {
      EXPECT_EQ(first.Fault(rank).status, interleaved ? SL_BAD_ORDER : SL_OK);
      EXPECT_EQ(call.Read(rank, &Pair::data), interleaved ? input : want);
    }
  }
}

// One rank alone, whose sum is its input.
class Mistakes : public testing::Test {
 protected:
  static constexpr size_t kCount = 300;

  using Spoil = std::function<void(Walk &, Shape &)>;

  static void ExpectFault(sl_status status, const std::string &words, const Spoil &spoil,
                          sl_config config = WithTiles(Config(0), 2), int launches = 1) {
    TestChannel channel(Cluster(Link::kLoopback, 1), config);
    std::vector<float> input(kCount, 3);
    DeviceArray data(input);
    Walk walk = {channel[0], 1, SL_SENTINEL, SL_FORM_TWO_SHOT, Slip::kNone, data.get(), kCount};
    Shape shape = {1, TileThreads(1)};
    spoil(walk, shape);
    for (; launches > 0; launches--) channel.cluster().Launch(0, WalkKernel(), shape, walk);
    channel.cluster().Wait();
    EXPECT_TRUE(channel.Faulted(0, status, words));
    EXPECT_EQ(data.Read(), input);
  }

  static Spoil Making(Slip slip) {
    return [slip](Walk &walk, Shape &) { walk.slip = slip; };
  }
};

TEST_F(Mistakes, AreNotFoundInARightKernelWithAnyNumberOfBlocks) {
  for (unsigned blocks : {1, 2, 7})
    ExpectFault(
        SL_OK, "", [&](Walk &, Shape &shape) { shape.blocks = blocks; }, WithTiles(Config(0), 2),
        2);
}

TEST_F(Mistakes, InTheLaunchAreNamed) {
  for (Shape wrong : {Shape{1, 128}, Shape{1, 255}, Shape{1, 512}, Shape{1, {16, 16}},
                      Shape{1, {256, 2}}, Shape{{1, 2}, 256}, Shape{{1, 1, 2}, 256}}) {
    ExpectFault(SL_UNSUPPORTED, "the plan.threads that sl_make_plan gives",
                [&](Walk &, Shape &shape) { shape = wrong; });
  }
}

TEST_F(Mistakes, AboutTheChannelAreNamed) {
  ExpectFault(SL_UNSUPPORTED, "the channel has no tiles", Making(Slip::kNone), Config(64));
  ExpectFault(SL_BAD_WIRE, "wire format", [](Walk &walk, Shape &) { walk.wire = SL_LL; });
  ExpectFault(SL_BAD_WIRE, "sl_with_ranks", [](Walk &walk, Shape &) { walk.ranks = 2; });
}

TEST_F(Mistakes, InTheFormAreNamed) {
  for (sl_form form : {SL_FORM_AUTO, SL_FORM_ROUNDS})
    ExpectFault(SL_INVALID, "does not take that form",
                [&](Walk &walk, Shape &) { walk.form = form; });
  ExpectFault(SL_INVALID, "does not take that form",
              [](Walk &walk, Shape &) { walk.form = SL_FORM_GATHER; });
}

TEST_F(Mistakes, InTheOrderOfTheStepsAreNamed) {
  for (Slip slip :
       {Slip::kWaitWithoutSending, Slip::kReceiveBeforeWaiting, Slip::kReceivePastTheLastRank,
        Slip::kRelayWithoutWaiting, Slip::kNextWithoutRelaying}) {
    SCOPED_TRACE(static_cast<int>(slip));
    ExpectFault(SL_BAD_ORDER, "tile 0 of 2, round 0: a tile's steps are", Making(slip));
  }
}

TEST_F(Mistakes, InTheWalkAreNamedWithSlDebug) {
  ExpectFault(SL_LANE_REUSED, "looped over the channel's tiles twice", Making(Slip::kWalkTwice));
  ExpectFault(SL_LANE_BUSY, "left its loop early", Making(Slip::kLeaveEarly),
              WithTiles(Config(0), 2), 2);
}

}  // namespace
