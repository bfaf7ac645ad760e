// Weights, gains and calibrated scales may be in global, shared or local memory.
#include "tests/pack/kernels/tables.h"
#include "tests/support/call.h"
#include "tests/support/e4m3_reference.h"

namespace {

using Floats = std::vector<float>;

constexpr std::array<Space, 3> kSpaces = {Space::kGlobal, Space::kShared, Space::kLocal};
constexpr unsigned kPacks = 5, kCount = 4 * kPacks;

// Every product and sum of these is exact.
float Weight(int rank) { return static_cast<float>(rank + 2) / 4; }
float Value(int rank, size_t i) { return static_cast<float>(Hash(rank, i) % 64); }

Floats Table() {
  Floats table(kTableFloats);
  for (int rank = 0; rank < kTableFloats; rank++) table[rank] = Weight(rank);
  return table;
}

// Each rank's values, one rank after another.
Floats Values(int first, int end) {
  Floats values;
  for (int rank = first; rank < end; rank++) {
    for (size_t i = 0; i < kCount; i++) values.push_back(Value(rank, i));
  }
  return values;
}

// With a step, pack i is summed by thread i, whose table is its own.
void ExpectWeighted(const TestChannel &channel, Kernel<TableArgs> kernel, unsigned threads,
                    Space space, float step, sl_form form = SL_FORM_ROUNDS) {
  int ranks = channel.ranks();
  KernelCall<TableArgs> call(channel, kernel);
  for (int rank = 0; rank < ranks; rank++) {
    call.Prepare(rank, 1, threads);
    auto *copies = reinterpret_cast<char *>(call.ArrayOf(Values(0, ranks)));
    call.args(rank) = {channel[rank],
                       {copies, kCount * sizeof(float), nullptr, rank, ranks},
                       space,
                       call.ArrayOf(Table()),
                       step,
                       call.ArrayOf(Values(rank, rank + 1)),
                       call.BlankArray<float>(kCount),
                       kCount,
                       form};
  }
  call.RunAll();
  channel.ExpectNoFault();

  Floats want(kCount);
  for (size_t i = 0; i < kCount; i++) {
    size_t thread = i / 4;
    for (int rank = 0; rank < ranks; rank++)
      want[i] += (Weight(rank) + step * static_cast<float>(thread)) * Value(rank, i);
  }
  for (int rank = 0; rank < ranks; rank++)
    EXPECT_EQ(call.Read(rank, &TableArgs::out), want) << "space " << static_cast<int>(space);
}

using Weights = testing::TestWithParam<int>;

TEST_P(Weights, WorkInRoundsTheRouterAndAWindowWhereEachThreadMayHaveItsOwn) {
  TestChannel channel(Cluster(Link::kLoopback, GetParam()), SL_SENTINEL, kPacks);
  for (Kernel<TableArgs> kernel : {kReceiveSum, kRouteRounds, kPeerSum}) {
    for (Space space : kSpaces)
      ExpectWeighted(channel, kernel, kPacks, space, space == Space::kLocal ? 8 : 0);
  }
}

TEST_P(Weights, WorkInTilesAndTheTiledRouter) {
  TestChannel channel(Cluster(Link::kLoopback, GetParam()), WithTiles(Config(0), 1));
  unsigned threads = TileThreads(GetParam());
  for (Space space : kSpaces) {
    ExpectWeighted(channel, kReduceTiles, threads, space, 0, SL_FORM_ONE_SHOT);
    ExpectWeighted(channel, kReduceTiles, threads, space, 0, SL_FORM_TWO_SHOT);
    ExpectWeighted(channel, kRouteTiles, threads, space, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(, Weights, testing::Values(3, 11));

// The norm of a constant row is the gain. The row ends in a ragged pack.
TEST(TheFusedNorm, TakesItsGainAndItsCalibratedScaleFromAnyMemory) {
  constexpr sl_u32 kHidden = kTableFloats - 1;
  TestChannel channel(Cluster(Link::kLoopback, 1), WithTiles(Config(0), 1));
  for (Space space : kSpaces) {
    KernelCall<TableArgs> call(channel, kNorm);
    call.Prepare(0, 1, TileThreads(1));
    TableArgs &args = call.args(0) = {channel[0], {}, space, call.ArrayOf(Table())};
    args.in = call.ArrayOf(Floats(kHidden, 4));
    args.out = call.BlankArray<float>(kHidden);
    args.count = kHidden;
    args.codes = call.BlankArray<unsigned char>(kHidden);
    call.RunAll();
    Floats out = call.Read(0, &TableArgs::out);
    Bytes codes = call.ReadArray(0, args.codes);
    for (int i = 0; i < static_cast<int>(kHidden); i++) {
      EXPECT_NEAR(out[i], Weight(i), 1e-5);
      EXPECT_EQ(codes[i], Quantized(out[i], Weight(kHidden)));
    }
  }
}

}  // namespace
