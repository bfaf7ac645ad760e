// All-reduces back to back on every multiprocessor, with each slot reused many times.
#include "tests/hardware/kernels/soak.h"

#include "tests/hardware/trials.h"
#include "tests/support/test_channel.h"

namespace {

class FullGridSoak : public testing::TestWithParam<Link> {
 protected:
  static void Run(Kernel<Soak> kernel, sl_form form, sl_wire wire) {
    constexpr unsigned kRoundThreads = 128;
    Cluster cluster = WholeMachine(GetParam());
    bool tiled = form != SL_FORM_ROUNDS;
    const unsigned threads = tiled ? TileThreads(cluster.ranks()) : kRoundThreads;
    const unsigned blocks = FullGrid(cluster, kernel, threads);
    TestChannel channel(
        cluster, tiled ? WithTiles(Config(0, wire), blocks) : Config(blocks * threads, wire));

    // The third pass reuses the buffers of the first, and is ragged.
    size_t pass = blocks * (tiled ? TileBytes(cluster.ranks(), form) : threads * sizeof(sl_pack));
    auto most = static_cast<sl_u32>((3 * pass / sizeof(float)) - 1);
    std::vector<DeviceArray<float>> in;
    std::vector<DeviceArray<float>> out;
    for (int rank = 0; rank < cluster.ranks(); rank++) {
      cluster.Use(rank);
      in.emplace_back(most);
      out.emplace_back(most);
    }

    sl_u32 launch = 0;
    auto batch = [&](sl_u32 launches, const std::vector<Tally *> &tallies) {
      for (sl_u32 last = launch + launches; launch < last; launch++) {
        for (int rank = 0; rank < cluster.ranks(); rank++) {
          cluster.Launch(
              rank, kernel, {blocks, threads},
              Soak{channel[rank], launch, most, in[rank].get(), out[rank].get(), tallies[rank]});
        }
      }
      cluster.Wait();
      for (int rank = 0; rank < cluster.ranks(); rank++) Must(channel.Fault(rank).status);
    };
    RunTrials(cluster, blocks * threads, 1, kMostQueued, batch);
  }
};

TEST_P(FullGridSoak, OneShotTiles) { Run(OneShotTilesKernel(), SL_FORM_ONE_SHOT, SL_SENTINEL); }
TEST_P(FullGridSoak, TwoShotRouter) { Run(TwoShotRouterKernel(), SL_FORM_TWO_SHOT, SL_SENTINEL); }
TEST_P(FullGridSoak, SentinelRounds) { Run(SentinelRoundsKernel(), SL_FORM_ROUNDS, SL_SENTINEL); }
TEST_P(FullGridSoak, LlRounds) { Run(LlRoundsKernel(), SL_FORM_ROUNDS, SL_LL); }

INSTANTIATE_TEST_SUITE_P(, FullGridSoak, testing::ValuesIn(kLinks), ByName());

}  // namespace
